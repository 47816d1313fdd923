package metricsreduce

import (
	"math"
	"testing"
)

func TestL2NeitherOverflowsNorUnderflows(t *testing.T) {
	for _, scale := range []float64{1e-200, 1, 1e200} {
		if got := L2Norm([]float64{3 * scale, 0}, nil, []float64{-4 * scale}); math.Abs(got/scale-5) > 1e-14 {
			t.Errorf("L2 = %v, want %v", got, 5*scale)
		}
	}
}

func TestMeanRowNormsMergeByTheirWeight(t *testing.T) {
	var s Set
	for _, keep := range [][]bool{{true, false}, {false, false}, nil} {
		mean, kept, err := MeanRowNorm([][]float32{{3, 4}, {2}}, keep)
		if err != nil {
			t.Fatal(err)
		}
		s.Mean("norm", mean, float64(kept))
	}
	if got := s.Values()["norm"]; got != 4 {
		t.Errorf("mean of the norms 5, 5 and 2 = %v", got)
	}
}
