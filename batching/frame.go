package batching

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
)

// A frame is a safetensors file with these names reserved.
const (
	metadataKey   = "__metadata__"
	rowIDsKey     = "__row_ids__"
	groupIDsKey   = "__group_ids__"
	offsetsPrefix = "__offsets__."

	versionKey   = "callboard.version"
	kindPrefix   = "callboard.kind."
	frameVersion = "1"

	maxHeaderBytes = 8 << 20
)

func isReserved(name string) bool {
	return name == metadataKey || name == rowIDsKey || name == groupIDsKey || strings.HasPrefix(name, offsetsPrefix)
}

type tensorHeader struct {
	DType   DType `json:"dtype"`
	Shape   []int `json:"shape"`
	Offsets []int `json:"data_offsets"`
}

// Frame is a batch laid out as a safetensors file, ready to be written. It
// refers to the batch's memory and holds no copy of it.
type Frame struct {
	pieces [][]byte
	size   int
}

// Frame lays the batch out for writing.
func (b *Batch) Frame() (Frame, error) {
	type tensor struct {
		name string
		tensorHeader
		data []byte
	}
	tensors := []tensor{
		{rowIDsKey, tensorHeader{DType: U64, Shape: []int{b.Len()}}, bytesOf(b.rows.IDs)},
		{groupIDsKey, tensorHeader{DType: U64, Shape: []int{b.Len()}}, bytesOf(b.rows.Groups)},
	}
	metadata := map[string]string{versionKey: frameVersion}
	for name, c := range b.columns {
		_, items := c.items(0, c.rows)
		tensors = append(tensors, tensor{name, tensorHeader{DType: cmp.Or(c.typ.DType, U8), Shape: append([]int{items}, c.typ.Shape...)}, c.data})
		if c.typ.Kind != Dense {
			metadata[kindPrefix+name] = string(c.typ.Kind)
			tensors = append(tensors, tensor{offsetsPrefix + name, tensorHeader{DType: I64, Shape: []int{c.rows + 1}}, bytesOf(c.offsets)})
		}
	}
	// The format allows no gaps, so only widest-first keeps every tensor aligned.
	slices.SortFunc(tensors, func(a, b tensor) int {
		return cmp.Or(cmp.Compare(b.DType.Size(), a.DType.Size()), cmp.Compare(a.name, b.name))
	})

	frame := Frame{pieces: make([][]byte, 1, len(tensors)+1)}
	entries := map[string]any{metadataKey: metadata}
	for _, t := range tensors {
		t.Offsets = []int{frame.size, frame.size + len(t.data)}
		entries[t.name] = t.tensorHeader
		frame.pieces = append(frame.pieces, t.data)
		frame.size += len(t.data)
	}
	header, err := json.Marshal(entries)
	if err != nil {
		return Frame{}, err
	}
	header = append(header, "       "[:(8-len(header)%8)%8]...)
	if len(header) > maxHeaderBytes {
		return Frame{}, fmt.Errorf("%d columns need a frame header over the limit of %d bytes", len(b.columns), maxHeaderBytes)
	}
	frame.pieces[0] = append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
	frame.size += len(frame.pieces[0])
	return frame, nil
}

// Size returns the frame's length in bytes.
func (f Frame) Size() int { return f.size }

// AppendTo appends the frame to dst. Given dst[:0] of enough capacity, it writes in place.
func (f Frame) AppendTo(dst []byte) []byte {
	dst = slices.Grow(dst, f.size)
	for _, piece := range f.pieces {
		dst = append(dst, piece...)
	}
	return dst
}

// WriteTo writes the frame to w.
func (f Frame) WriteTo(w io.Writer) (int64, error) {
	var written int64
	for _, piece := range f.pieces {
		n, err := w.Write(piece)
		if written += int64(n); err != nil {
			return written, err
		}
	}
	return written, nil
}
