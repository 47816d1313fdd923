package pipefile

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestAConfigNamesFilesAsActorsDo(t *testing.T) {
	f := parseValid(t, `version: 1
data: {path: d.jsonl}
models:
  m: {actor: "python:m:M", config: &config {tools: ["python:../a.py", "python:a.b:f", b.py], environment: {x: "python:c.py:E"}}}
  b: {actor: builtin:x, config: *config}
flow: [{call: m.f}, {call: b.f}]
`)
	want := map[string]any{
		"tools":       []any{"python:/project/a.py", "python:a.b:f", "b.py"},
		"environment": map[string]any{"x": "python:/project/configs/c.py:E"},
	}
	code := []ActorRef{{"python", "m", "M"}, {"builtin", "", "x"}, {"python", "/project/configs/c.py", "E"}, {"python", "/project/a.py", ""}}
	if diff := cmp.Diff(want, f.Models[0].Config) + cmp.Diff(code, f.Code()); diff != "" {
		t.Error(diff)
	}
	if cmp.Equal(want, f.Models[1].Config) {
		t.Error("a built-in actor's config has changed")
	}
}
