package dashboard

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/callboard/callboard/internal/run/runfolder"
	"github.com/callboard/callboard/internal/run/series"
)

func TestDownsamplingKeepsSpikesAndTheEnd(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		random, gap := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0)), rapid.Int32Range(1, 500).Draw(t, "gap")
		points, step := make([]series.Point, rapid.IntRange(1, 5000).Draw(t, "points")), int32(0)
		var values []float32
		for i := range points {
			step += 1 + random.Int32N(gap)
			points[i] = series.Point{Step: step, Value: float32(random.NormFloat64())}
			values = append(values, points[i].Value)
		}
		c := curveBetween(points, 0, math.MaxInt32)
		switch {
		case len(c.Steps) > maxPoints || !slices.IsSorted(c.Steps) || c.Steps[len(c.Steps)-1] != step:
			t.Fatalf("steps up to %d became %v", step, c.Steps)
		case len(points) <= maxPoints:
			if !slices.Equal(c.Mean, values) {
				t.Fatal("a short series was changed")
			}
		case slices.Min(c.Min) != slices.Min(values) || slices.Max(c.Max) != slices.Max(values):
			t.Fatal("an extreme is lost")
		}
		for i := range c.Min {
			if c.Mean[i] < c.Min[i] || c.Mean[i] > c.Max[i] {
				t.Fatalf("bucket %d has its mean outside its range", i)
			}
		}
	})
}

func TestABaselineBeginsItsEvaluationAndARangeHasItsNeighbours(t *testing.T) {
	s := newSite(t)
	s.append(runfolder.MetricsName, `{"step":1,"baseline/x":1,"eval/x":2}`+"\n"+`{"step":20,"eval/x":3}`+"\n"+`{"step":40,"eval/x":4}`+"\n")
	equal(t, get[overview](s, "run", "").Keys, []string{"eval/x"})
	equal(t, get[map[string]curve](s, "series", "key=eval/x")["eval/x"], curve{Steps: []int32{0, 1, 20, 40}, Mean: []float32{1, 2, 3, 4}, Last: "4"})
	equal(t, get[map[string]curve](s, "series", "key=eval/x&from=5&to=10")["eval/x"], curve{Steps: []int32{1, 20}, Mean: []float32{2, 3}})
}

func FuzzLines(f *testing.F) {
	f.Add(`{"step":2,"x":"+Inf","seconds":1e300,"stages":{"a":1,"b":{"share":"NaN"}},"models":[]}` + "\n" + `{"step":1,"x":1e999,"\u00e9":1}`)
	f.Fuzz(func(t *testing.T, text string) {
		s := newSite(t)
		for _, name := range []string{runfolder.MetricsName, runfolder.TimingsName, runfolder.EventsName, runfolder.SamplesName} {
			s.append(name, text+"\n")
		}
		for _, route := range []string{"run", "series", "events", "samples", "samples/search", "samples/follow"} {
			get[struct{}](s, route, "key=x&key=@step+seconds&sort=x&group=x")
		}
	})
}

// BenchmarkThreeDays reads a run of 100,000 steps with 30 metrics and 8 stages.
func BenchmarkThreeDays(b *testing.B) {
	s := newSite(b)
	var metrics, timings strings.Builder
	for step := 1; step <= 100_000; step++ {
		fmt.Fprintf(&metrics, `{"step":%d`, step)
		for key := range 30 {
			fmt.Fprintf(&metrics, `,"model/metric_%d":%v`, key, rand.Float64())
		}
		metrics.WriteString("}\n")
		fmt.Fprintf(&timings, `{"step":%d,"seconds":2.6,"rows":512,"models":{"a":{"idle":0.5}},"stages":{"data":{}`, step)
		for stage := range 7 {
			fmt.Fprintf(&timings, `,"model.stage_%d":{"seconds":%.6f,"share":0.125}`, stage, rand.Float64())
		}
		timings.WriteString("}}\n")
	}
	s.append(runfolder.MetricsName, metrics.String())
	s.append(runfolder.TimingsName, timings.String())
	refresh := func() {
		s.ask("/api/run?run=r")
		s.ask("/api/series?run=r&key=model/metric_0&key=model/metric_1&key=model/metric_2&key=model/metric_3")
	}
	b.Run("open", func(b *testing.B) {
		for b.Loop() {
			s.forget()
			refresh()
		}
	})
	b.Run("refresh", func(b *testing.B) {
		refresh()
		for b.Loop() {
			refresh()
		}
	})
}
