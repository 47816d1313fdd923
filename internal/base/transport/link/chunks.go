package link

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/callboard/callboard/internal/base/wire/rpc"
)

// ChunkBytes is the most data in one chunk of a transfer.
const ChunkBytes = 1 << 20

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// ChunkWriter cuts what is written to it into checksummed chunks. Send may use
// a chunk's data only until it returns.
type ChunkWriter struct {
	Total int
	Send  func(*rpc.Chunk) error
}

func (w ChunkWriter) Write(data []byte) (int, error) {
	for sent := 0; sent < len(data); sent += ChunkBytes {
		piece := data[sent:min(sent+ChunkBytes, len(data))]
		if err := w.Send(&rpc.Chunk{TotalSize: uint64(w.Total), Data: piece, Crc32C: crc32.Checksum(piece, castagnoli)}); err != nil {
			return sent, err
		}
	}
	return len(data), nil
}

// Assembly puts a transfer's chunks back together.
type Assembly struct {
	// Allocate returns the memory for the whole transfer.
	Allocate func(size int) ([]byte, error)
	// Redeem fills that memory, if the sender may give a ticket in place of chunks.
	Redeem func(ticket uint64, memory []byte) error

	memory []byte
	filled int
}

// Add checks and stores the next chunk, and reports whether it was the last.
func (a *Assembly) Add(chunk *rpc.Chunk) (complete bool, err error) {
	if crc32.Checksum(chunk.GetData(), castagnoli) != chunk.GetCrc32C() {
		return false, fmt.Errorf("the chunk at byte %d fails its checksum", a.filled)
	}
	if a.memory == nil {
		if a.memory, err = a.Allocate(int(chunk.GetTotalSize())); err != nil {
			return false, err
		}
	}
	if chunk.GetTicket() != 0 && a.Redeem != nil {
		return true, a.Redeem(chunk.Ticket, a.memory)
	}
	if len(chunk.GetData()) > len(a.memory)-a.filled {
		return false, fmt.Errorf("a transfer is longer than the %d bytes announced", len(a.memory))
	}
	a.filled += copy(a.memory[a.filled:], chunk.GetData())
	return a.filled == len(a.memory), nil
}

// Receive adds chunks from next until the transfer is complete.
func (a *Assembly) Receive(next func() (*rpc.Chunk, error)) error {
	for {
		chunk, err := next()
		if errors.Is(err, io.EOF) {
			return io.ErrUnexpectedEOF
		} else if err != nil {
			return err
		}
		if complete, err := a.Add(chunk); complete || err != nil {
			return err
		}
	}
}
