package actor

import (
	"math"
	"testing"

	"github.com/callboard/callboard/batching"
)

func TestOnlyFiniteWeightsAndMasksPass(t *testing.T) {
	nan, inf := math.NaN(), math.Inf(1)
	for _, c := range []struct {
		values []float64
		pass   bool
	}{
		{nil, true}, {[]float64{0, -1.5, 60000}, true}, {[]float64{0, -inf, 0}, true},
		{[]float64{1, nan}, false}, {[]float64{0, inf}, false}, {[]float64{-inf}, false}, {[]float64{0, 1, -inf}, false},
	} {
		for _, dtype := range []batching.DType{batching.F64, batching.F32, batching.F16, batching.BF16} {
			column, err := batching.FromScalars(c.values).Convert(dtype)
			if err != nil {
				t.Fatal(err)
			}
			if err := checkFinite(Weight{Name: "w", DType: dtype, Data: column.Data()}); (err == nil) != c.pass {
				t.Errorf("%v as %s gave %v", c.values, dtype, err)
			}
		}
	}
}
