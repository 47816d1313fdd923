package pipefile

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestArgsNameFilesAsActorsDo(t *testing.T) {
	const text = `version: 1
data: {path: d.jsonl}
models: {m: {actor: "python:m.py:M"}, b: {actor: builtin:x}}
flow:
  - {call: m.f, args: &args {file: "python:../a.py:f", module: "python:a.b:f", text: "python: a.py: why", other: "exec:a:f", n: 1}}
  - {call: b.f, args: *args}
  - {repeat: [{call: m.g}], max_turns: 2}
evaluation: {data: {path: d.jsonl}, flow: [{call: m.f, args: {file: "python:c.py:f"}}]}
`
	f := parseValid(t, text, "flow.2.repeat.0.args.loss=python:b.py:f")
	want := map[string]string{"file": "python:../a.py:f", "module": "python:a.b:f", "text": "python: a.py: why", "other": "exec:a:f", "n": "1"}
	if diff := cmp.Diff(want, scalarsByKey(f.Flow[1].Args)); diff != "" {
		t.Errorf("a built-in actor's args have changed:\n%s", diff)
	}
	want["file"] = "python:/project/a.py:f"
	code := []ActorRef{
		{"python", "/project/configs/m.py", "M"}, {"builtin", "", "x"},
		{"python", "/project/a.py", "f"}, {"python", "/cwd/b.py", "f"}, {"python", "/project/configs/c.py", "f"},
	}
	if diff := cmp.Diff(want, scalarsByKey(f.Flow[0].Args)) + cmp.Diff(code, f.Code()); diff != "" {
		t.Error(diff)
	}
	if _, err := Parse(sourceOf(text, "flow.0.args.file=python:~/a.py:f")); err == nil || !strings.Contains(err.Error(), "flow.0.args.file starts with ~") {
		t.Errorf("got %v", err)
	}
}
