package bundle

import (
	"errors"
	"io"
	"slices"

	"google.golang.org/grpc"

	"github.com/callboard/callboard/internal/link"
	"github.com/callboard/callboard/internal/wire/rpc"
)

// Send uploads an archive. A receiver that has it already ends the stream early.
func Send(stream grpc.ClientStreamingClient[rpc.BundleChunk, rpc.BundleStored], first *rpc.BundleChunk, archive []byte) error {
	err := stream.Send(first)
	for piece := range slices.Chunk(archive, link.ChunkBytes) {
		if err == nil {
			err = stream.Send(&rpc.BundleChunk{Data: piece})
		}
	}
	if err == nil || errors.Is(err, io.EOF) {
		_, err = stream.CloseAndRecv()
	}
	return err
}

// Receive passes an upload's first message and its archive to store.
func Receive(stream grpc.ClientStreamingServer[rpc.BundleChunk, rpc.BundleStored], store func(first *rpc.BundleChunk, archive io.Reader) error) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	if err := CheckName(first.Sha256); err != nil {
		return err
	}
	if err := store(first, &streamReader{next: stream.Recv}); err != nil {
		return err
	}
	return stream.SendAndClose(&rpc.BundleStored{})
}

type streamReader struct {
	next   func() (*rpc.BundleChunk, error)
	unread []byte
}

func (r *streamReader) Read(into []byte) (int, error) {
	for len(r.unread) == 0 {
		chunk, err := r.next()
		if err != nil {
			return 0, err
		}
		r.unread = chunk.Data
	}
	n := copy(into, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}
