package metricsreduce

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

func withMetric(metric string) string { return `{"version":1,"metrics":{"a":` + metric + `}}` }

// Stored runs hold this form, so it must not change within a version.
const storedSet = `{"version":1,"metrics":{"last":{"reducer":"last","state":[0]},"max":{"reducer":"max","state":["+Inf"]},` +
	`"mean":{"reducer":"mean","state":[6,2]},"q":{"reducer":"quantiles","state":[0,0,0,2]},"std":{"reducer":"std","state":[2,2,2]}}}`

func TestStoredForm(t *testing.T) {
	const raw = `{"version":1,"metrics":{"last":{"reducer":"last","state":[7],"values":["nan",0]},
		"max":{"reducer":"max","values":["-inf","inf"]}, "mean":{"reducer":"mean","values":[3,9],"weights":[2,0]},
		"q":{"reducer":"quantiles","values":[0,0]}, "std":{"reducer":"std","values":[1,3]}}}`
	for _, text := range []string{raw, storedSet} {
		var s Set
		s.Sum("replaced", 1)
		if err := s.UnmarshalJSON([]byte(text)); err != nil {
			t.Fatal(err)
		}
		if got, err := s.MarshalJSON(); string(got) != storedSet || err != nil {
			t.Errorf("got %s, error %v\nwant %s", got, err, storedSet)
		}
	}
}

var refused = map[string]string{
	`{"metrics":{}}`:          `"version" is 0`,
	`{"version":2,"new":[]}`:  `"version" is 2`,
	`{"version":1} {}`:        "data follows",
	`{"version":1,"metrics":`: "unexpected EOF",

	withMetric(`{"reducer":"avg","values":[1]}`):                  `metric "a": unknown reducer "avg"; want one of [last max mean`,
	withMetric(`{"reducer":"sum","value":1}`):                     `unknown field "value"`,
	withMetric(`{"reducer":"min","values":[]}`):                   `needs "values" or "state"`,
	withMetric(`{"reducer":"sum","values":[null]}`):               "got null",
	withMetric(`{"reducer":"sum","values":["1"]}`):                `got "1"`,
	withMetric(`{"reducer":"sum","values":[1],"weights":[1]}`):    "only a mean",
	withMetric(`{"reducer":"mean","values":[1,2],"weights":[1]}`): "2 values but 1 weights",
	withMetric(`{"reducer":"mean","values":[1],"weights":[-1]}`):  "weight -1",
	withMetric(`{"reducer":"mean","state":[1]}`):                  "does not fit",
	withMetric(`{"reducer":"std","state":[1,0,-1]}`):              "does not fit",
	withMetric(`{"reducer":"quantiles","state":[0,1,0.5]}`):       "does not fit",
	withMetric(`{"reducer":"quantiles","state":[0,1,0.5,-1]}`):    "does not fit",
}

func TestBadJSONIsRefusedAndChangesNothing(t *testing.T) {
	check := func(text, want string) {
		var s Set
		s.Sum("kept", 1)
		if err := s.UnmarshalJSON([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.100s: error = %v, want one with %q", text, err, want)
		}
		if diff := cmp.Diff(map[string]float64{"kept": 1}, s.Values()); diff != "" {
			t.Error(diff)
		}
	}
	for text, want := range refused {
		check(text, want)
	}
	check(storedSet+strings.Repeat(" ", maxJSONBytes), "limit of 16777216")
}

func FuzzSetJSON(f *testing.F) {
	f.Add([]byte(storedSet))
	f.Add([]byte(withMetric(`{"reducer":"quantiles","values":[1e308,-2.5,1e-320,"-Inf"]}`)))
	for text := range refused {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var s Set
		if s.UnmarshalJSON(data) != nil {
			return
		}
		if diff := cmp.Diff(s.Values(), sent(t, &s).Values(), cmpopts.EquateNaNs()); diff != "" {
			t.Error(diff)
		}
	})
}
