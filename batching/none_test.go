package batching_test

import (
	"math"
	"testing"

	"github.com/callboard/callboard/batching"
)

func TestNoneStaysApartFromNaNInEveryFloatType(t *testing.T) {
	infinity := math.Inf(1)
	for _, dtype := range []batching.DType{batching.F64, batching.F32, batching.F16, batching.BF16} {
		column, _ := batching.FromScalars([]float64{batching.None(), math.NaN(), infinity * 0, 0}).Convert(dtype)
		values, err := batching.AsScalars[float32](column)
		if err != nil {
			t.Fatal(err)
		}
		for row, value := range values {
			if batching.IsNone(value) != (row == 0) {
				t.Errorf("as %s, row %d has the bits %x", dtype, row, math.Float32bits(value))
			}
		}
	}
}
