package batching

import (
	"fmt"
	"math"
	"slices"

	"github.com/x448/float16"
)

// Float16 is the bits of an IEEE half-precision number.
type Float16 uint16

// BFloat16 is the upper 16 bits of a float32.
type BFloat16 uint16

func toBFloat16(value float32) BFloat16 {
	bits := math.Float32bits(value)
	if math.IsNaN(float64(value)) {
		// Rounding could carry a NaN's payload over into infinity.
		return BFloat16(bits>>16 | 0x40)
	}
	return BFloat16((bits + 0x7fff + (bits>>16)&1) >> 16)
}

// Cast returns the batch with every float column converted to the float type
// to, rounding to nearest with ties to even. Other columns are untouched.
func (b *Batch) Cast(to DType) (*Batch, error) {
	if !to.IsFloat() {
		return nil, fmt.Errorf("cannot cast to %s; choose F16, BF16, F32 or F64", to)
	}
	out := &Batch{rows: b.rows, names: b.names, columns: slices.Clone(b.columns)}
	for i, column := range b.columns {
		if column.typ.DType.IsFloat() {
			out.columns[i] = column.toFloat(to)
		}
	}
	return out, nil
}

// Convert returns the column with another element type, where
// [DType.ConvertsTo] allows it. An integer that does not fit is an error.
func (c Column) Convert(to DType) (Column, error) {
	switch {
	case !c.typ.Kind.isNumeric() || !c.typ.DType.ConvertsTo(to):
		return Column{}, fmt.Errorf("a column of %s cannot be read as %s", c.typ, Type{Kind: Dense, DType: to})
	case c.typ.DType == to:
		return c, nil
	case to.IsFloat():
		return c.toFloat(to), nil
	}
	return c.toInteger(to)
}

func (c Column) toFloat(to DType) Column {
	if c.typ.DType == to {
		return c
	}
	at, n := c.floatReader(), len(c.data)/c.typ.DType.Size()
	switch to {
	case F16:
		c.data = generate(n, func(i int) Float16 { return Float16(float16.Fromfloat32(float32(at(i)))) })
	case BF16:
		c.data = generate(n, func(i int) BFloat16 { return toBFloat16(float32(at(i))) })
	case F32:
		c.data = generate(n, func(i int) float32 { return float32(at(i)) })
	default:
		c.data = generate(n, at)
	}
	c.typ.DType = to
	return c
}

func (c Column) toInteger(to DType) (Column, error) {
	at, n := c.integerReader(), len(c.data)/c.typ.DType.Size()
	size := to.Size()
	high := int64(math.MaxInt64) >> (64 - 8*size)
	low := -high - 1
	switch {
	case to == U8:
		low, high = 0, math.MaxUint8
	case to == U64 || c.typ.DType == U64: // a U64 past MaxInt64 reads as negative
		low = 0
	}
	data := alloc(n * size)
	for i := range n {
		value := at(i)
		if value < low || value > high {
			return Column{}, fmt.Errorf("the value %.0f does not fit in %s", c.floatReader()(i), Type{Kind: Dense, DType: to})
		}
		for b := range size {
			data[i*size+b] = byte(value >> (8 * b))
		}
	}
	c.typ.DType, c.data = to, data
	return c, nil
}

func generate[T any](n int, at func(int) T) []byte {
	values := make([]T, n)
	for i := range values {
		values[i] = at(i)
	}
	return bytesOf(values)
}

func (c Column) floatReader() func(int) float64 {
	switch c.typ.DType {
	case F16:
		values := elementsOf[float16.Float16](c.data)
		return func(i int) float64 { return float64(values[i].Float32()) }
	case BF16:
		values := elementsOf[uint16](c.data)
		return func(i int) float64 { return float64(math.Float32frombits(uint32(values[i]) << 16)) }
	case F32:
		return reader[float32, float64](c.data)
	case F64:
		return reader[float64, float64](c.data)
	case U64:
		return reader[uint64, float64](c.data)
	}
	at := c.integerReader()
	return func(i int) float64 { return float64(at(i)) }
}

func (c Column) integerReader() func(int) int64 {
	switch c.typ.DType {
	case Bool, U8:
		return reader[uint8, int64](c.data)
	case I8:
		return reader[int8, int64](c.data)
	case I16:
		return reader[int16, int64](c.data)
	case I32:
		return reader[int32, int64](c.data)
	}
	return reader[int64, int64](c.data)
}

func reader[From uint8 | int8 | int16 | int32 | int64 | uint64 | float32 | float64, To int64 | float64](data []byte) func(int) To {
	values := elementsOf[From](data)
	return func(i int) To { return To(values[i]) }
}
