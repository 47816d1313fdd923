package batching

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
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

// frameReader hands out each tensor once, so that leftovers can be reported.
type frameReader struct {
	tensors  map[string]tensorHeader
	metadata map[string]string
	body     []byte
}

func decode(frame []byte) (*Batch, error) {
	if len(frame) < 8 {
		return nil, fmt.Errorf("it is only %d bytes long", len(frame))
	}
	size := binary.LittleEndian.Uint64(frame)
	if size > maxHeaderBytes || int(size) > len(frame)-8 {
		return nil, fmt.Errorf("its header of %d bytes is over the limit of %d, or cut short", size, maxHeaderBytes)
	}
	r := frameReader{tensors: map[string]tensorHeader{}, body: frame[8+size:]}
	if err := r.parseHeader(frame[8 : 8+size]); err != nil {
		return nil, err
	}
	if version := r.metadata[versionKey]; version != frameVersion {
		return nil, fmt.Errorf("its version is %q, and this release reads %q", version, frameVersion)
	}
	if err := r.checkTiling(); err != nil {
		return nil, err
	}

	var rows Rows
	var err error
	if rows.IDs, err = takeIndex[RowID](&r, rowIDsKey, U64); err != nil {
		return nil, err
	}
	if rows.Groups, err = takeIndex[GroupID](&r, groupIDsKey, U64); err != nil {
		return nil, err
	}
	columns := make(map[string]Column, len(r.tensors))
	for _, name := range sortedNames(r.tensors) {
		if isReserved(name) {
			continue
		}
		if columns[name], err = r.takeColumn(name); err != nil {
			return nil, fmt.Errorf("column %q: %w", name, err)
		}
	}
	if len(r.tensors) > 0 {
		return nil, fmt.Errorf("the tensors %q belong to no column", sortedNames(r.tensors))
	}
	return NewWithRows(rows, columns)
}

func (r *frameReader) parseHeader(header []byte) error {
	if len(header) == 0 || header[0] != '{' || !json.Valid(header) {
		return errors.New("its header is not a JSON object")
	}
	decoder := json.NewDecoder(bytes.NewReader(header))
	if _, err := decoder.Token(); err != nil {
		return err
	}
	for decoder.More() {
		key, err := decoder.Token()
		if err != nil {
			return err
		}
		name, _ := key.(string)
		if _, seen := r.tensors[name]; seen || name == metadataKey && r.metadata != nil {
			return fmt.Errorf("its header names %q twice", name)
		}
		if name == metadataKey {
			err = decoder.Decode(&r.metadata)
		} else {
			var tensor tensorHeader
			err = decoder.Decode(&tensor)
			r.tensors[name] = tensor
		}
		if err != nil {
			return fmt.Errorf("header entry %q: %w", name, err)
		}
	}
	return nil
}

// checkTiling makes sure that the tensors cover the body with no gap or overlap.
func (r *frameReader) checkTiling() error {
	for name, t := range r.tensors {
		size, err := checkedSize(t.DType.Size(), t.Shape)
		if err != nil || t.DType.Size() == 0 || len(t.Shape) == 0 || len(t.Offsets) != 2 || t.Offsets[1]-t.Offsets[0] != size {
			return fmt.Errorf("tensor %q of type %q and shape %v does not fit the offsets %v", name, t.DType, t.Shape, t.Offsets)
		}
	}
	end := 0
	for _, t := range slices.SortedFunc(maps.Values(r.tensors), func(a, b tensorHeader) int { return slices.Compare(a.Offsets, b.Offsets) }) {
		if t.Offsets[0] != end || t.Offsets[1] > len(r.body) {
			return fmt.Errorf("its tensors leave a gap, overlap or are cut short at byte %d", end)
		}
		end = t.Offsets[1]
	}
	if end != len(r.body) {
		return fmt.Errorf("%d bytes follow its last tensor", len(r.body)-end)
	}
	return nil
}

func (r *frameReader) take(name string) (tensorHeader, []byte) {
	t, ok := r.tensors[name]
	if !ok {
		return t, nil
	}
	delete(r.tensors, name)
	return t, r.body[t.Offsets[0]:t.Offsets[1]:t.Offsets[1]]
}

func takeIndex[T RowID | GroupID | int64](r *frameReader, name string, dtype DType) ([]T, error) {
	t, data := r.take(name)
	if t.DType != dtype || len(t.Shape) != 1 {
		return nil, fmt.Errorf("it lacks the %s vector %q", dtype, name)
	}
	return elementsOf[T](aligned(data, 8)), nil
}

func (r *frameReader) takeColumn(name string) (Column, error) {
	t, data := r.take(name)
	typ := Type{Kind: cmp.Or(Kind(r.metadata[kindPrefix+name]), Dense), DType: t.DType}
	if len(t.Shape) > 1 {
		typ.Shape = t.Shape[1:]
	}
	if typ.Kind == Dense {
		return NewColumn(typ, t.Shape[0], data, nil)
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
