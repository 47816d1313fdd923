package metricsreduce

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/callboard/callboard/internal/test/vectors"
)

// plain replaces one-element tensors by numbers, as a Python SDK's item() would.
// Record refuses the tensors that are left.
func plain(v any) any {
	switch v := v.(type) {
	case vectors.Tensor:
		if v.Len() == 1 {
			return v.At(0)
		}
	case []any:
		list := make([]any, len(v))
		for i, item := range v {
			list[i] = plain(item)
		}
		return list
	case map[string]any:
		object := make(map[string]any, len(v))
		for key, item := range v {
			object[key] = plain(item)
		}
		return object
	}
	return v
}

func recordAll(set *Set, metrics map[string]vectors.Value) {
	for name, value := range metrics {
		_ = set.Record(name, plain(value.V)) // the callers check Err
	}
}

func checkValues(t *testing.T, got map[string]float64, want map[string]vectors.Float) {
	t.Helper()
	if !slices.Equal(slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(want))) {
		t.Fatalf("got %v, want %v", got, want)
	}
	for name, value := range want {
		vectors.Default.Check(t, name, got[name], value)
	}
}

// flatten is the obvious version of Record, for the cases in which we depart
// from the reference. It notes every path that leads to a name.
type flattened struct {
	values map[string][]float64
	paths  map[string]map[string]bool
}

func flattenAll(updates []map[string]vectors.Value) flattened {
	f := flattened{map[string][]float64{}, map[string]map[string]bool{}}
	for _, update := range updates {
		for name, value := range update {
			f.walk(name, name, plain(value.V))
		}
	}
	return f
}

func (f flattened) walk(name, path string, v any) {
	switch v := v.(type) {
	case []any:
		for i, item := range v {
			f.walk(fmt.Sprint(name, "_", i), fmt.Sprint(path, "\n", i), item)
		}
	case map[string]any:
		for key, item := range v {
			f.walk(name+"_"+key, path+"\n"+key, item)
		}
	case int64:
		f.walk(name, path, float64(v))
	case float64:
		f.values[name] = append(f.values[name], v)
		if f.paths[name] == nil {
			f.paths[name] = map[string]bool{}
		}
		f.paths[name][path] = true
	}
}

func (f flattened) collides() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(f.paths)), func(paths map[string]bool) bool { return len(paths) > 1 })
}

func means[F ~float64](lists map[string][]F) map[string]vectors.Float {
	result := map[string]vectors.Float{}
	for name, list := range lists {
		for _, value := range list {
			result[name] += vectors.Float(value) / vectors.Float(len(list))
		}
	}
	return result
}

func TestVectorsMetricsMean(t *testing.T) {
	type input struct{ Replicas []map[string]vectors.Value }
	type output struct{ Means map[string]vectors.Float }
	vectors.Run(t, "metrics_mean", func(t *testing.T, c vectors.Case[input, output]) {
		var parts []*Set
		hasList := false
		for _, replica := range c.Input.Replicas {
			part := new(Set)
			recordAll(part, replica)
			parts = append(parts, sent(t, part))
			for _, value := range replica {
				_, isList := value.V.([]any)
				hasList = hasList || isList
			}
		}
		if hasList { // we keep a mean for each position, whatever the lengths
			c.Fails, c.Expected.Means = false, means(flattenAll(c.Input.Replicas).values)
		}
		if merged, _, err := Reduce(parts); !c.Failed(t, err) {
			checkValues(t, merged.Values(), c.Expected.Means)
		}
	})
}

func TestVectorsMetricFlatten(t *testing.T) {
	type input struct{ Updates []map[string]vectors.Value }
	type output struct {
		Meters map[string]struct{ List []vectors.Float }
	}
	vectors.Run(t, "metric_flatten", func(t *testing.T, c vectors.Case[input, output]) {
		lists := map[string][]vectors.Float{}
		for name, meter := range c.Expected.Meters {
			lists[name] = meter.List
		}
		want := means(lists)
		if c.Quirk != "" { // we flatten at any depth, and refuse collisions
			f := flattenAll(c.Input.Updates)
			c.Fails, want = f.collides(), means(f.values)
		}
		var set Set
		for _, update := range c.Input.Updates {
			recordAll(&set, update)
		}
		if !c.Failed(t, set.Err()) {
			checkValues(t, set.Values(), want)
		}
	})
}

