package conformance

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/callboard/callboard/internal/test/harness"
)

// series returns a key's value on each line of a file.
func series(run harness.Folder, file, key string) (values []float64) {
	for _, record := range harness.Lines[map[string]any](run, file) {
		values = append(values, record[key].(float64))
	}
	return values
}

func logsOf(run harness.Folder, model string) (text string) {
	for _, path := range must(filepath.Glob(filepath.Join(run.Dir, "logs", model+"*"))) {
		text += string(must(os.ReadFile(path)))
	}
	return text
}

func hookUses(run harness.Folder, model string) (uses []string) {
	for line := range strings.Lines(logsOf(run, model)) {
		if use, ok := strings.CutPrefix(line, "hook: "); ok {
			uses = append(uses, strings.TrimSpace(use))
		}
	}
	return uses
}

// failure returns what a run that ends with this code tells its user.
func failure(e *harness.Env, code int, file string, overrides ...string) string {
	return e.Head(code, append([]string{"run", file, "--out", "failed"}, harness.Sets(overrides...)...)...).Stderr
}

// learning writes a pipeline whose steps train on 1, 10, 100 and 1000. One of the trainer's replicas gets filler.
func learning(e *harness.Env, trainer, policy host) string {
	e.Write("data.jsonl", "{\"n\":1}\n{\"n\":10}\n{\"n\":100}\n{\"n\":1000}\n")
	return e.Write("pipeline.yaml", fmt.Sprintf(`
version: 1
data: {path: data.jsonl, prompts_per_step: 1, shuffle: no}
models:
  policy: {actor: %q, replicas: 2, weights_from: trainer}
  trainer: {actor: %q, replicas: 2, trains: true}
flow:
  - {call: policy.look}
  - {call: trainer.train}
checkpoint: {every_steps: 2}
`, policy.ref("Learner"), trainer.ref("Learner")))
}

func TestWeightsCrossBetweenTheHosts(t *testing.T) {
	colocated := harness.Sets("models.policy.colocate=a", "models.trainer.colocate=a", "models.policy.resources.gpus=1", "models.trainer.resources.gpus=1")
	for name, c := range map[string]struct{ flags, uses []string }{
		"store":     {},
		"channel":   {harness.Sets("models.policy.sync=channel"), []string{"send 1 2 4 trainer"}},
		"colocated": {append(colocated, "--simulate-gpus", "1"), []string{"offload", "onload"}},
	} {
		t.Run(name, func(t *testing.T) {
			e, both := harness.NewFast(t), hosts()
			var digests []string
			for i, trainer := range both {
				run := e.Run(trainer.name, learning(e, trainer, both[1-i]), append(c.flags, "--workers", "2")...)
				equal(t, "what the policy saw", series(run, "metrics.jsonl", "total/mean"), []float64{0, 1, 11, 111})
				equal(t, "its versions", series(run, "metrics.jsonl", "version/mean"), []float64{0, 1, 2, 3})
				equal(t, "the result", run.Read("final/trainer/total"), "1111")
				mentions(t, hookUses(run, "trainer"), append(c.uses, "setup", "save 2 2 1", "save 4 2 1", "close")...)
				digests = append(digests, run.Weights())
			}
			equal(t, "Python's digest against Go's", digests[1], digests[0])
		})
	}
}

func TestOriginsCrossBetweenTheHostsAndDroppedRowsDoNot(t *testing.T) {
	e, both := harness.NewFast(t), hosts()
	e.Write("data.jsonl", strings.Repeat(`{"text":"ab"}`+"\n", 500)+`{"text":"abcdef"}`+"\n"+strings.Repeat(`{"text":"ab"}`+"\n", 3))
	for i, first := range both {
		// The first step's frames go through the stores, and the second's are small enough to be gathered.
		run := e.Run(first.name, e.Write("pipeline.yaml", fmt.Sprintf(`
version: 1
data: {path: data.jsonl, prompts_per_step: 500, samples_per_prompt: 2, shuffle: no}
models: {a: {actor: %q, replicas: 2}, b: {actor: %q, replicas: 3}}
flow:
  - {call: a.spell, route: stride, cast: bf16}
  - {call: b.warm}
  - {call: a.warm, inputs: {tokens: passed}, outputs: {passed: again}}
save_rows: true
`, first.ref("Subject"), both[1-i].ref("Subject"))), "--workers", "2")
		for key, want := range map[string][]float64{"a/heat": {4500, 27}, "b/heat": {4500, 27}, "tokens/length": {2, 2}, "data/dropped_prompts": {0, 1}} {
			equal(t, key, series(run, "metrics.jsonl", key), want)
		}
		equal(t, "the rows saved", strings.Count(run.Read("rows.jsonl"), "\n"), 1006)
		mentions(t, run.Read("events.jsonl"), "data record 501", "abcdef is too long")
	}
}

func TestResumeLoadsAnotherLayout(t *testing.T) {
	onBothHosts(t, func(t *testing.T, h host) {
		e := harness.NewFast(t)
		e.Run("out", learning(e, h, h), "--set", "steps=2")
		run := e.Run("out", "pipeline.yaml", append(harness.Sets("steps=4", "models.trainer.replicas=1"), "--resume")...)
		equal(t, "what the policy saw", series(run, "metrics.jsonl", "total/mean"), []float64{0, 1, 11, 111})
		mentions(t, hookUses(run, "trainer"), "setup load 2 2 1")
	})
}

func TestInvalidDataEndsTheRunWithCode2(t *testing.T) {
	onBothHosts(t, func(t *testing.T, h host) {
		e := harness.NewFast(t)
		mentions(t, failure(e, 2, learning(e, h, h), "flow.0.call=policy.refuse"), "these rows are wrong")
	})
}

func TestAStalledActorDumpsItsStacks(t *testing.T) {
	onBothHosts(t, func(t *testing.T, h host) {
		e := harness.NewFast(t)
		told := failure(e, 1, learning(e, h, h), "flow.0.call=policy.stall", "flow.0.deadline=1s", "retries.infrastructure=0")
		mentions(t, told, map[string]string{"go": "(*Learner).Stall", "python": " in stall"}[h.name])
	})
}
