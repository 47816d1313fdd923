package actors

import "slices"

// The actors and the raw limits do their arithmetic with these same loops.

// Ones returns words that take this many bytes, and are all 1.
func Ones(bytes int) []uint64 { return slices.Repeat([]uint64{1}, bytes/8) }

// Sum adds values up, four at a time so that memory sets the pace.
func Sum[T uint64 | float32](values []T) T {
	var a, b, c, d T
	for ; len(values) >= 4; values = values[4:] {
		a, b, c, d = a+values[0], b+values[1], c+values[2], d+values[3]
	}
	for _, value := range values {
		a += value
	}
	return a + b + c + d
}

// Fill sets every element to value.
func Fill(to []float32, value float32) {
	to[0] = value
	for done := 1; done < len(to); done *= 2 {
		copy(to[done:], to[:done])
	}
}

// AddOne writes each element of from, plus 1, to to.
func AddOne(to, from []float32) {
	for ; len(from) >= 4 && len(to) >= 4; to, from = to[4:], from[4:] {
		to[0], to[1], to[2], to[3] = from[0]+1, from[1]+1, from[2]+1, from[3]+1
	}
	for i, value := range from {
		to[i] = value + 1
	}
}
