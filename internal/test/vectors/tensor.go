package vectors

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/x448/float16"
)

var elementSize = map[string]int{"f64": 8, "f32": 4, "f16": 2, "bf16": 2, "i64": 8, "i32": 4, "u8": 1, "bool": 1}

// Tensor is a dense tensor, whether the file gave its `data` or its `bits`.
type Tensor struct {
	DType string // f64, f32, f16, bf16, i64, i32, u8 or bool
	Shape []int
	Data  []byte // row-major and little-endian
}

// UnmarshalJSON implements [json.Unmarshaler]; null leaves the tensor empty.
func (t *Tensor) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	var raw struct {
		DType string
		Shape []int
		Data  []json.RawMessage
		Bits  []string
	}
	if err := json.Unmarshal(data, &raw); err != nil {
		return err
	}
	size, ok := elementSize[raw.DType]
	if !ok {
		return fmt.Errorf("unknown dtype %q", raw.DType)
	}
	count := 1
	for _, n := range raw.Shape {
		count *= n
	}
	if got := len(raw.Data) + len(raw.Bits); got != count {
		return fmt.Errorf("shape %v needs %d elements, got %d", raw.Shape, count, got)
	}
	*t = Tensor{DType: raw.DType, Shape: raw.Shape, Data: make([]byte, 0, count*size)}
	for i := range count {
		var bits uint64
		var err error
		if len(raw.Bits) == count {
			bits, err = strconv.ParseUint(raw.Bits[i], 0, 8*size)
		} else {
			bits, err = encodeElement(raw.DType, raw.Data[i])
		}
		if err != nil {
			return fmt.Errorf("element %d: %w", i, err)
		}
		t.Data = append(t.Data, binary.LittleEndian.AppendUint64(nil, bits)[:size]...)
	}
	return nil
}

func encodeElement(dtype string, raw json.RawMessage) (uint64, error) {
	switch dtype {
	case "bool":
		set, err := strconv.ParseBool(string(raw))
		if set {
			return 1, err
		}
		return 0, err
	case "u8":
		return strconv.ParseUint(string(raw), 10, 8)
	case "i32", "i64":
		n, err := strconv.ParseInt(string(raw), 10, 8*elementSize[dtype])
		return uint64(n), err
	}
	var f Float
	if err := json.Unmarshal(raw, &f); err != nil {
		return 0, err
	}
	single := math.Float32bits(float32(f))
	switch dtype {
	case "f64":
		return math.Float64bits(float64(f)), nil
	case "f16":
		return uint64(float16.Fromfloat32(float32(f)).Bits()), nil
	case "bf16":
		return uint64((single + 0x7fff + single>>16&1) >> 16), nil
	}
	return uint64(single), nil
}

// Len returns the number of elements.
func (t Tensor) Len() int {
	if len(t.Data) == 0 {
		return 0
	}
	return len(t.Data) / elementSize[t.DType]
}

func (t Tensor) bits(i int) uint64 {
	size := elementSize[t.DType]
	var element [8]byte
	copy(element[:], t.Data[i*size:(i+1)*size])
	return binary.LittleEndian.Uint64(element[:])
}

// At returns element i in row-major order; a bool is 0 or 1. Integers beyond
// 2^53 are rounded, so compare those through [Tensor.Equal].
func (t Tensor) At(i int) float64 {
	bits := t.bits(i)
	switch t.DType {
	case "f64":
		return math.Float64frombits(bits)
	case "f32":
		return float64(math.Float32frombits(uint32(bits)))
	case "f16":
		return float64(float16.Frombits(uint16(bits)).Float32())
	case "bf16":
		return float64(math.Float32frombits(uint32(bits) << 16))
	case "i32":
		return float64(int32(bits))
	}
	return float64(int64(bits))
}

// Float32s returns all elements in row-major order.
func (t Tensor) Float32s() []float32 {
	values := make([]float32, t.Len())
	for i := range values {
		values[i] = float32(t.At(i))
	}
	return values
}

// Rows returns the elements, cut along the first dimension.
func (t Tensor) Rows() [][]float32 {
	values := t.Float32s()
	rows := make([][]float32, t.Shape[0])
	for i := range rows {
		width := len(values) / len(rows)
		rows[i] = values[i*width : (i+1)*width : (i+1)*width]
	}
	return rows
}

// Equal reports whether both have the same dtype, shape and bits, except that
// any NaN matches any NaN. go-cmp uses it.
func (t Tensor) Equal(other Tensor) bool {
	if t.DType != other.DType || !slices.Equal(t.Shape, other.Shape) || len(t.Data) != len(other.Data) {
		return false
	}
	for i := range t.Len() {
		if t.bits(i) != other.bits(i) && (!math.IsNaN(t.At(i)) || !math.IsNaN(other.At(i))) {
			return false
		}
	}
	return true
}
