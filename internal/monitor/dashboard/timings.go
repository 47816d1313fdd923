package dashboard

import (
	"errors"
	"maps"
	"math"

	"github.com/parquet-go/jsonlite"

	"github.com/callboard/callboard/internal/run/series"
	"github.com/callboard/callboard/internal/run/timeline"
)

// recentSteps is what a live run's times are averaged over. It spans several checkpoints at usual settings.
const recentSteps = 100

// timings has series whose keys start with @, to set them apart from the metrics.
type timings struct {
	series.Table
	recent []*jsonlite.Value
	whole  timing
}

// figure returns 0 for a field that is absent.
func figure(object *jsonlite.Value, key string) float64 {
	if value, ok := series.Number(series.Field(object, key)); ok && math.Abs(value) <= math.MaxFloat32 {
		return value
	}
	return 0
}

func (t *timings) add(text []byte, _ int64) error {
	line, err := t.Begin(text)
	if err != nil {
		return err
	}
	t.recent = append(last(t.recent, recentSteps-1), line)
	t.whole.add(line)
	// A start-up of minutes would flatten the rest of these charts.
	seconds := figure(line, "seconds") * (1 - figure(series.Field(series.Field(line, "stages"), string(timeline.StartUp)), "share"))
	err = errors.Join(t.Put("@step seconds", seconds), t.Put("@data seconds", figure(line, "data_seconds")))
	for _, unit := range []string{"rows", "tokens"} {
		if amount := figure(line, unit); amount > 0 && seconds > 0 {
			err = errors.Join(err, t.Put("@"+unit+" per second", amount/seconds))
		}
	}
	if memory := figure(line, "gpu_memory"); memory > 0 {
		err = errors.Join(err, t.Put("@GPU memory, GiB", memory/(1<<30)))
	}
	for name, stage := range series.Fields(series.Field(line, "stages")) {
		err = errors.Join(err, t.Put("@seconds in "+name, figure(stage, "seconds")))
	}
	return err
}

// timing is sums over some steps. Shares are summed as seconds, so that long steps weigh more.
type timing struct {
	Steps     int                    `json:"steps"`
	Seconds   float64                `json:"seconds"`
	Rows      float64                `json:"rows"`
	Tokens    float64                `json:"tokens"`
	GPUMemory float64                `json:"gpu_memory"`
	Stages    map[string]stageTotals `json:"stages"`
	Idle      map[string]float64     `json:"idle"`
}

type stageTotals struct {
	// Steps counts those that the stage ran in, Seconds is how long it ran, and Charged the time that is put down to it.
	Steps   int     `json:"steps"`
	Seconds float64 `json:"seconds"`
	Charged float64 `json:"charged"`
}

func (t *timing) add(line *jsonlite.Value) {
	if t.Steps++; t.Stages == nil {
		t.Stages, t.Idle = map[string]stageTotals{}, map[string]float64{}
	}
	seconds := figure(line, "seconds")
	t.Seconds, t.Rows, t.Tokens = t.Seconds+seconds, t.Rows+figure(line, "rows"), t.Tokens+figure(line, "tokens")
	t.GPUMemory = max(t.GPUMemory, figure(line, "gpu_memory"))
	for name, stage := range series.Fields(series.Field(line, "stages")) {
		sum := t.Stages[name]
		t.Stages[name] = stageTotals{sum.Steps + 1, sum.Seconds + figure(stage, "seconds"), sum.Charged + figure(stage, "share")*seconds}
	}
	for name, model := range series.Fields(series.Field(line, "models")) {
		t.Idle[name] += figure(model, "idle") * seconds
	}
}

// summary covers the last steps of a live run, and all of one that is over. It is nil before the first.
func (t *timings) summary(live bool) *timing {
	sum := t.whole
	sum.Stages, sum.Idle = maps.Clone(sum.Stages), maps.Clone(sum.Idle)
	if live {
		sum = timing{}
		for _, line := range t.recent {
			sum.add(line)
		}
	}
	if sum.Seconds <= 0 {
		return nil
	}
	return &sum
}
