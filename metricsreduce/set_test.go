package metricsreduce

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"
)

var nan, inf = math.NaN(), math.Inf(1)

type failer interface{ Fatalf(string, ...any) }

// sent returns what another process would read.
func sent[T any](t failer, original *T) *T {
	data, err := json.Marshal(original)
	if err != nil {
		t.Fatalf("marshal: %v", err)
	}
	received := new(T)
	if err := json.Unmarshal(data, received); err != nil {
		t.Fatalf("unmarshal %s: %v", data, err)
	}
	return received
}

func observeAll(s *Set, value, weight float64) {
	s.Mean("mean", value, weight)
	s.Sum("sum", value)
	s.Min("min", value)
	s.Max("max", value)
	s.Last("last", value)
	s.Std("std", value)
	s.Norm("norm", value)
	s.Quantiles("q", value)
}

func TestReducers(t *testing.T) {
	for _, c := range []struct {
		name   string
		values []float64
		want   map[string]float64
	}{
		{"plain", []float64{2, 4, 4, 9, 4, 5, 5, 7},
			map[string]float64{"mean": 5, "sum": 40, "min": 2, "max": 9, "last": 7, "std": 2, "norm": math.Sqrt(232)}},
		{"constant", []float64{-0.3, -0.3},
			map[string]float64{"std": 0, "max": -0.3, "q/p50": -0.3, "q/p99": -0.3}},
		{"large mean", []float64{1e12 + 1, 1e12 + 3}, map[string]float64{"std": 1}},
		{"huge", []float64{3e200, 4e200}, map[string]float64{"norm": 5e200}},
		{"infinite", []float64{-inf, -inf, 1, inf},
			map[string]float64{"mean": nan, "min": -inf, "std": nan, "norm": inf, "q/p50": -inf, "q/p90": inf}},
		{"NaN", []float64{inf, nan, 1},
			map[string]float64{"mean": nan, "sum": nan, "min": nan, "max": nan, "std": nan, "norm": nan, "q/p50": nan}},
		{"only NaN", []float64{nan}, map[string]float64{"last": nan, "std": nan, "q/p99": nan}},
	} {
		t.Run(c.name, func(t *testing.T) {
			var s Set
			for _, value := range c.values {
				observeAll(&s, value, 1)
			}
			got := sent(t, &s).Values()
			maps.DeleteFunc(got, func(name string, _ float64) bool { _, wanted := c.want[name]; return !wanted })
			if diff := cmp.Diff(c.want, got, cmpopts.EquateNaNs(), cmpopts.EquateApprox(1e-14, 0)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestMergedValuesDoNotDependOnTheSplit(t *testing.T) {
	value := rapid.OneOf(rapid.Float64Range(-1e3, 1e3), rapid.SampledFrom([]float64{0, 1, -1}))
	rapid.Check(t, func(t *rapid.T) {
		values := rapid.SliceOfN(value, 0, 60).Draw(t, "values")
		if len(values) > 0 && rapid.IntRange(0, 3).Draw(t, "spoil") == 3 {
			values[rapid.IntRange(0, len(values)-1).Draw(t, "at")] = rapid.SampledFrom([]float64{nan, inf, -inf}).Draw(t, "with")
		}
		var whole Set
		parts := []*Set{new(Set)}
		for _, value := range values {
			for range rapid.SampledFrom([]int{0, 0, 1, 2}).Draw(t, "cuts") {
				parts = append(parts, new(Set))
			}
			weight := float64(rapid.IntRange(0, 100).Draw(t, "weight"))
			observeAll(&whole, value, weight)
			observeAll(parts[len(parts)-1], value, weight)
		}
		// Replicas merge on their node, and nodes on the head.
		var nodes []*Set
		for replicas := range slices.Chunk(parts, rapid.IntRange(1, 4).Draw(t, "replicas per node")) {
			node, _, err := Reduce(replicas)
			if err != nil {
				t.Fatal(err)
			}
			nodes = append(nodes, sent(t, node))
		}
		for range 2 { // a retry finds the parts unchanged
			merged, _, err := Reduce(nodes)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(whole.Values(), merged.Values(), cmpopts.EquateNaNs(), cmpopts.EquateApprox(1e-9, 1e-9)); diff != "" {
				t.Fatal(diff)
			}
		}
	})
}

func TestQuantilesAreWithinOnePercentOfTheNearestRank(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		values := rapid.SliceOfN(rapid.Float64Range(-1e9, 1e9), 1, 300).Draw(t, "values")
		var s Set
		for _, value := range values {
			s.Quantiles("q", value)
		}
		slices.Sort(values)
		want := map[string]float64{}
		for _, percent := range []int{50, 90, 99} {
			want[fmt.Sprint("q/p", percent)] = values[(len(values)*percent+99)/100-1]
		}
		for name, got := range sent(t, &s).Values() {
			if math.Abs(got-want[name]) > 0.010001*math.Abs(want[name])+1e-300 {
				t.Fatalf("%s = %v, want %v", name, got, want[name])
			}
		}
	})
}

func TestFillerReachesNoMean(t *testing.T) {
	var filler, full Set
	filler.Mean("loss", nan, 0)
	if got := filler.Values(); len(got) != 0 {
		t.Errorf("an empty mean is reported: %v", got)
	}
	full.Mean("loss", 2, 3)
	merged, partial, err := Reduce([]*Set{sent(t, &filler), &full})
	if got := merged.Values()["loss"]; got != 2 || partial != nil || err != nil {
		t.Errorf("got %v, partial %v, error %v; want 2 and neither", got, partial, err)
	}
}

func TestReduceNamesPartialMetricsAndConflicts(t *testing.T) {
	var a, b Set
	a.Sum("z", 1)
	a.Sum("both", 1)
	a.Max("clash", 1)
	b.Sum("both", 2)
	b.Min("clash", 0)
	b.Sum("y", 1)
	merged, partial, err := Reduce([]*Set{&a, &b})
	if err == nil || !strings.Contains(err.Error(), `part 1: metric "clash" is recorded both as max and as min`) {
		t.Errorf("error = %v", err)
	}
	if diff := cmp.Diff([]string{"y", "z"}, partial); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff(map[string]float64{"both": 3, "clash": 1, "y": 1, "z": 1}, merged.Values()); diff != "" {
		t.Error(diff)
	}
	if _, partial, _ := Reduce([]*Set{nil, &b}); len(partial) != b.Len() {
		t.Errorf("beside a nil part, partial = %v", partial)
	}
}

func TestMisuseIsKeptThroughJSONAndMerge(t *testing.T) {
	cycle := map[string]any{}
	cycle["again"] = cycle
	for want, misuse := range map[string]func(*Set){
		"both as sum and as mean":        func(s *Set) { s.Sum("a", 1); s.Mean("a", 1, 1); s.Sum("", 1) },
		"has 0 bytes":                    func(s *Set) { s.Sum("", 1) },
		"has 257 bytes":                  func(s *Set) { s.Sum(strings.Repeat("x", 257), 1) },
		"without control":                func(s *Set) { s.Sum("a\nb", 1) },
		"must be UTF-8":                  func(s *Set) { s.Sum("\xff", 1) },
		"weight -1":                      func(s *Set) { s.Mean("a", 1, -1) },
		"weight NaN":                     func(s *Set) { s.Mean("a", 1, nan) },
		`"a/p50" collides`:               func(s *Set) { s.Quantiles("a", 1); s.Sum("a/p50", 1) },
		`"a/p99" collides`:               func(s *Set) { s.Sum("a/p99", 1); s.Quantiles("a", 1) },
		`a["b"][0] and a["b_0"] both`:    func(s *Set) { _ = s.Record("a", map[string]any{"b": []int{1}, "b_0": 2}) },
		"a[1] is a string":               func(s *Set) { _ = s.Record("a", []any{1, "2"}) },
		"limit of 32 levels":             func(s *Set) { _ = s.Record("a", cycle) },
		"a[10000]: more than the limit":  func(s *Set) { _ = s.Record("a", make([]int, maxNames+1)) },
		`"b": more than the limit of 10`: func(s *Set) { _ = s.Record("a", make([]int, maxNames)); s.Sum("b", 1) },
	} {
		var s, merged Set
		misuse(&s)
		returned := merged.Merge("stage/", sent(t, &s))
		for _, err := range []error{s.Err(), returned, merged.Err()} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("error = %v, want one with %q", err, want)
			}
		}
	}
}

func TestRecordTakesGoValues(t *testing.T) {
	half := float32(0.5)
	var s Set
	err := s.Record("a", map[string]any{
		"array": [2]uint8{3, 4}, "flag": true, "pointer": &half, "nil": (*int)(nil), "number": json.Number("1e3"),
	})
	want := map[string]float64{"a_array_0": 3, "a_array_1": 4, "a_flag": 1, "a_pointer": 0.5, "a_number": 1000}
	if diff := cmp.Diff(want, s.Values()); diff != "" || err != nil {
		t.Error(diff, err)
	}
}

func TestConcurrentUse(t *testing.T) {
	var a, b, empty Set
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for range 100 {
				a.Sum("n", 1)
				a.Values()
				// Merging in both directions at once must not deadlock.
				for _, err := range []error{b.Merge("", &empty), empty.Merge("", &b), a.Merge("", &b)} {
					if err != nil {
						t.Error(err)
					}
				}
			}
		})
	}
	wg.Wait()
	if err := b.Merge("reward/", &a); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(map[string]float64{"reward/n": 400}, b.Values()); diff != "" {
		t.Error(diff)
	}
}
