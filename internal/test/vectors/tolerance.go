package vectors

import (
	"math"
	"slices"
	"testing"
)

// Tolerance allows a difference of Abs + Rel·|want|.
type Tolerance struct{ Abs, Rel float64 }

// The tolerances that the topics call for.
var (
	Default      = Tolerance{Abs: 1e-5, Rel: 1e-5}
	AverageMeter = Tolerance{Abs: 1e-12, Rel: 1e-12}
	Norms        = Tolerance{Rel: 1e-5}
)

// Close reports whether got is within tolerance. NaN and the infinities match
// only themselves.
func (tol Tolerance) Close(got, want float64) bool {
	switch {
	case math.IsNaN(want):
		return math.IsNaN(got)
	case math.IsInf(want, 0):
		return got == want
	}
	return math.Abs(got-want) <= tol.Abs+tol.Rel*math.Abs(want)
}

// Check fails the test unless got is within tolerance.
func (tol Tolerance) Check(t testing.TB, what string, got float64, want Float) {
	t.Helper()
	if !tol.Close(got, float64(want)) {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

// CheckRows fails the test unless got has the shape of the 2-D tensor want,
// and every element is within tolerance.
func (tol Tolerance) CheckRows(t testing.TB, what string, got [][]float32, want Tensor) {
	t.Helper()
	width := want.Shape[1]
	if len(got) != want.Shape[0] || slices.ContainsFunc(got, func(row []float32) bool { return len(row) != width }) {
		t.Fatalf("%s = %v, want shape %v", what, got, want.Shape)
	}
	for i, row := range got {
		for j, value := range row {
			if expected := want.At(i*width + j); !tol.Close(float64(value), expected) {
				t.Errorf("%s[%d][%d] = %v, want %v", what, i, j, value, expected)
			}
		}
	}
}
