package dashboard

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/parquet-go/jsonlite"

	"github.com/callboard/callboard/internal/run/runfolder"
)

const (
	maxKeys          = 5000
	maxKeysInRequest = 256
	// maxPoints is about one for each pixel of a wide chart.
	maxPoints = 600
)

// point has the precision that a chart needs, so that 100,000 steps of 50 metrics take 40 MB.
type point struct {
	step  int32
	value float32
}

// table holds series by their keys.
type table struct {
	columns map[string]*[]point
	step    int32
}

func (t *table) add(text []byte, _ int64) error {
	line, err := t.begin(text)
	for key, metric := range fields(line) {
		if value, ok := number(metric); ok && key != "step" {
			err = cmp.Or(err, t.put(key, value))
		}
	}
	return err
}

// begin parses a line, and starts its step. One that is written again replaces itself and all after it.
func (t *table) begin(text []byte) (*jsonlite.Value, error) {
	// With encoding/json, a run of days takes several times as long to open.
	line, err := jsonlite.Parse(string(text))
	if err != nil {
		return nil, err
	}
	step, ok := number(field(line, "step"))
	if inRange := step >= 0 && step <= math.MaxInt32; !ok || !inRange {
		return nil, fmt.Errorf("it has no step from 0 to %d", math.MaxInt32)
	}
	if t.columns == nil {
		t.columns = map[string]*[]point{}
	}
	if int32(step) <= t.step {
		for _, points := range t.columns {
			*points = (*points)[:firstFrom(*points, int64(step))]
		}
	}
	t.step = int32(step)
	return line, nil
}

// field returns nil for a key that is absent, and for what is no object.
func field(value *jsonlite.Value, key string) *jsonlite.Value {
	if value == nil || value.Kind() != jsonlite.Object {
		return nil
	}
	return value.Lookup(key)
}

// fields yields nothing for what is no object.
func fields(value *jsonlite.Value) iter.Seq2[string, *jsonlite.Value] {
	if value == nil || value.Kind() != jsonlite.Object {
		return func(func(string, *jsonlite.Value) bool) {}
	}
	return value.Object
}

// number also reads the strings that stand for what is not finite.
func number(value *jsonlite.Value) (float64, bool) {
	if value == nil || value.Kind() != jsonlite.Number && value.Kind() != jsonlite.String {
		return 0, false
	}
	parsed, err := strconv.ParseFloat(value.String(), 64)
	return parsed, err == nil
}

func (t *table) put(key string, value float64) error {
	points := t.columns[key]
	if points == nil && len(t.columns) >= maxKeys {
		return fmt.Errorf("its metric %q is past the limit of %d", key, maxKeys)
	} else if points == nil {
		points = new([]point)
		t.columns[strings.Clone(key)] = points
	}
	*points = append(*points, point{t.step, float32(value)})
	return nil
}

func firstFrom(points []point, step int64) int {
	at, _ := slices.BinarySearchFunc(points, step, func(p point, step int64) int { return cmp.Compare(int64(p.step), step) })
	return at
}

// curve is a series at the resolution of a chart. Each point stands for the steps of one bucket, up to its own.
type curve struct {
	Steps []int32   `json:"steps"`
	Mean  []float32 `json:"mean"`
	// Min and Max keep a spike from being averaged away. They are nil if a bucket is one step.
	Min []float32 `json:"min,omitempty"`
	Max []float32 `json:"max,omitempty"`
	// NotFinite has the last step with such a value in each bucket.
	NotFinite []int32 `json:"not_finite,omitempty"`
	// Last is the last value, as text since it may not be finite.
	Last string `json:"last"`
}

// downsample makes buckets whose width is a power of two, so that they stay put as a run grows.
func downsample(points []point) curve {
	c := curve{Steps: []int32{}, Mean: []float32{}}
	if len(points) == 0 {
		return c
	}
	end := points[len(points)-1]
	c.Last = strconv.FormatFloat(float64(end.value), 'g', -1, 32)
	shift := 0
	for len(points) > maxPoints && end.step>>shift-points[0].step>>shift >= maxPoints {
		shift++
	}
	for len(points) > 0 {
		size := firstFrom(points, (int64(points[0].step>>shift)+1)<<shift)
		c.addBucket(points[:size])
		points = points[size:]
	}
	if shift == 0 {
		c.Min, c.Max = nil, nil
	}
	return c
}

func (c *curve) addBucket(bucket []point) {
	var sum, count float64
	lowest, highest, notFinite := float32(math.Inf(1)), float32(math.Inf(-1)), int32(-1)
	for _, p := range bucket {
		if value := float64(p.value); math.IsNaN(value) || math.IsInf(value, 0) {
			notFinite = p.step
		} else {
			sum, count, lowest, highest = sum+value, count+1, min(lowest, p.value), max(highest, p.value)
		}
	}
	if notFinite >= 0 {
		c.NotFinite = append(c.NotFinite, notFinite)
	}
	if count > 0 {
		c.Steps, c.Mean = append(c.Steps, bucket[len(bucket)-1].step), append(c.Mean, float32(sum/count))
		c.Min, c.Max = append(c.Min, lowest), append(c.Max, highest)
	}
}

func (f *folder) series(_ Run, query url.Values) (any, error) {
	from, badFrom := integer(query, "from", 0)
	to, badTo := integer(query, "to", math.MaxInt32)
	if len(query["key"]) > maxKeysInRequest {
		return nil, fmt.Errorf("%w: the limit is %d keys at a time", errBadRequest, maxKeysInRequest)
	}
	if err := errors.Join(badFrom, badTo, f.metrics.update(f.out, runfolder.MetricsName), f.timings.update(f.out, runfolder.TimingsName)); err != nil {
		return nil, err
	}
	curves := map[string]curve{}
	for _, key := range query["key"] {
		points := *cmp.Or(f.metrics.digest.columns[key], f.timings.digest.columns[key], new([]point))
		points = points[firstFrom(points, from):]
		curves[key] = downsample(points[:firstFrom(points, min(to, math.MaxInt32)+1)])
	}
	return curves, nil
}
