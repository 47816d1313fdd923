package bundle

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/callboard/callboard/internal/base/transport/link"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

// Upload sends an archive to the leader, which ends the stream early if it has it already.
func Upload(ctx context.Context, head rpc.HeadClient, name string, archive []byte) error {
	stream, err := head.PutBundle(ctx)
	if err != nil {
		return err
	}
	err = stream.Send(&rpc.BundleChunk{Sha256: name})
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

// Download passes an archive from a head to use.
func Download(ctx context.Context, head rpc.HeadClient, name string, use func(io.Reader) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := head.GetBundle(ctx, &rpc.BundleChunk{Sha256: name})
	if err != nil {
		return err
	}
	return use(&Reader{Next: stream.Recv})
}

// Reader reads the data of a stream of chunks.
type Reader struct {
	Next   func() (*rpc.BundleChunk, error)
	unread []byte
}

func (r *Reader) Read(into []byte) (int, error) {
	for len(r.unread) == 0 {
		chunk, err := r.Next()
		if err != nil {
			return 0, err
		}
		r.unread = chunk.Data
	}
	n := copy(into, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}
