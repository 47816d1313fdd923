package conformance

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// run is what a command of the head left behind.
type run struct {
	out, output string
	code        int
}

func runHead(t *testing.T, args ...string) run {
	command := exec.CommandContext(patient(t), headBinary(), args...)
	command.Dir = root
	output, _ := command.CombinedOutput()
	return run{output: string(output), code: command.ProcessState.ExitCode()}
}

func runInto(t *testing.T, out string, wantCode int, file string, flags ...string) run {
	t.Helper()
	r := runHead(t, append([]string{"run", file, "--out", out}, flags...)...)
	if r.out = out; r.code != wantCode {
		t.Fatalf("the run exited with %d, not %d:\n%s", r.code, wantCode, r.output)
	}
	return r
}

func runPipeline(t *testing.T, wantCode int, file string, flags ...string) run {
	t.Helper()
	return runInto(t, filepath.Join(t.TempDir(), "out"), wantCode, file, flags...)
}

func (r run) read(pattern string) (text string) {
	for _, path := range must(filepath.Glob(filepath.Join(r.out, pattern))) {
		text += string(must(os.ReadFile(path)))
	}
	return text
}

// series returns a key's value on each line of a file.
func (r run) series(file, key string) (values []float64) {
	for line := range strings.Lines(r.read(file)) {
		var record map[string]any
		must(0, json.Unmarshal([]byte(line), &record))
		values = append(values, record[key].(float64))
	}
	return values
}

func (r run) digest() string {
	var summary struct {
		Digests map[string]string `json:"weights_sha256"`
	}
	must(0, json.Unmarshal([]byte(r.read("summary.json")), &summary))
	if summary.Digests["trainer"] == "" {
		panic("the summary has no digest")
	}
	return summary.Digests["trainer"]
}

func (r run) hooks(model string) (lines []string) {
	for line := range strings.Lines(r.read("logs/" + model + "*")) {
		if hook, ok := strings.CutPrefix(line, "hook: "); ok {
			lines = append(lines, strings.TrimSpace(hook))
		}
	}
	return lines
}

// learning writes a pipeline whose steps train on 1, 10, 100 and 1000. One of the trainer's replicas gets filler.
func learning(t *testing.T, trainer, policy host) string {
	dir := t.TempDir()
	must(0, os.WriteFile(filepath.Join(dir, "data.jsonl"), []byte("{\"n\":1}\n{\"n\":10}\n{\"n\":100}\n{\"n\":1000}\n"), 0o600))
	must(0, os.WriteFile(filepath.Join(dir, "pipeline.yaml"), fmt.Appendf(nil, `
version: 1
data: {path: data.jsonl, prompts_per_step: 1, shuffle: no}
models:
  policy: {actor: %q, replicas: 2, weights_from: trainer}
  trainer: {actor: %q, replicas: 2, trains: true}
flow:
  - {call: policy.look}
  - {call: trainer.train}
checkpoint: {every_steps: 2}
`, policy.ref("Learner"), trainer.ref("Learner")), 0o600))
	return filepath.Join(dir, "pipeline.yaml")
}

func TestWeightsCrossBetweenTheHosts(t *testing.T) {
	both := hosts()
	for _, sync := range []string{"store", "channel"} {
		t.Run(sync, func(t *testing.T) {
			var runs []run
			for i, trainer := range both {
				r := runPipeline(t, 0, learning(t, trainer, both[1-i]), "--workers", "2", "--set", "models.policy.sync="+sync)
				equal(t, "what the policy saw", r.series("metrics.jsonl", "total/mean"), []float64{0, 1, 11, 111})
				equal(t, "its versions", r.series("metrics.jsonl", "version/mean"), []float64{0, 1, 2, 3})
				equal(t, "the result", r.read("final/trainer/total"), "1111")
				mentions(t, r.hooks("trainer"), "setup", "save 2 2 1", "save 4 2 1", "close")
				if sync == "channel" {
					mentions(t, r.hooks("trainer"), "send 1 2 4 trainer")
				}
				runs = append(runs, r)
			}
			equal(t, "Python's digest against Go's", runs[1].digest(), runs[0].digest())
			equal(t, "Python's hooks against Go's", runs[1].hooks("trainer"), runs[0].hooks("trainer"))
		})
	}
}

func TestResumeLoadsAnotherLayout(t *testing.T) {
	onBothHosts(t, func(t *testing.T, h host) {
		file := learning(t, h, h)
		first := runPipeline(t, 0, file, "--set", "steps=2")
		r := runInto(t, first.out, 0, file, "--resume", "--set", "steps=4", "--set", "models.trainer.replicas=1")
		equal(t, "what the policy saw", r.series("metrics.jsonl", "total/mean"), []float64{0, 1, 11, 111})
		mentions(t, r.hooks("trainer"), "setup load 2 2 1")
	})
}

func TestInvalidDataEndsTheRunWithCode2(t *testing.T) {
	onBothHosts(t, func(t *testing.T, h host) {
		mentions(t, runPipeline(t, 2, learning(t, h, h), "--set", "flow.0.call=policy.refuse").output, "these rows are wrong")
	})
}

func TestAStalledActorDumpsItsStacks(t *testing.T) {
	onBothHosts(t, func(t *testing.T, h host) {
		r := runPipeline(t, 1, learning(t, h, h), "--set", "flow.0.call=policy.stall", "--set", "flow.0.deadline=1s", "--set", "retries.infrastructure=0")
		mentions(t, r.output, map[string]string{"go": "(*Learner).Stall", "python": " in stall"}[h.name])
	})
}
