// Package series holds a run's metrics by their keys, as lines of metrics.jsonl give them.
package series

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/parquet-go/jsonlite"

	"github.com/callboard/callboard/internal/base/pipefile"
)

const maxKeys = 5000

// Point has the precision that a chart needs, so that 100,000 steps of 50 metrics take 40 MB.
type Point struct {
	Step  int32
	Value float32
}

// Finite reports whether its value is a number.
func (p Point) Finite() bool {
	return !math.IsNaN(float64(p.Value)) && !math.IsInf(float64(p.Value), 0)
}

// Table holds series by their keys. A baseline is its evaluation's point at step 0.
type Table struct {
	// Keeps says which keys are wanted. Without it, all are.
	Keeps   func(key string) bool
	kept    map[string]bool
	columns map[string]*[]Point
	step    int32
}

// Keys returns those that it has had, in order.
func (t *Table) Keys() []string { return slices.Sorted(maps.Keys(t.columns)) }

// Points returns a series by rising step, which holds until the table changes.
func (t *Table) Points(key string) []Point {
	if points := t.columns[key]; points != nil {
		return *points
	}
	return nil
}

// Add takes a line of metrics.
func (t *Table) Add(text []byte) error {
	line, err := t.Begin(text)
	for key, metric := range Fields(line) {
		step := t.step
		if name, ok := strings.CutPrefix(key, pipefile.BaselineMetrics); ok && step == 1 {
			key, step = pipefile.EvaluationMetrics+name, 0
		}
		if key == "step" || t.Keeps != nil && !t.keeps(key) {
			continue
		}
		if value, ok := Number(metric); ok {
			err = cmp.Or(err, t.put(key, Point{step, float32(value)}))
		}
	}
	return err
}

// keeps asks once for each key, since every line has the same.
func (t *Table) keeps(key string) bool {
	kept, asked := t.kept[key]
	if !asked {
		if kept = t.Keeps(key); t.kept == nil {
			t.kept = map[string]bool{}
		}
		t.kept[strings.Clone(key)] = kept
	}
	return kept
}

// Begin parses a line, and starts its step. One that is written again replaces itself and all after it.
func (t *Table) Begin(text []byte) (*jsonlite.Value, error) {
	// With encoding/json, a run of days takes several times as long to open.
	line, err := jsonlite.Parse(string(text))
	if err != nil {
		return nil, err
	}
	step, ok := Number(Field(line, "step"))
	if inRange := step >= 0 && step <= math.MaxInt32; !ok || !inRange {
		return nil, fmt.Errorf("it has no step from 0 to %d", math.MaxInt32)
	}
	if t.columns == nil || t.step > 0 && step <= 1 {
		t.columns = map[string]*[]Point{}
	}
	if int32(step) <= t.step {
		for _, points := range t.columns {
			*points = (*points)[:FirstFrom(*points, int64(step))]
		}
	}
	t.step = int32(step)
	return line, nil
}

// Put adds a value to the step that has begun.
func (t *Table) Put(key string, value float64) error {
	return t.put(key, Point{t.step, float32(value)})
}

func (t *Table) put(key string, p Point) error {
	points := t.columns[key]
	if points == nil && len(t.columns) >= maxKeys {
		return fmt.Errorf("its metric %q is past the limit of %d", key, maxKeys)
	} else if points == nil {
		points = new([]Point)
		t.columns[strings.Clone(key)] = points
	}
	if p.Step < t.step {
		*points = slices.Insert(*points, 0, p)
	} else {
		*points = append(*points, p)
	}
	return nil
}

// FirstFrom returns the place of the first point at or after a step.
func FirstFrom(points []Point, step int64) int {
	at, _ := slices.BinarySearchFunc(points, step, func(p Point, step int64) int { return cmp.Compare(int64(p.Step), step) })
	return at
}

// Field returns nil for a key that is absent, and for what is no object.
func Field(value *jsonlite.Value, key string) *jsonlite.Value {
	if value == nil || value.Kind() != jsonlite.Object {
		return nil
	}
	return value.Lookup(key)
}

// Fields yields nothing for what is no object.
func Fields(value *jsonlite.Value) iter.Seq2[string, *jsonlite.Value] {
	if value == nil || value.Kind() != jsonlite.Object {
		return func(func(string, *jsonlite.Value) bool) {}
	}
	return value.Object
}

// Number also reads the strings that stand for what is not finite.
func Number(value *jsonlite.Value) (float64, bool) {
	if value == nil || value.Kind() != jsonlite.Number && value.Kind() != jsonlite.String {
		return 0, false
	}
	parsed, err := strconv.ParseFloat(value.String(), 64)
	return parsed, err == nil
}
