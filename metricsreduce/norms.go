package metricsreduce

import (
	"fmt"
	"math"
)

// L2Norm returns √Σx² over all elements of all tensors. It overflows only if the
// result itself does not fit a float64. Pass it to [Set.Norm] to combine shards.
func L2Norm[F ~float32 | ~float64](tensors ...[]F) float64 {
	var squares float64
	for _, tensor := range tensors {
		for _, x := range tensor {
			squares += float64(x) * float64(x)
		}
	}
	const underflows = 1e-280
	if squares > underflows && !math.IsInf(squares, 1) {
		return math.Sqrt(squares)
	}
	var norm float64
	for _, tensor := range tensors {
		for _, x := range tensor {
			if x != 0 {
				norm = hypot(norm, float64(x))
			}
		}
	}
	return norm
}

// MeanRowNorm returns the mean L2 norm of the rows that keep marks, and their
// number, which is the weight for [Set.Mean]. A nil keep marks all rows. The
// mean of no rows is 0.
func MeanRowNorm[F ~float32 | ~float64](rows [][]F, keep []bool) (mean float64, kept int, err error) {
	if keep != nil && len(keep) != len(rows) {
		return 0, 0, fmt.Errorf("the mask has %d entries for %d rows", len(keep), len(rows))
	}
	for i, row := range rows {
		if keep == nil || keep[i] {
			mean += L2Norm(row)
			kept++
		}
	}
	return mean / float64(max(kept, 1)), kept, nil
}

// hypot is math.Hypot, except that an infinity does not hide a NaN.
func hypot(a, b float64) float64 {
	if math.IsNaN(a) || math.IsNaN(b) {
		return math.NaN()
	}
	return math.Hypot(a, b)
}
