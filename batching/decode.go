package batching

import (
	"encoding/binary"
	"fmt"
	"slices"
)

// Decode reads a frame in place: the batch is valid only while frame is unchanged.
func Decode(frame []byte) (*Batch, error) {
	batch, err := decode(frame)
	if err != nil {
		return nil, fmt.Errorf("bad frame: %w", err)
	}
	return batch, nil
}

func decode(frame []byte) (*Batch, error) {
	if len(frame) < 8 {
		return nil, fmt.Errorf("it is only %d bytes long", len(frame))
	}
	size := binary.LittleEndian.Uint64(frame)
	if size > maxHeaderBytes || int(size) > len(frame)-8 {
		return nil, fmt.Errorf("its header of %d bytes is over the limit of %d, or cut short", size, maxHeaderBytes)
	}
	contents, err := recall(frame[8 : 8+size])
	if err != nil {
		return nil, err
	}
	body := frame[8+size:]
	switch {
	case len(body) < contents.bodyBytes:
		return nil, fmt.Errorf("its tensors are cut short at byte %d of %d", len(body), contents.bodyBytes)
	case len(body) > contents.bodyBytes:
		return nil, fmt.Errorf("%d bytes follow its last tensor", len(body)-contents.bodyBytes)
	}
	batch := &Batch{
		rows:  Rows{IDs: vectorAt[RowID](body, contents.ids), Groups: vectorAt[GroupID](body, contents.groups)},
		names: contents.names, columns: make([]Column, len(contents.columns)),
	}
	for i, c := range contents.columns {
		c.typ.Shape = slices.Clone(c.typ.Shape) // other batches share the contents
		if batch.columns[i], err = NewColumn(c.typ, c.rows, c.data.of(body), vectorAt[int64](body, c.offsets)); err != nil {
			return nil, fmt.Errorf("column %q: %w", contents.names[i], err)
		}
		batch.columns[i].origin = c.origin
	}
	return batch, batch.check()
}

func vectorAt[T RowID | GroupID | int64](body []byte, at extent) []T {
	return elementsOf[T](aligned(at.of(body), 8))
}
