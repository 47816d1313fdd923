package batching

import (
	"cmp"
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

// frameReader hands out a frame's tensors by name.
type frameReader struct {
	header
	body []byte
	// taken counts the tensors that have been used, so that leftovers can be reported.
	taken int
}

func decode(frame []byte) (*Batch, error) {
	if len(frame) < 8 {
		return nil, fmt.Errorf("it is only %d bytes long", len(frame))
	}
	size := binary.LittleEndian.Uint64(frame)
	if size > maxHeaderBytes || int(size) > len(frame)-8 {
		return nil, fmt.Errorf("its header of %d bytes is over the limit of %d, or cut short", size, maxHeaderBytes)
	}
	h, err := parseHeader(string(frame[8 : 8+size]))
	if err != nil {
		return nil, err
	}
	r := frameReader{header: h, body: frame[8+size:]}
	if version := r.metadata[versionKey]; version != frameVersion {
		return nil, fmt.Errorf("its version is %q, and this release reads %q", version, frameVersion)
	}
	if err := r.checkTiling(); err != nil {
		return nil, err
	}

	slices.SortFunc(r.tensors, func(a, b tensor) int { return cmp.Compare(a.name, b.name) })
	for i := 1; i < len(r.tensors); i++ {
		if name := r.tensors[i].name; name == r.tensors[i-1].name {
			return nil, fmt.Errorf("its header names %q twice", name)
		}
	}

	batch := &Batch{columns: make(map[string]Column, len(r.tensors))}
	if batch.rows.IDs, err = takeIndex[RowID](&r, rowIDsKey, U64); err != nil {
		return nil, err
	}
	if batch.rows.Groups, err = takeIndex[GroupID](&r, groupIDsKey, U64); err != nil {
		return nil, err
	}
	for _, t := range r.tensors {
		if isReserved(t.name) {
			continue
		}
		if batch.columns[t.name], err = r.takeColumn(t.name); err != nil {
			return nil, fmt.Errorf("column %q: %w", t.name, err)
		}
	}
	if r.taken < len(r.tensors) {
		return nil, fmt.Errorf("%d of its tensors of offsets belong to no column", len(r.tensors)-r.taken)
	}
	return batch, batch.check()
}

// checkTiling makes sure that the tensors cover the body with no gap or overlap.
func (r *frameReader) checkTiling() error {
	for _, t := range r.tensors {
		size, err := checkedSize(t.dtype.Size(), t.shape)
		if err != nil || t.dtype.Size() == 0 || len(t.shape) == 0 || len(t.offsets) != 2 || t.offsets[1]-t.offsets[0] != size {
			return fmt.Errorf("tensor %q of type %q and shape %v does not fit the offsets %v", t.name, t.dtype, t.shape, t.offsets)
		}
	}
	slices.SortFunc(r.tensors, func(a, b tensor) int { return slices.Compare(a.offsets, b.offsets) })
	end := 0
	for _, t := range r.tensors {
		if t.offsets[0] != end || t.offsets[1] > len(r.body) {
			return fmt.Errorf("its tensors leave a gap, overlap or are cut short at byte %d", end)
		}
		end = t.offsets[1]
	}
	if end != len(r.body) {
		return fmt.Errorf("%d bytes follow its last tensor", len(r.body)-end)
	}
	return nil
}

func (r *frameReader) take(name string) (tensor, []byte) {
	at, found := slices.BinarySearchFunc(r.tensors, name, func(t tensor, name string) int { return cmp.Compare(t.name, name) })
	if !found {
		return tensor{}, nil
	}
	t := r.tensors[at]
	r.taken++
	return t, r.body[t.offsets[0]:t.offsets[1]:t.offsets[1]]
}

func takeIndex[T RowID | GroupID | int64](r *frameReader, name string, dtype DType) ([]T, error) {
	t, data := r.take(name)
	if t.dtype != dtype || len(t.shape) != 1 {
		return nil, fmt.Errorf("it lacks the %s vector %q", dtype, name)
	}
	return elementsOf[T](aligned(data, 8)), nil
}

func (r *frameReader) takeColumn(name string) (Column, error) {
	t, data := r.take(name)
	typ := Type{Kind: cmp.Or(Kind(r.metadata[kindPrefix+name]), Dense), DType: t.dtype}
	if len(t.shape) > 1 {
		typ.Shape = t.shape[1:]
	}
	if typ.Kind == Dense {
		return NewColumn(typ, t.shape[0], data, nil)
	}
	if !typ.Kind.isNumeric() && typ.DType == U8 {
		typ.DType = ""
	}
	offsets, err := takeIndex[int64](r, offsetsPrefix+name, I64)
	if err != nil {
		return Column{}, err
	}
	return NewColumn(typ, len(offsets)-1, data, offsets)
}
