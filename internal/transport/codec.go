package transport

import (
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/callboard/callboard/internal/wire/codec"
)

// grpcCodec puts the same bytes on the wire as gRPC's own.
type grpcCodec struct{}

func (grpcCodec) Name() string { return "proto" }

func (grpcCodec) Marshal(value any) (mem.BufferSlice, error) {
	message, pool := value.(proto.Message), mem.DefaultBufferPool()
	size := codec.Size(message)
	if mem.IsBelowBufferPoolingThreshold(size) {
		data, err := codec.Append(make([]byte, 0, size), message, size)
		return mem.BufferSlice{mem.SliceBuffer(data)}, err
	}
	data := pool.Get(size)
	_, err := codec.Append((*data)[:0], message, size)
	return mem.BufferSlice{mem.NewBuffer(data, pool)}, err
}

func (grpcCodec) Unmarshal(data mem.BufferSlice, value any) error {
	whole := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer whole.Free()
	return codec.Unmarshal(whole.ReadOnlyData(), value.(proto.Message))
}