func TestVectorsAverageMeter(t *testing.T) {
	type input struct {
		Updates []struct {
			Val, N, Decay vectors.Float
			Reset         bool
		}
	}
	type output struct {
		States []struct{ Val, Sum, Count, Avg vectors.Float }
	}
	vectors.Run(t, "average_meter", func(t *testing.T, c vectors.Case[input, output]) {
		meter := new(Average)
		for i, update := range c.Input.Updates {
			if update.Reset {
				*meter = Average{}
			} else {
				meter.Decay = float64(update.Decay)
				meter.Add(float64(update.Val), float64(update.N))
			}
			meter = sent(t, meter)
			if c.Fails { // the reference divides by a count of zero
				if meter.Count == 0 && meter.Mean() == 0 {
					return
				}
				continue
			}
			want := c.Expected.States[i]
			vectors.AverageMeter.Check(t, "Latest", meter.Latest, want.Val)
			vectors.AverageMeter.Check(t, "Sum", meter.Sum, want.Sum)
			vectors.AverageMeter.Check(t, "Count", meter.Count, want.Count)
			vectors.AverageMeter.Check(t, "Mean", meter.Mean(), want.Avg)
		}
		c.Failed(t, nil)
	})
}

func TestVectorsSmoothedValue(t *testing.T) {
	type input struct {
		Window  int
		Updates []struct{ Value, N vectors.Float }
	}
	type output struct {
		States []struct {
			Median, Avg, Max, Value, Count, Total vectors.Float
			GlobalAvg                             vectors.Float `json:"global_avg"`
		}
	}
	vectors.Run(t, "smoothed_value", func(t *testing.T, c vectors.Case[input, output]) {
		c.Failed(t, nil)
		window := NewWindow(c.Input.Window)
		for i, update := range c.Input.Updates {
			window.Add(float64(update.Value), float64(update.N))
			window = sent(t, window)
			want := c.Expected.States[i]
			if c.Quirk != "" && math.IsNaN(float64(want.Median)) {
				want.Max = want.Median // a NaN shows wherever it is in the window
			}
			vectors.Default.Check(t, "Median", window.Median(), want.Median)
			vectors.Default.Check(t, "Mean", window.Mean(), want.Avg)
			vectors.Default.Check(t, "Max", window.Max(), want.Max)
			vectors.Default.Check(t, "Latest", window.Global().Latest, want.Value)
			vectors.Default.Check(t, "global Mean", window.Global().Mean(), want.GlobalAvg)
			vectors.Default.Check(t, "global Count", window.Global().Count, want.Count)
			vectors.Default.Check(t, "global Sum", window.Global().Sum, want.Total)
		}
	})
}

func TestVectorsNorms(t *testing.T) {
	type input struct {
		Op      string
		Tensors []vectors.Tensor
		Tensor  vectors.Tensor
		Mask    *vectors.Tensor
	}
	type output struct{ Norm vectors.Float }
	// Where the reference overflows, rounds or scales, we want the true norm.
	trueNorm := func(values []float32) (norm float64) {
		for _, x := range values {
			norm = math.Hypot(norm, float64(x))
		}
		return norm
	}
	vectors.Run(t, "norms", func(t *testing.T, c vectors.Case[input, output]) {
		switch c.Input.Op {
		case "global_l2":
			var tensors [][]float32
			var shards Set
			for _, tensor := range c.Input.Tensors {
				tensors = append(tensors, tensor.Float32s())
				shards.Norm("norm", L2Norm(tensor.Float32s()))
			}
			if c.Quirk != "" {
				c.Expected.Norm = vectors.Float(trueNorm(slices.Concat(tensors...)))
			}
			c.Failed(t, shards.Err())
			vectors.Norms.Check(t, "L2", L2Norm(tensors...), c.Expected.Norm)
			vectors.Norms.Check(t, "merged norm", shards.Values()["norm"], c.Expected.Norm)
		case "mean_row_norm":
			rows := c.Input.Tensor.Rows()
			var keep []bool
			if c.Input.Mask != nil {
				for _, x := range c.Input.Mask.Float32s() {
					keep = append(keep, x != 0)
				}
			}
			mean, _, err := MeanRowNorm(rows, keep)
			if c.Failed(t, err) {
				return
			}
			if c.Quirk != "" {
				var want Average
				for i, row := range rows {
					if keep == nil || keep[i] {
						want.Add(trueNorm(row), 1)
					}
				}
				c.Expected.Norm = vectors.Float(want.Mean())
			}
			vectors.Norms.Check(t, "MeanRowNorm", mean, c.Expected.Norm)
		default:
			t.Fatalf("unknown op %q", c.Input.Op)
		}
	})
}
