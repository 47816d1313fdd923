package metricsreduce

import (
	"cmp"
	"math"
	"slices"

	"github.com/DataDog/sketches-go/ddsketch"
	"github.com/DataDog/sketches-go/ddsketch/mapping"
	"github.com/DataDog/sketches-go/ddsketch/store"
)

const (
	quantileAccuracy = 0.01
	// The sketch refuses infinities, so all from here outwards shares one bin.
	sketchLimit = 1e300
)

var reportedQuantiles = []struct {
	suffix  string
	percent float64
}{{"/p50", 50}, {"/p90", 90}, {"/p99", 99}}

// distribution keeps the exact extremes beside the sketch. They make the
// quantiles of a constant exact, and they remember a NaN or an infinity.
type distribution struct {
	low, high float64
	sketch    *ddsketch.DDSketch
}

func newDistribution() accumulator {
	bins, err := mapping.NewLogarithmicMapping(quantileAccuracy)
	if err != nil {
		panic(err) // only for an accuracy outside (0, 1)
	}
	sketch := ddsketch.NewDDSketchFromStoreProvider(bins, store.SparseStoreConstructor)
	return &distribution{low: math.Inf(1), high: math.Inf(-1), sketch: sketch}
}

func (d *distribution) add(value, _ float64) { d.merge([]float64{value, value, value, 1}) }

func (d *distribution) state() []float64 {
	state := []float64{d.low, d.high}
	for _, b := range d.bins() {
		state = append(state, b.value, b.count)
	}
	return state
}

func (d *distribution) accepts(state []float64) bool {
	if len(state) < 2 || len(state)%2 != 0 || state[0] > state[1] {
		return false
	}
	for i := 2; i < len(state); i += 2 {
		if count := state[i+1]; count < 1 || math.IsNaN(count) {
			return false
		}
	}
	return len(state) > 2 || math.IsNaN(state[0])
}

func (d *distribution) merge(state []float64) {
	d.low, d.high = min(d.low, state[0]), max(d.high, state[1])
	for i := 2; i < len(state); i += 2 {
		if d.sketch.AddWithCount(max(-sketchLimit, min(state[i], sketchLimit)), state[i+1]) != nil {
			d.low, d.high = math.NaN(), math.NaN() // all that is left to refuse is NaN
		}
	}
}

func (d *distribution) report(name string, values map[string]float64) {
	bins := d.bins()
	for _, q := range reportedQuantiles {
		value := nearestRank(bins, q.percent)
		if math.Abs(value) > sketchLimit*(1-2*quantileAccuracy) {
			value = math.Copysign(math.Inf(1), value)
		}
		values[name+q.suffix] = max(d.low, min(value, d.high))
	}
}

type bin struct{ value, count float64 }

func (d *distribution) bins() []bin {
	var bins []bin
	d.sketch.ForEach(func(value, count float64) bool {
		bins = append(bins, bin{value, count})
		return false
	})
	slices.SortFunc(bins, func(a, b bin) int { return cmp.Compare(a.value, b.value) })
	return bins
}

// nearestRank replaces the sketch's own look-up, which rounds the rank down
// and so would leave the slowest of eight replicas out of p99.
func nearestRank(bins []bin, percent float64) float64 {
	var total, seen float64
	for _, b := range bins {
		total += b.count
	}
	for _, b := range bins {
		if seen += b.count; seen*100 >= total*percent {
			return b.value
		}
	}
	return math.NaN()
}
