package batching

import (
	"fmt"
	"slices"
	"strings"
)

// DType is an element type, spelled as safetensors spells it.
type DType string

// The element types.
const (
	Bool DType = "BOOL"
	U8   DType = "U8"
	I8   DType = "I8"
	I16  DType = "I16"
	I32  DType = "I32"
	I64  DType = "I64"
	U64  DType = "U64"
	F16  DType = "F16"
	BF16 DType = "BF16"
	F32  DType = "F32"
	F64  DType = "F64"

	// The 8-bit floats can be carried, for weights, but not converted.
	F8E4M3 DType = "F8_E4M3"
	F8E5M2 DType = "F8_E5M2"
)

// Size returns the bytes in one element, or 0 for an unknown type.
func (d DType) Size() int {
	switch d {
	case Bool, U8, I8, F8E4M3, F8E5M2:
		return 1
	case I16, F16, BF16:
		return 2
	case I32, F32:
		return 4
	case I64, U64, F64:
		return 8
	}
	return 0
}

// IsFloat reports whether d is a floating-point type of 16 bits or more.
func (d DType) IsFloat() bool { return d == F16 || d == BF16 || d == F32 || d == F64 }

func (d DType) isInteger() bool {
	return d == U8 || d == I8 || d == I16 || d == I32 || d == I64 || d == U64
}

// ConvertsTo reports whether [Column.Convert] can turn d into to. A float
// never becomes an integer, and nothing else becomes a boolean.
func (d DType) ConvertsTo(to DType) bool {
	whole := d == Bool || d.isInteger()
	return d == to || to.IsFloat() && (whole || d.IsFloat()) || to.isInteger() && whole
}

// Kind says how a column lays out its rows.
type Kind string

// The kinds of column.
const (
	// Dense rows all have one shape.
	Dense Kind = "dense"
	// Ragged rows differ in their first dimension.
	Ragged Kind = "ragged"
	String Kind = "string"
	Bytes  Kind = "bytes"
	// JSON rows are each one JSON value, such as a list of chat messages.
	JSON Kind = "json"
)

func (k Kind) isNumeric() bool { return k == Dense || k == Ragged }

// Type describes a column apart from its rows.
type Type struct {
	Kind Kind `json:"kind,omitempty"`
	// DType is set for dense and ragged columns.
	DType DType `json:"dtype,omitempty"`
	// Shape is the shape of a dense row, or of one item in a ragged row.
	Shape []int `json:"shape,omitempty"`
}

// Equal reports whether two types are the same.
func (t Type) Equal(other Type) bool {
	return t.Kind == other.Kind && t.DType == other.DType && slices.Equal(t.Shape, other.Shape)
}

// String returns forms such as "f32", "f32[16]", "ragged i32" and "string".
func (t Type) String() string {
	if t.Kind == "" {
		return "any"
	}
	if !t.Kind.isNumeric() {
		return string(t.Kind)
	}
	name := strings.ToLower(string(t.DType))
	if name == "" {
		name = "number"
	}
	if len(t.Shape) > 0 {
		name += fmt.Sprint(t.Shape)
	}
	if t.Kind == Ragged {
		return "ragged " + name
	}
	return name
}

// itemSize returns the bytes in a dense row, a ragged item or a text byte.
func (t Type) itemSize() int {
	if !t.Kind.isNumeric() {
		return 1
	}
	return t.DType.Size() * product(t.Shape)
}

func (t Type) validate() error {
	switch t.Kind {
	case Dense, Ragged:
		if t.DType.Size() == 0 {
			return fmt.Errorf("unknown element type %q", t.DType)
		}
		_, err := checkedSize(t.DType.Size(), t.Shape)
		return err
	case String, Bytes, JSON:
		if t.DType != "" || len(t.Shape) > 0 {
			return fmt.Errorf("a %s column has no element type or shape", t.Kind)
		}
		return nil
	}
	return fmt.Errorf("unknown column kind %q", t.Kind)
}

func product(shape []int) int {
	n := 1
	for _, dim := range shape {
		n *= dim
	}
	return n
}

// maxTensorBytes is far above any real tensor and far below overflow.
const maxTensorBytes = 1 << 48

// checkedSize multiplies out a shape from an untrusted source. A dimension of
// zero does not excuse the others, since slices of the shape are multiplied too.
func checkedSize(unit int, shape []int) (int, error) {
	bound := max(unit, 1)
	for _, dim := range shape {
		if dim < 0 || dim > maxTensorBytes/bound {
			return 0, fmt.Errorf("shape %v is negative or over the limit of 2^48 bytes", shape)
		}
		bound *= max(dim, 1)
	}
	return unit * product(shape), nil
}
