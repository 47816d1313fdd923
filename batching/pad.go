package batching

import (
	"bytes"
	"fmt"
	"math"
	"slices"
)

// Padding says where filling goes and what it holds. The zero value puts zeros on the right.
type Padding struct {
	Left  bool
	Value float64
}

// element returns the pad value as one element of dtype.
func (p Padding) element(dtype DType) ([]byte, error) {
	column := FromScalars([]float64{p.Value})
	switch {
	case dtype.IsFloat():
	case p.Value != math.Trunc(p.Value) || math.Abs(p.Value) > 1<<53 || dtype == Bool && p.Value != 0 && p.Value != 1:
		return nil, fmt.Errorf("the pad value %v does not fit in %s", p.Value, Type{Kind: Dense, DType: dtype})
	case dtype == Bool:
		column = FromScalars([]bool{p.Value == 1})
	default:
		column = FromScalars([]int64{int64(p.Value)})
	}
	column, err := column.Convert(dtype)
	return column.data, err
}

// Pad turns a ragged column into a dense one that is as wide as its longest row.
func (c Column) Pad(padding Padding) (Column, error) {
	if c.typ.Kind != Ragged {
		return Column{}, fmt.Errorf("only a ragged column can be padded, and this one is %s", c.typ)
	}
	return c.padRows(append([]int{slices.Max(append(c.Lengths(), 0))}, c.typ.Shape...), padding)
}

// widen pads every row of a dense column to shape.
func (c Column) widen(shape []int, padding Padding) (Column, error) {
	if slices.Equal(c.typ.Shape, shape) {
		return c, nil
	}
	return c.padRows(shape, padding)
}

func (c Column) padRows(shape []int, padding Padding) (Column, error) {
	element, err := padding.element(c.typ.DType)
	if err != nil {
		return Column{}, err
	}
	out := Column{typ: Type{Kind: Dense, DType: c.typ.DType, Shape: shape}, rows: c.rows, origin: c.origin}
	out.data = aligned(bytes.Repeat(element, c.rows*product(shape)), len(element))
	for row := range c.rows {
		embed(out.rowBytes(row, row+1), shape, c.rowBytes(row, row+1), c.rowShape(row), padding.Left)
	}
	return out, nil
}

// embed copies a tensor into a corner of a larger one of the same rank.
func embed(dst []byte, dstShape []int, src []byte, srcShape []int, left bool) {
	if len(src) == 0 {
		return
	}
	dstStride, srcStride := len(dst)/dstShape[0], len(src)/srcShape[0]
	if left {
		dst = dst[(dstShape[0]-srcShape[0])*dstStride:]
	}
	if dstStride == srcStride {
		copy(dst, src)
		return
	}
	for i := range srcShape[0] {
		embed(dst[i*dstStride:][:dstStride], dstShape[1:], src[i*srcStride:][:srcStride], srcShape[1:], left)
	}
}
