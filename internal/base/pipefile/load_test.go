package pipefile

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

const smallestText = `version: 1
data: {path: d.jsonl}
models:
  m: {actor: builtin:x}
flow:
  - call: m.f
`

var ignorePlaces = cmpopts.IgnoreUnexported(File{})

type fatalReporter interface {
	Helper()
	Fatal(...any)
}

func sourceOf(text string, sets ...string) Source {
	return Source{Path: "/project/configs/p.yaml", Name: "p.yaml", Text: []byte(text), Sets: sets, CurrentDir: "/cwd"}
}

func parseValid(t fatalReporter, text string, sets ...string) *File {
	t.Helper()
	f, err := Parse(sourceOf(text, sets...))
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func fullText(t fatalReporter) string {
	t.Helper()
	text, err := os.ReadFile("testdata/full.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestDefaults(t *testing.T) {
	want := &File{
		Version: 1, Name: "p", WorkDir: "/project/configs", Report: Report{SampleRows: 8},
		Data:       Data{Files: Files{Paths: barePaths("/project/configs/d.jsonl")}, PromptsPerStep: 64, SamplesPerPrompt: 1},
		Models:     []Model{{Name: "m", Actor: ActorRef{Kind: "builtin", Name: "x"}, Replicas: 1, Ranks: 1, StartTimeout: 10 * time.Minute}},
		Flow:       []Stage{{Call: "m.f", Name: "m.f", Route: "split", OnDeadline: Retry, OnError: Fail, Deadline: time.Hour}},
		Checkpoint: Checkpoint{Interval: 30 * time.Minute, Keep: 2}, Retries: Retries{Infrastructure: 10, User: 2},
		Setup: []Command{{Run: "true", Timeout: 10 * time.Minute}},
	}
	if diff := cmp.Diff(want, parseValid(t, smallestText+"setup: [{run: true}]\ncheckpoint:\n"), ignorePlaces); diff != "" {
		t.Error(diff)
	}
	if !parseValid(t, smallestText, "models.m.trains=true").Data.Shuffle {
		t.Error("training does not shuffle")
	}
	if parseValid(t, smallestText, "models.m.trains=true", "save_rows=true").Data.Shuffle {
		t.Error("saved rows are shuffled")
	}
}

func TestEveryKey(t *testing.T) {
	policy := Model{
		Name: "policy", Actor: ActorRef{"python", "/project/configs/engine.py", "Policy"}, Replicas: 2, Ranks: 4,
		WeightsFrom: "trainer", Sync: "store", Python: "/project/configs/.venv/bin/python",
		Config: map[string]any{
			"temperature": json.Number("1.0"), "rate": json.Number("1.0e-05"), "stop": []any{"</s>", "no"},
			"dir": "./as-typed", "nested": map[string]any{"none": nil, "ok": true},
		},
		Env: map[string]string{"NCCL_DEBUG": "1", "MASK": "010"}, On: map[string]string{"nvidia.com/gpu": "true"},
		Resources: Resources{GPUs: 0.5, CPUs: 2, Memory: 3 << 29}, StartTimeout: 90 * time.Second,
	}
	reference := policy
	reference.Name, reference.Actor = "reference", ActorRef{"python", "my_package.models", "Reference"}
	reference.WeightsFrom, reference.Sync, reference.Python, reference.Collective = "", "", "python3.12", true
	want := &File{
		Version: 1, Name: "full", Seed: math.MaxUint64, Steps: 200, WorkDir: "/project", Report: Report{SampleRows: 8},
		Data: Data{Files: Files{Paths: barePaths("/project/configs/data/sort.jsonl")}, PromptsPerStep: 32, SamplesPerPrompt: 8},
		Models: []Model{
			policy, reference,
			{Name: "reward", Actor: ActorRef{"exec", "/project/bin/reward", "Reward"}, Replicas: 1, Ranks: 1, StartTimeout: 10 * time.Minute},
			{Name: "trainer", Actor: ActorRef{"go", "/project/configs", "Trainer"}, Replicas: 1, Ranks: 1, StartTimeout: 10 * time.Minute, Trains: true, Collective: true},
		},
		Flow: []Stage{
			{Call: "policy.generate", Name: "policy.generate", Route: "split", OnDeadline: Retry, OnError: Fail, Deadline: time.Hour, Args: map[string]any{"prompt": "Réponds :\n  \"vite\"\n"}},
			{
				Call: "reference.log_probs", Name: "reference.log_probs", Route: "stride", OnDeadline: Retry, OnError: Fail, Deadline: time.Hour, Cast: "bf16",
				Inputs: map[string]string{"tokens": "response"}, Outputs: map[string]string{"log_probs": "ref_log_probs"},
			},
			{Call: "reward.score", Name: "first", Route: "split", OnDeadline: Retry, OnError: Fail, Deadline: 90 * time.Minute},
			{Call: "trainer.train", Name: "trainer.train", Route: "balance", OnDeadline: Retry, OnError: Fail, Deadline: time.Hour, BalanceBy: []string{"prompt", "response"}},
		},
		Checkpoint: Checkpoint{EverySteps: 20, Interval: 30 * time.Minute, Keep: 3}, MaxStaleness: 1, SaveRows: true, Deterministic: true, Retries: Retries{User: 5},
		Setup: []Command{{Run: "pip install -r requirements.txt", On: map[string]string{"pool": "gpu"}, Retries: 2, Timeout: time.Minute}},
	}
	text := fullText(t)
	wide := func(order binary.AppendByteOrder, text string) string {
		var data []byte
		for _, unit := range utf16.Encode([]rune(text)) {
			data = order.AppendUint16(data, unit)
		}
		return string(data)
	}
	for name, saved := range map[string]string{
		"as it is":         text,
		"byte order mark":  "\ufeff" + text,
		"CRLF":             strings.ReplaceAll(text, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(text, "\n", "\r"),
		"no final newline": strings.TrimSpace(text),
		"document markers": "%YAML 1.2\n---\n" + text + "...\n",
		"closing dashes":   "---\n" + text + "---\n",
		"trailing blanks":  strings.ReplaceAll(strings.ReplaceAll(text, "}\n", "} \t\n"), "200\n", "200\t# note\n"),
		"tab after colon":  strings.ReplaceAll(text, "steps: ", "steps:\t"),
		"UTF-16LE":         wide(binary.LittleEndian, "\ufeff"+text),
		"UTF-16BE":         wide(binary.BigEndian, "\ufeff"+text),
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(want, parseValid(t, saved), ignorePlaces); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestFreeFormValues(t *testing.T) {
	for text, want := range map[string]string{
		"1e-5": "1.0e-05", "3E+2": "300.0", ".5": "0.5", "+7": "7", "010": "10", "0x1F": "31", "1_000": "1000", "-0.0": "-0.0",
		"123456789012345678901234567890": "123456789012345678901234567890",
		`"1e-5"`:                         `"1e-5"`, "!!str 5": `"5"`, "no": `"no"`, "True": "true", "~": "null", "": "null",
		"2024-01-01": `"2024-01-01"`, "1:30": `"1:30"`, "1.2.3": `"1.2.3"`, "$(date)": `"$(date)"`, "${HOME}": `"${HOME}"`,
		"[0.2, 0.28]": "[0.2,0.28]", "{1: a, b: }": `{"1":"a","b":null}`, "[]": "[]", "{}": "{}", "\"a\tb\"": `"a\tb"`,
		"{<<: [{a: 1}, {a: 2, b: 2}], b: 3}": `{"a":1,"b":3}`, `{"<<": 1}`: `{"\u003c\u003c":1}`,
		"{at: http://host:80/x, pair: a:b}": `{"at":"http://host:80/x","pair":"a:b"}`,
	} {
		inFile := parseValid(t, smallestText+"    args:\n      x: "+text+"\n")
		overridden := parseValid(t, smallestText, "flow.0.args.x="+text)
		for _, f := range []*File{inFile, overridden} {
			if got, err := json.Marshal(f.Flow[0].Args["x"]); err != nil || string(got) != want {
				t.Errorf("%q is %s, %v; want %s", text, got, err, want)
			}
		}
	}
}

func TestOverrides(t *testing.T) {
	before := parseValid(t, fullText(t))
	for set, want := range map[string]string{
		"name=no":                                    `name: full -> "no"`,
		"steps=null":                                 "steps: 200 -> (not set)",
		"steps=1e3":                                  "steps: 200 -> 1000",
		"data.path=../d.jsonl":                       "data.path: /project/configs/data/sort.jsonl -> /d.jsonl",
		"workdir=.":                                  "workdir: /project -> /cwd",
		"models.trainer.replicas=4":                  "models.trainer.replicas: 1 -> 4",
		"models.trainer.resources.memory=2 GB":       "models.trainer.resources.memory: (not set) -> 2GB",
		"models.reward.actor=python:my.py:fn":        `models.reward.actor: "exec:/project/bin/reward:Reward" -> "python:/cwd/my.py:fn"`,
		"models.reward.actor=go:a:b:T":               `models.reward.actor: "exec:/project/bin/reward:Reward" -> "go:/cwd/a:b:T"`,
		"models.policy.python=env/python":            "models.policy.python: /project/configs/.venv/bin/python -> /cwd/env/python",
		"models.policy.config.dir=./out":             `models.policy.config.dir: "./as-typed" -> /cwd/out`,
		"models.policy.config.dir='./out'":           `models.policy.config.dir: "./as-typed" -> "./out"`,
		"models.policy.config.dir=org/model":         `models.policy.config.dir: "./as-typed" -> org/model`,
		"models.policy.config.rate=0.00001":          "",
		"models.policy.config.stop.2=a=b":            `models.policy.config.stop: ["</s>", "no"] -> ["</s>", "no", "a=b"]`,
		"models.policy.config.nested=1":              "models.policy.config.nested: (a mapping) -> 1",
		"models.reference.env.MASK=":                 `models.reference.env.MASK: "010" -> ""`,
		"models.reward.env.MAX_TOKENS=null":          `models.reward.env.MAX_TOKENS: (not set) -> "null"`,
		`models.policy.on.nvidia\.com/gpu=a100`:      `models.policy.on.nvidia.com/gpu: "true" -> a100`,
		"flow.0.route=stride":                        "flow.0.route: split -> stride",
		"flow.3.balance_by=prompt":                   "flow.3.balance_by: [prompt, response] -> [prompt]",
		"models.policy.resources={gpus: 1, cpus: 2}": "models.policy.resources.gpus: 0.5 -> 1\nmodels.policy.resources.memory: 1536MiB -> (not set)",
	} {
		if got := strings.Join(Diff(before, parseValid(t, fullText(t), set)), "\n"); got != want {
			t.Errorf("--set %s changes\n%s\nwant\n%s", set, got, want)
		}
	}
}

func TestOverridesAddAndRemove(t *testing.T) {
	f := parseValid(t, smallestText, "models.b.actor=builtin:y", "models.m=null", "flow.0.call=b.g", "flow.1.call=b.g",
		"flow.2={call: b.g}", "flow.3={call: b.h, name: 'b.g#2'}", "setup.0.run=make", "seed=1", "seed=2")
	var names []string
	for _, s := range f.Flow {
		names = append(names, s.Name)
	}
	if got := strings.Join(names, " "); got != "b.g b.g#3 b.g#4 b.g#2" {
		t.Errorf("stages are named %s", got)
	}
	if f.Model("m") != nil || f.Model("b").Actor.Name != "y" || f.Setup[0].Run != "make" || f.Seed != 2 {
		t.Errorf("got\n%s", f.YAML())
	}
}

func TestErrorfFindsTheNearestKey(t *testing.T) {
	f := parseValid(t, fullText(t), "models.reward.config.tolerance=high")
	for key, want := range map[string]string{
		"flow.2.call":                     "p.yaml:34:6: m",
		"flow.0.route":                    "p.yaml:28:5: m",
		"models.policy.config.stop.1":     "p.yaml:14:59: m",
		"models.policy.config.absent.key": "p.yaml:14:5: m",
		"models.reference.ranks":          "p.yaml:11:5: m",
		"models.reward.config.tolerance":  "--set models.reward.config.tolerance=high: m",
		"absent":                          "p.yaml: m",
	} {
		if err := f.Errorf(key, "%s", "m"); err.Error() != want {
			t.Errorf("%s: got %q, want %q", key, err, want)
		}
	}
}

func TestLoad(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	for name, text := range map[string]string{"my run.yml": smallestText, "large.yaml": strings.Repeat("#", maxFileBytes+1)} {
		if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	f, err := Load("my run.yml", "workdir=sub")
	if err != nil || f.Name != "my run" || f.Data.Paths[0].Path != filepath.Join(dir, "d.jsonl") || f.WorkDir != filepath.Join(dir, "sub") {
		t.Errorf("got %+v, %v", f, err)
	}
	for path, want := range map[string]string{
		"absent.yaml": "absent.yaml: cannot read the pipeline: no such file",
		".":           ".: cannot read the pipeline: is a directory",
		"large.yaml":  "large.yaml: the file is larger than the limit of 256 KiB",
	} {
		_, err := Load(path)
		if got, ok := errors.AsType[*Error](err); !ok || !strings.HasPrefix(got.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func barePaths(texts ...string) (paths []DataPath) {
	for _, text := range texts {
		paths = append(paths, DataPath{Path: text})
	}
	return paths
}
