package socket

import "google.golang.org/protobuf/proto"

// generated is a message with code of its own for encoding, as those of actor.proto have.
// The protobuf library's tables took a quarter of the time of an empty call.
type generated interface {
	Reset()
	SizeVT() int
	MarshalToSizedBufferVT([]byte) (int, error)
	UnmarshalVT([]byte) error
}

func sizeOf(message proto.Message) int {
	if m, ok := message.(generated); ok {
		return m.SizeVT()
	}
	return proto.Size(message)
}

// appendMessage is given what sizeOf has just returned, and that much room after data.
func appendMessage(data []byte, message proto.Message, size int) ([]byte, error) {
	if m, ok := message.(generated); ok {
		_, err := m.MarshalToSizedBufferVT(data[len(data) : len(data)+size])
		return data[:len(data)+size], err
	}
	return proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(data, message)
}

func unmarshal(data []byte, message proto.Message) error {
	if m, ok := message.(generated); ok {
		m.Reset()
		return m.UnmarshalVT(data)
	}
	return proto.Unmarshal(data, message)
}
