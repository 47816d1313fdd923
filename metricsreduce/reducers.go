package metricsreduce

import "math"

type reducer string

const (
	reduceMean      reducer = "mean"
	reduceSum       reducer = "sum"
	reduceMin       reducer = "min"
	reduceMax       reducer = "max"
	reduceLast      reducer = "last"
	reduceStd       reducer = "std"
	reduceQuantiles reducer = "quantiles"
	reduceNorm      reducer = "norm"
)

// An accumulator reduces observations to a state, laid out as in the package doc.
type accumulator interface {
	add(value, weight float64)
	state() []float64
	accepts(state []float64) bool
	merge(state []float64)
	report(name string, values map[string]float64)
}

var accumulators = map[reducer]func() accumulator{
	reduceMean:      func() accumulator { return new(weightedMean) },
	reduceSum:       folding(0, func(a, b float64) float64 { return a + b }),
	reduceMin:       folding(math.Inf(1), func(a, b float64) float64 { return min(a, b) }),
	reduceMax:       folding(math.Inf(-1), func(a, b float64) float64 { return max(a, b) }),
	reduceLast:      folding(0, func(_, b float64) float64 { return b }),
	reduceNorm:      folding(0, hypot),
	reduceStd:       func() accumulator { return new(deviation) },
	reduceQuantiles: newDistribution,
}

// fold is a reducer whose state is its result.
type fold struct {
	value   float64
	combine func(a, b float64) float64
}

func folding(start float64, combine func(a, b float64) float64) func() accumulator {
	return func() accumulator { return &fold{start, combine} }
}

func (f *fold) add(value, _ float64)                          { f.value = f.combine(f.value, value) }
func (f *fold) state() []float64                              { return []float64{f.value} }
func (f *fold) accepts(state []float64) bool                  { return len(state) == 1 }
func (f *fold) merge(state []float64)                         { f.add(state[0], 1) }
func (f *fold) report(name string, values map[string]float64) { values[name] = f.value }

type weightedMean struct{ sum, weight float64 }

func (m *weightedMean) add(value, weight float64)    { m.merge([]float64{value * weight, weight}) }
func (m *weightedMean) state() []float64             { return []float64{m.sum, m.weight} }
func (m *weightedMean) accepts(state []float64) bool { return len(state) == 2 && state[1] >= 0 }

func (m *weightedMean) merge(state []float64) {
	if sum, weight := state[0], state[1]; weight > 0 {
		m.sum += sum
		m.weight += weight
	}
}

func (m *weightedMean) report(name string, values map[string]float64) {
	if m.weight > 0 {
		values[name] = m.sum / m.weight
	}
}

// deviation keeps squares about the mean (Chan et al.), since squares about
// zero cancel when the mean dwarfs the spread.
type deviation struct{ count, mean, squares float64 }

// add gives an infinity a spread of 0·∞, so that std is NaN in any order.
func (d *deviation) add(value, _ float64) { d.merge([]float64{1, value, 0 * value}) }

func (d *deviation) state() []float64 { return []float64{d.count, d.mean, d.squares} }

func (d *deviation) accepts(state []float64) bool {
	return len(state) == 3 && state[0] > 0 && (state[2] >= 0 || math.IsNaN(state[2]))
}

func (d *deviation) merge(state []float64) {
	count, mean, squares := state[0], state[1], state[2]
	delta, share := mean-d.mean, count/(d.count+count)
	d.squares += squares + d.count*share*delta*delta
	d.mean += share * delta
	d.count += count
}

func (d *deviation) report(name string, values map[string]float64) {
	values[name] = math.Sqrt(d.squares / d.count)
}
