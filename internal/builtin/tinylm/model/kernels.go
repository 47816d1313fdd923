package model

import "gonum.org/v1/gonum/blas/gonum"

// axpy adds scale·x to y. It works element by element, so alignment cannot
// change its result.
func axpy(scale float32, x, y []float32) { gonum.Implementation{}.Saxpy(len(x), scale, x, 1, y, 1) }

// dot sums in a fixed order. gonum's Sdot, and the gemv and gemm built on it,
// first peel elements up to a 16-byte border, so their rounding follows addresses.
func dot(x, y []float32) float32 {
	var a, b, c, d float32
	for ; len(x) >= 4 && len(y) >= 4; x, y = x[4:], y[4:] {
		a += x[0] * y[0]
		b += x[1] * y[1]
		c += x[2] * y[2]
		d += x[3] * y[3]
	}
	for i := range x {
		a += x[i] * y[i]
	}
	return (a + b) + (c + d)
}
