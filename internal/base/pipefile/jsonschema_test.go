package pipefile_test

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/callboard/callboard/internal/base/pipefile"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func validator(t *testing.T) func(text []byte) error {
	compiler := jsonschema.NewCompiler()
	if err := compiler.AddResource(pipefile.SchemaFile, must(jsonschema.UnmarshalJSON(bytes.NewReader(pipefile.Schema)))); err != nil {
		t.Fatal(err)
	}
	schema := compiler.MustCompile(pipefile.SchemaFile)
	return func(text []byte) error {
		return schema.Validate(must(jsonschema.UnmarshalJSON(bytes.NewReader(must(yaml.YAMLToJSON(text))))))
	}
}

func TestEveryShippedPipelineIsValid(t *testing.T) {
	validate, count := validator(t), 0
	for _, dir := range []string{"../../../configs", "../../../examples"} {
		err := filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || filepath.Ext(path) != ".yaml" {
				return err
			}
			count++
			// The second is what a run folder's config.yaml holds.
			for _, text := range [][]byte{must(os.ReadFile(path)), must(pipefile.Load(path)).YAML()} {
				if err := validate(text); err != nil {
					t.Errorf("%s: %v", path, err)
				}
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	if count < 15 {
		t.Errorf("only %d files were found", count)
	}
}

const base = `version: 1
#top
data:
  path: a.jsonl
  #data
models:
  m:
    actor: builtin:x
    #model
flow:
  - call: m.f
    #stage
`

func TestTheSchemaAndTheParserAgree(t *testing.T) {
	validate := validator(t)
	for _, c := range []struct {
		good    bool
		at, put string
	}{
		{true, "#top", "name: 2024"},
		{true, "#top", "steps: 10_000"},
		{true, "#top", "steps: null"},
		{true, "#top", "checkpoint:"},
		{true, "#top", "checkpoint: {interval: 1h 30m}"},
		{true, "#top", "save_rows: Yes"},
		{true, "#top", "save_rows: 1"},
		{true, "#top", "setup: [{run: ls, on: {rack: 1}, timeout: 1.5s}]"},
		{true, "#top", "report: {wandb: {project: p, tags: one, mode: offline}}"},
		{true, "a.jsonl", "[a.jsonl, b.jsonl]"},
		{true, "#model", "resources: {gpus: 0.5, memory: 16GiB, gpu_memory: 0}"},
		{true, "#model", "env: {A: 1, B: true}"},
		{true, "#model", "config: {anything: [1, {at: all}]}"},
		{true, "builtin:x", `"python:c:/my dir/reward.py:Score"`},
		{true, "#model", "rewards: null"},
		{true, "#model", "\n" + `  r: {rewards: {a: {actor: "builtin:x", weight: -0.5, method: judge, replicas: 2}}, replicas: null}`},
		{true, "#stage", "route: null"},
		{true, "#stage", "route: ${r}\n    args: ${a}\n    micro_batch_rows: ${n}\nvars: {r: stride, a: {x: 1}, n: 2}"},
		{true, "call: m.f", "{repeat: [{call: m.f, route: queue}], until: done, max_turns: 3}"},

		{false, "version: 1", "version: 2"},
		{false, "version: 1", ""},
		{false, "#top", "step: 5"},
		{false, "#top", "vars: [a]"},
		{false, "#top", "extends: [a]"},
		{false, "- call: m.f", "m.f: {call: m.f}"},
		{false, "#top", "steps: many"},
		{false, "#top", "steps: 1.5"},
		{false, "#top", "seed: -1"},
		{false, "#top", "max_staleness: 65"},
		{false, "#top", "save_rows: maybe"},
		{false, "#top", "checkpoint: {interval: 30}"},
		{false, "#top", "checkpoint: {keep: 0}"},
		{false, "#top", "setup: [{retries: 1}]"},
		{false, "#top", "report: {wandb: {project: p, mode: of}}"},
		{false, "#top", "evaluation: {data: {path: a, shuffle: true}, flow: [{call: m.f}]}"},
		{false, "#data", "format: xml"},
		{false, "#data", "batch_size: 8"},
		{false, "path: a.jsonl", "epochs: 1"},
		{false, "#model", "replicas: 0"},
		{false, "#model", "replica: 2"},
		{false, "#model", "resources: {memory: 16}"},
		{false, "#model", "config: [1]"},
		{false, "#model", "weight: 2"},
		{false, "#model", `rewards: {a: {actor: "builtin:x"}}`},
		{false, "actor: builtin:x", "replicas: 2"},
		{false, "actor: builtin:x", "actor: null"},
		{false, "#model", "\n" + `  r: {rewards: {a: {weight: 2}}}`},
		{false, "#model", "\n" + `  r: {rewards: {a: {actor: "builtin:x", rewards: {b: {actor: "builtin:x"}}}}}`},
		{false, "builtin:x", "reward.py"},
		{false, "#stage", "route: strides"},
		{false, "#stage", "on_deadline: skip"},
		{false, "#stage", "outputs: [a]"},
		{false, "call: m.f", "route: split"},
		{false, "call: m.f", "repeat: [{call: m.f}]"},
		{false, "call: m.f", "{repeat: [{call: m.f, cast: f8}], max_turns: 2}"},
	} {
		text := []byte(strings.Replace(base, c.at, c.put, 1))
		_, parsed := pipefile.Parse(pipefile.Source{Path: "/p.yaml", Name: "p.yaml", Text: text})
		if validated := validate(text); (parsed == nil) != c.good || (validated == nil) != c.good {
			t.Errorf("%q for %q should be good: %t\nthe parser says: %v\nthe schema says: %v", c.put, c.at, c.good, parsed, validated)
		}
	}
}
