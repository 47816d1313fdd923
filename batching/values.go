package batching

import (
	"encoding/json"
	"fmt"
	"slices"
)

// Element is a Go type that a dense or ragged column can hold.
type Element interface {
	bool | uint8 | int8 | int16 | int32 | int64 | int | uint64 | Float16 | BFloat16 | float32 | float64
}

// DTypeOf returns the element type that stores T.
func DTypeOf[T Element]() DType {
	switch any(*new(T)).(type) {
	case bool:
		return Bool
	case uint8:
		return U8
	case int8:
		return I8
	case int16:
		return I16
	case int32:
		return I32
	case int64, int:
		return I64
	case uint64:
		return U64
	case Float16:
		return F16
	case BFloat16:
		return BF16
	case float32:
		return F32
	default:
		return F64
	}
}

// Tensor is a row-major array of any rank.
type Tensor[T Element] struct {
	Shape []int
	Data  []T
}

func (t Tensor[T]) validate() error {
	if len(t.Shape) == 0 {
		return fmt.Errorf("a tensor of %d elements has no shape; its first dimension counts rows", len(t.Data))
	}
	if size, err := checkedSize(1, t.Shape); err != nil || size != len(t.Data) {
		return fmt.Errorf("shape %v does not fit %d elements", t.Shape, len(t.Data))
	}
	return nil
}

// FromScalars makes a dense column with one number per row, without copying.
func FromScalars[T Element](values []T) Column {
	return Column{typ: Type{Kind: Dense, DType: DTypeOf[T]()}, rows: len(values), data: bytesOf(values)}
}

// FromTensor makes a dense column whose rows are t's first dimension, without
// copying. The zero tensor has no rows.
func FromTensor[T Element](t Tensor[T]) (Column, error) {
	if t.Shape == nil && len(t.Data) == 0 {
		return FromScalars(t.Data), nil
	}
	if err := t.validate(); err != nil {
		return Column{}, err
	}
	return NewColumn(Type{Kind: Dense, DType: DTypeOf[T](), Shape: slices.Clone(t.Shape[1:])}, t.Shape[0], bytesOf(t.Data), nil)
}

// FromRagged makes a ragged column, such as one of token ids.
func FromRagged[T Element](rows [][]T) Column {
	return joinRows(Type{Kind: Ragged, DType: DTypeOf[T]()}, len(rows), func(i int) ([]byte, int) {
		return bytesOf(rows[i]), len(rows[i])
	})
}

// FromTensors makes a ragged column from one tensor per row. Only their first
// dimensions may differ.
func FromTensors[T Element](rows []Tensor[T]) (Column, error) {
	typ := Type{Kind: Ragged, DType: DTypeOf[T]()}
	for i, row := range rows {
		if err := row.validate(); err != nil {
			return Column{}, fmt.Errorf("row %d: %w", i, err)
		}
		if i == 0 {
			typ.Shape = slices.Clone(row.Shape[1:])
		} else if !slices.Equal(typ.Shape, row.Shape[1:]) {
			return Column{}, fmt.Errorf("row %d has shape %v and row 0 has %v; only the first dimension may differ", i, row.Shape, rows[0].Shape)
		}
	}
	return joinRows(typ, len(rows), func(i int) ([]byte, int) { return bytesOf(rows[i].Data), rows[i].Shape[0] }), nil
}

// FromStrings makes a string column.
func FromStrings(rows []string) Column {
	return joinRows(Type{Kind: String}, len(rows), func(i int) ([]byte, int) { return []byte(rows[i]), len(rows[i]) })
}

// FromBytes makes a bytes column.
func FromBytes(rows [][]byte) Column {
	return joinRows(Type{Kind: Bytes}, len(rows), func(i int) ([]byte, int) { return rows[i], len(rows[i]) })
}

// FromJSON makes a JSON column by marshalling each row.
func FromJSON[T any](rows []T) (Column, error) {
	encoded := make([][]byte, len(rows))
	for i, row := range rows {
		var err error
		if encoded[i], err = marshalUnescaped(row); err != nil {
			return Column{}, fmt.Errorf("row %d: %w", i, err)
		}
	}
	column := FromBytes(encoded)
	column.typ.Kind = JSON
	return column, nil
}

