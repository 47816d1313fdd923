package wire

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
)

// On every socket and session, a message is its length as a little-endian uint32, and then its protobuf encoding.
const (
	prefixBytes     = 4
	maxMessageBytes = 256 << 20
)

// Message is one of actor.proto or worker.proto, which have generated code of their own.
// The protobuf library's tables would take a quarter of the time of an empty call.
type Message interface {
	Reset()
	SizeVT() int
	MarshalToSizedBufferVT([]byte) (int, error)
	UnmarshalVT([]byte) error
}

func checkSize(size int) error {
	if size > maxMessageBytes {
		return fmt.Errorf("a message of %d bytes is over the limit of %d; send large data as a batch", size, maxMessageBytes)
	}
	return nil
}

// AppendMessage appends a message with its length.
func AppendMessage(data []byte, message Message) ([]byte, error) {
	size := message.SizeVT()
	if err := checkSize(size); err != nil {
		return nil, err
	}
	data = binary.LittleEndian.AppendUint32(slices.Grow(data, prefixBytes+size), uint32(size))
	_, err := message.MarshalToSizedBufferVT(data[len(data) : len(data)+size])
	return data[:len(data)+size], err
}

// ReadMessage replaces a message's contents with the next one. It may let through text that is not UTF-8.
func ReadMessage(from *bufio.Reader, message Message) error {
	prefix, err := from.Peek(prefixBytes)
	if err != nil {
		return err
	}
	size := int(binary.LittleEndian.Uint32(prefix))
	if err := checkSize(size); err != nil {
		return err
	}
	var data []byte
	if size += prefixBytes; size <= from.Size() {
		data, err = from.Peek(size)
		_, _ = from.Discard(len(data)) // they stay in the buffer until the next read
	} else {
		data = make([]byte, size)
		_, err = io.ReadFull(from, data)
	}
	if err != nil {
		return err
	}
	message.Reset()
	return message.UnmarshalVT(data[prefixBytes:])
}

// HasMessage reads once if need be, and reports whether all of the next message is in the buffer.
func HasMessage(from *bufio.Reader) bool {
	prefix, err := from.Peek(prefixBytes)
	return err == nil && from.Buffered()-prefixBytes >= int(binary.LittleEndian.Uint32(prefix))
}
