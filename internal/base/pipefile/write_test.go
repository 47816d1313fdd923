package pipefile

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

func checkRoundTrip(t fatalReporter, f *File) {
	t.Helper()
	text := f.YAML()
	again, err := Parse(Source{Path: "/elsewhere/run/config.yaml", Text: text, CurrentDir: "/another"})
	if err != nil {
		t.Fatal(err, "\n", string(text))
	}
	if diff := cmp.Diff(f, again, ignorePlaces); diff != "" {
		t.Fatal(diff, "\n", string(text))
	}
	if lines := Diff(f, again); lines != nil {
		t.Fatal(lines)
	}
}

func TestYAMLIsReadable(t *testing.T) {
	want := `version: 1
name: p
seed: 0
data:
  path: /project/configs/d.jsonl
  prompts_per_step: 64
  samples_per_prompt: 1
  shuffle: false
models:
  m:
    actor: "builtin:x"
    replicas: 1
    ranks: 1
    collective: false
    trains: false
    resources:
      memory: 16GiB
    start_timeout: 10m
flow:
  - call: m.f
    name: m.f
    route: split
    args:
      clip: [0.2, 0.28]
    deadline: 1h
    on_deadline: retry
    on_error: fail
checkpoint:
  every_steps: 0
  interval: 30m
  keep: 2
report:
  sample_every_steps: 0
  sample_rows: 8
max_staleness: 0
save_rows: false
deterministic: false
retries:
  infrastructure: 10
  user: 2
workdir: /project/configs
`
	got := parseValid(t, smallestText, "models.m.resources.memory=16Gi", "flow.0.args.clip=[0.2,0.28]").YAML()
	if diff := cmp.Diff(want, string(got)); diff != "" {
		t.Error(diff)
	}
}

// trickyText favours what means something to YAML.
var trickyText = rapid.OneOf(
	rapid.StringN(0, 20, 60),
	rapid.StringOfN(rapid.RuneFrom([]rune(" \t\n\r:#-?,[]{}&*!|<>'\"%@`\\.~=/ae01_\u0085\u00a0\u2028\ufeff")), 0, 6, -1),
	rapid.SampledFrom([]string{"null", "~", "true", "no", "on", "1e5", "010", "0x1F", ".inf", "<<", "---", "...", "./x", "- a", "a: b", "a #b", "1_0"}),
)

func drawJSON(t *rapid.T, depth int) any {
	switch rapid.IntRange(0, 4+2*min(depth, 1)).Draw(t, "kind") {
	case 0:
		return trickyText.Draw(t, "text")
	case 1:
		return json.Number(strconv.FormatInt(rapid.Int64().Draw(t, "integer"), 10))
	case 2:
		return json.Number(formatFloat(rapid.Float64().Draw(t, "float")))
	case 3:
		return rapid.Bool().Draw(t, "bool")
	case 4:
		return nil
	case 5:
		items := []any{}
		for range rapid.IntRange(0, 3).Draw(t, "items") {
			items = append(items, drawJSON(t, depth-1))
		}
		return items
	}
	entries := map[string]any{}
	for range rapid.IntRange(0, 3).Draw(t, "entries") {
		entries[trickyText.Draw(t, "key")] = drawJSON(t, depth-1)
	}
	return entries
}

func TestYAMLRoundTrip(t *testing.T) {
	text := fullText(t)
	rapid.Check(t, func(t *rapid.T) {
		anyText := func() string { return strings.ReplaceAll(trickyText.Draw(t, "text"), "\x00", "") }
		path := func() string { return "/p" + strings.ReplaceAll(anyText(), "/", "") }
		f := parseValid(t, text)
		f.Seed, f.Steps = rapid.Uint64().Draw(t, "seed"), rapid.IntRange(0, maxSteps).Draw(t, "steps")
		f.Data.Paths, f.WorkDir = []DataPath{{Path: path()}}, path()
		f.Data.Shuffle, f.SaveRows = rapid.Bool().Draw(t, "shuffle"), rapid.Bool().Draw(t, "save rows")
		m := &f.Models[0]
		m.Actor.Path, m.Env["TEXT"], m.On["label"] = path(), anyText(), anyText()
		m.Config = map[string]any{trickyText.Draw(t, "key"): drawJSON(t, 4)}
		m.StartTimeout = time.Duration(rapid.Int64Range(1, 1e6).Draw(t, "timeout")) *
			rapid.SampledFrom([]time.Duration{1, time.Microsecond, time.Second, time.Minute, time.Hour}).Draw(t, "unit")
		m.Resources = Resources{
			GPUs: rapid.Float64Range(minShare, 1).Draw(t, "gpus"), CPUs: rapid.Float64Range(minShare, maxCPUsPerRank).Draw(t, "cpus"),
			Memory: rapid.Int64Range(0, maxMemoryBytes).Draw(t, "memory"),
		}
		f.Flow[0].Args = map[string]any{"x": drawJSON(t, 2)}
		f.Setup[0].Run = "echo " + anyText()
		checkRoundTrip(t, f)
	})
}

func FuzzParse(f *testing.F) {
	f.Add(fullText(f), "seed=1")
	f.Add(smallestText, "models.m.config={a: &x [1, {b: c}], d: *x}")
	f.Add(smallestText+"    args:\n      ? a\n      : >-\n        b\n", "flow.0.args.c=!!str 1")
	f.Fuzz(func(t *testing.T, text, set string) {
		file, err := Parse(sourceOf(text, set))
		if err == nil {
			checkRoundTrip(t, file)
		} else if got, ok := errors.AsType[*Error](err); !ok || got.File == "" && got.Set == "" {
			t.Fatalf("an error with no place: %s", fmt.Sprint(err))
		}
	})
}