func joinRows(typ Type, rows int, row func(int) (data []byte, items int)) Column {
	out := Column{typ: typ, rows: rows, offsets: make([]int64, rows+1)}
	parts := make([][]byte, rows)
	for i := range rows {
		var items int
		parts[i], items = row(i)
		out.offsets[i+1] = out.offsets[i] + int64(items)
	}
	out.data = alloc(int(out.offsets[rows]) * typ.itemSize())[:0]
	for _, part := range parts {
		out.data = append(out.data, part...)
	}
	return out
}

// AsScalars reads a column with one number per row. Like the other numeric
// readers it shares the column's memory, unless it has to convert the elements.
func AsScalars[T Element](c Column) ([]T, error) {
	if c.typ.Kind != Dense || product(c.typ.Shape) != 1 {
		return nil, fmt.Errorf("the column is %s, not one number per row", c.typ)
	}
	return elements[T](c)
}

// AsTensor reads a dense column as one tensor whose first dimension counts rows.
func AsTensor[T Element](c Column) (Tensor[T], error) {
	if c.typ.Kind != Dense {
		return Tensor[T]{}, fmt.Errorf("the column is %s, not dense", c.typ)
	}
	data, err := elements[T](c)
	return Tensor[T]{Shape: append([]int{c.rows}, c.typ.Shape...), Data: data}, err
}

// AsRagged reads a list of numbers per row, from a ragged column or a dense one of rank 2.
func AsRagged[T Element](c Column) ([][]T, error) {
	if (c.typ.Kind != Ragged || len(c.typ.Shape) != 0) && (c.typ.Kind != Dense || len(c.typ.Shape) != 1) {
		return nil, fmt.Errorf("the column is %s, not a list of numbers per row", c.typ)
	}
	return rowElements[T](c)
}

// AsTensors reads one tensor per row, from a ragged column or a dense one of rank 2 or more.
func AsTensors[T Element](c Column) ([]Tensor[T], error) {
	if c.typ.Kind != Ragged && len(c.typ.Shape) == 0 {
		return nil, fmt.Errorf("the column is %s, not a tensor per row", c.typ)
	}
	rows, err := rowElements[T](c)
	if err != nil {
		return nil, err
	}
	tensors := make([]Tensor[T], c.rows)
	for i := range tensors {
		tensors[i] = Tensor[T]{Shape: c.rowShape(i), Data: rows[i]}
	}
	return tensors, nil
}

func elements[T Element](c Column) ([]T, error) {
	converted, err := c.Convert(DTypeOf[T]())
	return elementsOf[T](converted.data), err
}

func rowElements[T Element](c Column) ([][]T, error) {
	flat, err := elements[T](c)
	if err != nil {
		return nil, err
	}
	width := product(c.typ.Shape)
	rows := make([][]T, c.rows)
	for i := range rows {
		start, end := c.items(i, i+1)
		rows[i] = flat[start*width : end*width : end*width]
	}
	return rows, nil
}

// AsStrings reads a string column. The strings are copies, so they are safe to keep.
func AsStrings(c Column) ([]string, error) {
	if c.typ.Kind != String {
		return nil, fmt.Errorf("the column is %s, not string", c.typ)
	}
	all := string(c.data)
	rows := make([]string, c.rows)
	for i := range rows {
		rows[i] = all[c.offsets[i]:c.offsets[i+1]]
	}
	return rows, nil
}

// AsBytes reads a bytes or string column, sharing its memory.
func AsBytes(c Column) ([][]byte, error) {
	if c.typ.Kind != Bytes && c.typ.Kind != String {
		return nil, fmt.Errorf("the column is %s, not bytes", c.typ)
	}
	rows := make([][]byte, c.rows)
	for i := range rows {
		rows[i] = c.rowBytes(i, i+1)
	}
	return rows, nil
}

// AsJSON unmarshals each row of a JSON column into a T.
func AsJSON[T any](c Column) ([]T, error) {
	if c.typ.Kind != JSON {
		return nil, fmt.Errorf("the column is %s, not json", c.typ)
	}
	rows := make([]T, c.rows)
	for i := range rows {
		if err := json.Unmarshal(c.rowBytes(i, i+1), &rows[i]); err != nil {
			return nil, fmt.Errorf("row %d: %w", i, err)
		}
	}
	return rows, nil
}
