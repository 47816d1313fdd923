package transport

import (
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"

	"github.com/callboard/callboard/internal/base/wire"
)

// grpcCodec puts the same bytes on the wire as gRPC's own, which it leaves the messages without generated code to.
type grpcCodec struct{}

func (grpcCodec) Name() string { return proto.Name }

func (grpcCodec) Marshal(value any) (mem.BufferSlice, error) {
	message, ok := value.(wire.Message)
	if !ok {
		return encoding.GetCodecV2(proto.Name).Marshal(value)
	}
	size, pool := message.SizeVT(), mem.DefaultBufferPool()
	if mem.IsBelowBufferPoolingThreshold(size) {
		pool = mem.NopBufferPool{}
	}
	data := pool.Get(size)
	_, err := message.MarshalToSizedBufferVT(*data)
	return mem.BufferSlice{mem.NewBuffer(data, pool)}, err
}

func (grpcCodec) Unmarshal(data mem.BufferSlice, value any) error {
	message, ok := value.(wire.Message)
	if !ok {
		return encoding.GetCodecV2(proto.Name).Unmarshal(data, value)
	}
	whole := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer whole.Free()
	message.Reset()
	return message.UnmarshalVT(whole.ReadOnlyData())
}
