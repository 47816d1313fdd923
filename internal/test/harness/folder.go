package harness

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Folder reads a run folder as a user's script would.
type Folder struct {
	t   testing.TB
	Dir string
}

// Folder returns the run folder of this name.
func (e *Env) Folder(name string) Folder { return Folder{t: e.T, Dir: e.Path(name)} }

// Summary is summary.json.
type Summary struct {
	State         string            `json:"state"`
	Steps         int               `json:"steps"`
	Attempt       int               `json:"attempt"`
	Reason        string            `json:"reason"`
	Checkpoint    string            `json:"checkpoint"`
	Weights       string            `json:"weights"`
	GivenUpRows   int               `json:"given_up_rows"`
	WeightsSHA256 map[string]string `json:"weights_sha256"`
	CutShort      int               `json:"step_cut_short"`
	Metrics       map[string]any    `json:"metrics"`
	Best          struct {
		Step  int     `json:"step"`
		Value float64 `json:"value"`
	} `json:"best"`
}

// Event is a line of events.jsonl.
type Event struct {
	Seq     int    `json:"seq"`
	Kind    string `json:"kind"`
	Step    int    `json:"step"`
	Message string `json:"message"`
	Detail  string `json:"detail"`
}

// Read returns a file's text, or "" if there is none yet.
func (f Folder) Read(name string) string {
	text, _ := os.ReadFile(filepath.Join(f.Dir, name))
	return string(text)
}

// Lines decodes the whole lines that a JSON Lines file has so far.
func Lines[T any](f Folder, name string) (values []T) {
	f.t.Helper()
	for line := range bytes.Lines([]byte(f.Read(name))) {
		if bytes.HasSuffix(line, []byte("\n")) {
			var value T
			Must(f.t, json.Unmarshal(line, &value))
			values = append(values, value)
		}
	}
	return values
}

// Summary reads summary.json.
func (f Folder) Summary() (summary Summary) {
	f.t.Helper()
	Must(f.t, json.Unmarshal([]byte(f.Read("summary.json")), &summary))
	return summary
}

// Metrics reads metrics.jsonl.
func (f Folder) Metrics() []map[string]float64 { return Lines[map[string]float64](f, "metrics.jsonl") }

// Events returns the events of these kinds, or all.
func (f Folder) Events(kinds ...string) []Event {
	return slices.DeleteFunc(Lines[Event](f, "events.jsonl"), func(e Event) bool { return len(kinds) > 0 && !slices.Contains(kinds, e.Kind) })
}

// Step returns the number of steps in metrics.jsonl.
func (f Folder) Step() int { return strings.Count(f.Read("metrics.jsonl"), "\n") }

// AwaitStep waits until the run has committed a step.
func (f Folder) AwaitStep(step int) {
	f.t.Helper()
	Await(f.t, fmt.Sprintf("step %d in %s", step, f.Dir), func() bool { return f.Step() >= step })
}

// Weights returns the hash of the model "trainer", after checking that the run
// has succeeded with exactly one line of metrics for each step, and its events in order.
func (f Folder) Weights() string {
	f.t.Helper()
	summary, metrics := f.Summary(), Lines[map[string]any](f, "metrics.jsonl")
	if summary.State != "succeeded" || len(metrics) != summary.Steps || len(summary.WeightsSHA256["trainer"]) != 64 {
		f.t.Fatalf("%s has %d lines of metrics, and the summary %+v", f.Dir, len(metrics), summary)
	}
	for i, line := range metrics {
		if line["step"] != float64(i+1) {
			f.t.Fatalf("line %d of %s/metrics.jsonl is of step %v", i+1, f.Dir, line["step"])
		}
	}
	for i, event := range f.Events() {
		if event.Seq != i+1 {
			f.t.Fatalf("line %d of %s/events.jsonl is event %d", i+1, f.Dir, event.Seq)
		}
	}
	return summary.WeightsSHA256["trainer"]
}

// RequireWeights fails the test unless the run ended with these weights.
func (f Folder) RequireWeights(want string) {
	f.t.Helper()
	if got := f.Weights(); got != want {
		f.t.Fatalf("%s ended with the weights %s, not %s; its events:\n%s", f.Dir, got, want, f.Read("events.jsonl"))
	}
}
