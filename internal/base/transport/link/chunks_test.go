package link_test

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/callboard/callboard/internal/base/transport/link"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

func TestADamagedTransferIsRefused(t *testing.T) {
	data := bytes.Repeat([]byte("0123456789"), link.ChunkBytes/4)
	for want, damage := range map[string]func([]*rpc.Chunk) []*rpc.Chunk{
		"":                   func(chunks []*rpc.Chunk) []*rpc.Chunk { return chunks },
		"unexpected EOF":     func(chunks []*rpc.Chunk) []*rpc.Chunk { return chunks[:2] },
		"longer than":        func(chunks []*rpc.Chunk) []*rpc.Chunk { return append(chunks[:2], chunks[0]) },
		"fails its checksum": func(chunks []*rpc.Chunk) []*rpc.Chunk { chunks[1].Data[7] ^= 1; return chunks },
	} {
		var chunks []*rpc.Chunk
		_, _ = link.ChunkWriter{Total: len(data), Send: func(chunk *rpc.Chunk) error {
			chunks = append(chunks, proto.CloneOf(chunk))
			return nil
		}}.Write(data)
		chunks = damage(chunks)

		var received []byte
		assembly := link.Assembly{Allocate: func(size int) ([]byte, error) {
			received = make([]byte, size)
			return received, nil
		}}
		err := assembly.Receive(func() (chunk *rpc.Chunk, _ error) {
			if len(chunks) == 0 {
				return nil, io.EOF
			}
			chunk, chunks = chunks[0], chunks[1:]
			return chunk, nil
		})
		if want == "" && (err != nil || !bytes.Equal(received, data)) || want != "" && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
