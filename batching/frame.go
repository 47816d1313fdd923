package batching

import (
	"cmp"
	"encoding/binary"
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
	originPrefix = "callboard.origin."
	frameVersion = "1"

	maxHeaderBytes = 8 << 20
)

func isReserved(name string) bool {
	return name == metadataKey || name == rowIDsKey || name == groupIDsKey || strings.HasPrefix(name, offsetsPrefix)
}

// Frame is a batch laid out as a safetensors file, ready to be written. It
// refers to the batch's memory and holds no copy of it.
type Frame struct {
	pieces [][]byte
	size   int
}

// Frame lays the batch out for writing.
func (b *Batch) Frame() (Frame, error) {
	type piece struct {
		name  string
		dtype DType
		items int
		shape []int
		data  []byte
	}
	tensors := append(make([]piece, 0, 8),
		piece{rowIDsKey, U64, b.Len(), nil, bytesOf(b.rows.IDs)},
		piece{groupIDsKey, U64, b.Len(), nil, bytesOf(b.rows.Groups)},
	)
	text := append(make([]byte, 8, 288+96*len(b.columns)), `{"`+metadataKey+`":{`...)
	for i, name := range b.names {
		c := &b.columns[i]
		_, items := c.items(0, c.rows)
		tensors = append(tensors, piece{name, cmp.Or(c.typ.DType, U8), items, c.typ.Shape, c.data})
		if c.origin != "" {
			text = append(appendString(append(appendString(text, originPrefix+name), ':'), c.origin), ',')
		}
		if c.typ.Kind != Dense {
			text = append(appendString(append(appendString(text, kindPrefix+name), ':'), string(c.typ.Kind)), ',')
			tensors = append(tensors, piece{offsetsPrefix + name, I64, c.rows + 1, nil, bytesOf(c.offsets)})
		}
	}
	text = append(text, `"`+versionKey+`":"`+frameVersion+`"}`...)
	// The format allows no gaps, so only widest-first keeps every tensor aligned.
	slices.SortFunc(tensors, func(a, b piece) int {
		return cmp.Or(cmp.Compare(b.dtype.Size(), a.dtype.Size()), strings.Compare(a.name, b.name))
	})

	frame := Frame{pieces: make([][]byte, 1, len(tensors)+1)}
	for _, t := range tensors {
		shape := append(append(make([]int, 0, 8), t.items), t.shape...)
		text = appendTensor(append(text, ','), t.name, t.dtype, shape, extent{frame.size, frame.size + len(t.data)})
		frame.pieces, frame.size = append(frame.pieces, t.data), frame.size+len(t.data)
	}
	text = append(text, '}')
	text = append(text, "       "[:(8-len(text)%8)%8]...)
	if len(text)-8 > maxHeaderBytes {
		return Frame{}, fmt.Errorf("%d columns need a frame header over the limit of %d bytes", len(b.columns), maxHeaderBytes)
	}
	binary.LittleEndian.PutUint64(text, uint64(len(text)-8))
	frame.pieces[0], frame.size = text, frame.size+len(text)
	return frame, nil
}

// Size returns the frame's length in bytes.
func (f Frame) Size() int { return f.size }

// AppendTo appends the frame to dst. Given dst[:0] of enough capacity, it writes in place.
func (f Frame) AppendTo(dst []byte) []byte {
	dst = slices.Grow(dst, f.size)
	for _, piece := range f.pieces {
		dst = dst[:len(dst)+len(piece)]
		copyLarge(dst[len(dst)-len(piece):], piece)
	}
	return dst
}

// Complete makes all of memory the frame, if the data of the frame's last column already lies at its end,
// and no other in it: it writes the rest before that, with the header padded to fit. It reports whether it could.
func (f Frame) Complete(memory []byte) bool {
	last, slack := f.pieces[len(f.pieces)-1], len(memory)-f.size
	if slack < 0 || slack%8 != 0 || len(last) == 0 || &last[0] != &memory[len(memory)-len(last)] {
		return false
	}
	head, others := len(f.pieces[0])+slack, f.pieces[1:len(f.pieces)-1]
	if head-8 > maxHeaderBytes || slices.ContainsFunc(others, func(piece []byte) bool { return startsIn(piece, memory) }) {
		return false
	}
	rest := memory[:copy(memory, f.pieces[0])]
	binary.LittleEndian.PutUint64(rest, uint64(head-8))
	for len(rest) < head {
		rest = append(rest, ' ')
	}
	for _, piece := range others {
		rest = append(rest, piece...)
	}
	return true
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
