package metricsreduce

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"
)

const (
	maxNames     = 10_000
	maxNameBytes = 256
)

var errTooManyNames = fmt.Errorf("more than the limit of %d metric names; keep ids and step numbers out of names", maxNames)

// Set holds named metrics. Its zero value is empty and ready, and it is safe
// for concurrent use.
//
// A set takes up to 10,000 names, each 1 to 256 bytes of UTF-8 without control
// characters, and each tied to one reducer. An observation that breaks a rule
// is dropped, and [Set.Err] says why.
type Set struct {
	mu      sync.Mutex
	metrics map[string]*metric
	err     error
}

type metric struct {
	reducer reducer
	accumulator
	origin string // the path that Record flattened into this name, if any
}

// Mean adds value to a weighted mean. The weight is usually the number of rows
// or tokens behind the value; at 0 the value is ignored, even if it is NaN.
func (s *Set) Mean(name string, value, weight float64) { s.observe(name, reduceMean, value, weight) }

// Sum adds value to a total.
func (s *Set) Sum(name string, value float64) { s.observe(name, reduceSum, value, 1) }

// Min keeps the smallest value.
func (s *Set) Min(name string, value float64) { s.observe(name, reduceMin, value, 1) }

// Max keeps the largest value.
func (s *Set) Max(name string, value float64) { s.observe(name, reduceMax, value, 1) }

// Last keeps the latest value; in a merge, that of the set merged last.
func (s *Set) Last(name string, value float64) { s.observe(name, reduceLast, value, 1) }

// Std adds value to a population standard deviation, which divides by n.
func (s *Set) Std(name string, value float64) { s.observe(name, reduceStd, value, 1) }

// Quantiles adds value to a distribution that is reported as name/p50,
// name/p90 and name/p99: the nearest-rank quantiles, within 1%.
func (s *Set) Quantiles(name string, value float64) { s.observe(name, reduceQuantiles, value, 1) }

// Norm adds the L2 norm of one part of a whole, so 3 and 4 give 5. Each part
// must be recorded once: of ranks that hold the same tensor, by one only.
func (s *Set) Norm(name string, value float64) { s.observe(name, reduceNorm, value, 1) }

// Err returns the first misuse of the set, or of a set merged into it.
func (s *Set) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// Len returns the number of names recorded.
func (s *Set) Len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.metrics)
}

// Values returns the reduced metrics, without the means that have no weight.
func (s *Set) Values() map[string]float64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	values := make(map[string]float64, len(s.metrics))
	for name, m := range s.metrics {
		m.report(name, values)
	}
	return values
}

// Merge adds other's metrics under prefix+name and leaves other unchanged; nil
// counts as empty. It merges all that it can, and returns other's [Set.Err] or
// else the first metric's that does not fit, which s then keeps as a misuse.
func (s *Set) Merge(prefix string, other *Set) error {
	states, err := other.snapshot()
	return s.mergeStates(prefix, states, err)
}

// Reduce merges parts in order into a new set, and leaves them unchanged; a nil
// part counts as empty. Partial lists, sorted, the names that some parts lack.
// Beside an error, merged still holds all that could be merged.
func Reduce(parts []*Set) (merged *Set, partial []string, err error) {
	merged = new(Set)
	reporters := make(map[string]int)
	for i, part := range parts {
		states, misuse := part.snapshot()
		for _, state := range states {
			reporters[state.name]++
		}
		if failure := merged.mergeStates("", states, misuse); failure != nil && err == nil {
			err = fmt.Errorf("part %d: %w", i, failure)
		}
	}
	for name, count := range reporters {
		if count < len(parts) {
			partial = append(partial, name)
		}
	}
	slices.Sort(partial)
	return merged, partial, err
}

type namedState struct {
	name    string
	reducer reducer
	state   []float64
}

// snapshot copies the metrics in name order, so that a merge never holds two locks.
func (s *Set) snapshot() ([]namedState, error) {
	if s == nil {
		return nil, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	states := make([]namedState, 0, len(s.metrics))
	for name, m := range s.metrics {
		states = append(states, namedState{name, m.reducer, m.state()})
	}
	slices.SortFunc(states, func(a, b namedState) int { return strings.Compare(a.name, b.name) })
	return states, s.err
}

func (s *Set) mergeStates(prefix string, states []namedState, first error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, other := range states {
		m, err := s.declare(prefix+other.name, other.reducer)
		if err != nil {
			first = cmp.Or(first, err)
			continue
		}
		m.merge(other.state)
	}
	return s.fail(first)
}

func (s *Set) observe(name string, r reducer, value, weight float64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := checkWeight(weight); err != nil {
		s.err = cmp.Or(s.err, fmt.Errorf("metric %.64q: %w", name, err))
		return
	}
	m, err := s.declare(name, r)
	if s.fail(err) == nil {
		m.add(value, weight)
	}
}

// fail keeps err if it is the first misuse, and returns it.
func (s *Set) fail(err error) error {
	s.err = cmp.Or(s.err, err)
	return err
}

// declare returns the named metric, creating it if need be.
func (s *Set) declare(name string, r reducer) (*metric, error) {
	if m, ok := s.metrics[name]; ok {
		if m.reducer != r {
			return nil, fmt.Errorf("metric %q is recorded both as %s and as %s; give each its own name", name, m.reducer, r)
		}
		return m, nil
	}
	if err := cmp.Or(checkName(name), s.checkQuantileNames(name, r)); err != nil {
		return nil, err
	}
	if len(s.metrics) == maxNames {
		return nil, fmt.Errorf("metric %q: %w", name, errTooManyNames)
	}
	if s.metrics == nil {
		s.metrics = make(map[string]*metric)
	}
	m := &metric{reducer: r, accumulator: accumulators[r]()}
	s.metrics[name] = m
	return m, nil
}

// checkQuantileNames refuses a name that would be reported twice.
func (s *Set) checkQuantileNames(name string, r reducer) error {
	clash := func(base, suffix string) error {
		return fmt.Errorf("metric %q collides with the quantiles of %q; rename one", base+suffix, base)
	}
	for _, q := range reportedQuantiles {
		if r == reduceQuantiles {
			if m := s.metrics[name+q.suffix]; m != nil && m.reducer != reduceQuantiles {
				return clash(name, q.suffix)
			}
		} else if base, ok := strings.CutSuffix(name, q.suffix); ok {
			if m := s.metrics[base]; m != nil && m.reducer == reduceQuantiles {
				return clash(base, q.suffix)
			}
		}
	}
	return nil
}

func checkName(name string) error {
	switch {
	case name == "" || len(name) > maxNameBytes:
		return fmt.Errorf("metric name %.64q has %d bytes; the limits are 1 and %d", name, len(name), maxNameBytes)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return fmt.Errorf("metric name %q must be UTF-8 without control characters", name)
	}
	return nil
}

func checkWeight(weight float64) error {
	if weight < 0 || math.IsNaN(weight) || math.IsInf(weight, 0) {
		return fmt.Errorf("weight %v must be finite and not negative", weight)
	}
	return nil
}
