package dashboard

import (
	"errors"
	"fmt"
	"math"
	"net/url"
	"strconv"

	"github.com/callboard/callboard/internal/run/runfolder"
	"github.com/callboard/callboard/internal/run/series"
)

const (
	maxKeysInRequest = 256
	// maxPoints is about one for each pixel of a wide chart.
	maxPoints = 600
)

type metrics struct{ series.Table }

func (m *metrics) add(text []byte, _ int64) error { return m.Add(text) }

// curve is a series at the resolution of a chart. Each point stands for the steps of one bucket, up to its own.
type curve struct {
	Steps []int32   `json:"steps"`
	Mean  []float32 `json:"mean"`
	// First has each bucket's first step, and Min and Max keep a spike from being averaged away. They are nil if a bucket is one step.
	First []int32   `json:"first,omitempty"`
	Min   []float32 `json:"min,omitempty"`
	Max   []float32 `json:"max,omitempty"`
	// NotFinite has the last step with such a value in each bucket.
	NotFinite []int32 `json:"not_finite,omitempty"`
	// Last is the last value, as text since it may not be finite.
	Last string `json:"last"`
}

// curveBetween also has the nearest point on either side, so that a sparse series crosses the chart.
func curveBetween(points []series.Point, from, to int64) curve {
	first := series.FirstFrom(points, from)
	end := max(series.FirstFrom(points, min(to, math.MaxInt32)+1), first)
	c, inside := curve{Steps: []int32{}, Mean: []float32{}}, points[first:end]
	c.addBucket(points[max(first-1, 0):first])
	thinned := c.downsample(inside)
	c.addBucket(points[end:min(end+1, len(points))])
	if len(inside) > 0 {
		c.Last = strconv.FormatFloat(float64(inside[len(inside)-1].Value), 'g', -1, 32)
	}
	if !thinned {
		c.First, c.Min, c.Max = nil, nil, nil
	}
	return c
}

// downsample makes buckets whose width is a power of two, so that they stay put as a run grows.
func (c *curve) downsample(points []series.Point) (thinned bool) {
	shift := 0
	for len(points) > maxPoints && points[len(points)-1].Step>>shift-points[0].Step>>shift >= maxPoints {
		shift++
	}
	for len(points) > 0 {
		size := series.FirstFrom(points, (int64(points[0].Step>>shift)+1)<<shift)
		c.addBucket(points[:size])
		points = points[size:]
	}
	return shift > 0
}

func (c *curve) addBucket(bucket []series.Point) {
	var sum, count float64
	lowest, highest, notFinite := float32(math.Inf(1)), float32(math.Inf(-1)), int32(-1)
	for _, p := range bucket {
		if p.Finite() {
			sum, count, lowest, highest = sum+float64(p.Value), count+1, min(lowest, p.Value), max(highest, p.Value)
		} else {
			notFinite = p.Step
		}
	}
	if notFinite >= 0 {
		c.NotFinite = append(c.NotFinite, notFinite)
	}
	if count > 0 {
		c.Steps, c.Mean = append(c.Steps, bucket[len(bucket)-1].Step), append(c.Mean, float32(sum/count))
		c.First, c.Min, c.Max = append(c.First, bucket[0].Step), append(c.Min, lowest), append(c.Max, highest)
	}
}

func (f *folder) curves(_ Run, query url.Values) (any, error) {
	from, badFrom := integer(query, "from", 0)
	to, badTo := integer(query, "to", math.MaxInt32)
	if len(query["key"]) > maxKeysInRequest {
		return nil, fmt.Errorf("%w: the limit is %d keys at a time", errBadRequest, maxKeysInRequest)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := errors.Join(badFrom, badTo, f.metrics.update(f.out, runfolder.MetricsName), f.timings.update(f.out, runfolder.TimingsName)); err != nil {
		return nil, err
	}
	curves := map[string]curve{}
	for _, key := range query["key"] {
		points := f.metrics.digest.Points(key)
		if points == nil {
			points = f.timings.digest.Points(key)
		}
		curves[key] = curveBetween(points, from, to)
	}
	return curves, nil
}
