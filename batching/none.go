package batching

import "math"

// noneBits is a NaN that no arithmetic on numbers makes. Its mark is in the 7 bits that every float type keeps.
const noneBits = 0x7FFAA << 44

// None returns what a column of floats holds for a row that has no value, such as
// one to which a reward does not apply. It is a NaN, so a reader that does not
// ask [IsNone] cannot take it for a number.
func None() float64 { return math.Float64frombits(noneBits) }

// IsNone tells [None] from numbers and from other NaNs.
func IsNone[T float32 | float64](value T) bool {
	return math.Float64bits(float64(value))<<1 == noneBits<<1
}
