// Package codec encodes protobuf messages with their own generated code, where they have it, as those
// of actor.proto and worker.proto do. The protobuf library's tables would take a quarter of the time of an empty call.
package codec

import "google.golang.org/protobuf/proto"

type generated interface {
	Reset()
	SizeVT() int
	MarshalToSizedBufferVT([]byte) (int, error)
	UnmarshalVT([]byte) error
}

// Size returns the length of a message's encoding.
func Size(message proto.Message) int {
	if m, ok := message.(generated); ok {
		return m.SizeVT()
	}
	return proto.Size(message)
}

// Append is given what [Size] has just returned, and that much room after data.
func Append(data []byte, message proto.Message, size int) ([]byte, error) {
	if m, ok := message.(generated); ok {
		_, err := m.MarshalToSizedBufferVT(data[len(data) : len(data)+size])
		return data[:len(data)+size], err
	}
	return proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(data, message)
}

// Unmarshal replaces the message's contents, and keeps no hold on data. It may let through text that is not UTF-8.
func Unmarshal(data []byte, message proto.Message) error {
	if m, ok := message.(generated); ok {
		m.Reset()
		return m.UnmarshalVT(data)
	}
	return proto.Unmarshal(data, message)
}
