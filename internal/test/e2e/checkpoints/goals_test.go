// Package checkpoints_test picks, forks, evaluates and exports checkpoints, and stops runs early.
package checkpoints_test

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

func actor(name string) string {
	return fmt.Sprintf("%q", "python:"+filepath.Join(Root(), "internal/test/e2e/checkpoints/testdata/actors.py")+":"+name)
}

// scripted writes a pipeline of 12 steps that is evaluated after each. Step 2 is its lowest, step 5 the first of its highest, and step 4 is not finite.
func scripted(e *Env, more string) string {
	model := fmt.Sprintf("actor: %s, config: {signals: %q, qualities: ['0', '2', '1', '3', 'nan', '7', '6', '7', '5', '4', '4', '4', '4']}", actor("Scripted"), e.Path())
	e.Write("project/held-out.jsonl", `{"prompt": "1"}`+"\n"+`{"prompt": "2"}`+"\n")
	return e.Pipeline(10, 2, fmt.Sprintf(`steps: 12
models: {policy: {%s, weights_from: trainer}, trainer: {%[1]s, trains: true}}
flow: [{call: policy.rate}, {call: trainer.train}]
evaluation: {every_steps: 1, data: {path: held-out.jsonl}, flow: [{call: policy.rate}]}
%s
`, model, more))
}

func savedSteps(t *testing.T, run Folder) (steps []int) {
	t.Helper()
	entries, err := os.ReadDir(filepath.Join(run.Dir, "checkpoints"))
	Must(t, err)
	for _, entry := range entries {
		var step int
		_, err := fmt.Sscanf(entry.Name(), "step-%d", &step)
		Must(t, err)
		steps = append(steps, step)
	}
	return steps
}

func requireBest(t *testing.T, run Folder, step int) {
	t.Helper()
	if linked := run.Read("best/trainer/seen.json"); run.Summary().Best.Step != step || !strings.HasPrefix(linked, fmt.Sprintf("[%d.0,", step)) {
		t.Errorf("the best is %+v and its link leads to %q, want step %d", run.Summary().Best, linked, step)
	}
}

func TestGoals(t *testing.T) {
	for _, c := range []struct {
		keys        string
		steps, best int
		saved       []int
	}{
		{"checkpoint: {best: eval/quality/mean, every_steps: 4}", 12, 5, []int{5, 8, 12}},
		{"checkpoint: {best: eval/policy/loss, keep: 1}", 12, 2, []int{2, 12}},
		{"checkpoint: {best: 'highest:eval/policy/loss'}\nstop_when: {metric: eval/quality/mean, patience: 3}", 8, 5, []int{5, 8}},
		{"checkpoint: {best: eval/quality/mean}\nstop_when: {metric: eval/quality/mean, at_most: 1}", 2, 2, []int{2}},
		{"checkpoint: {best: 'lowest:eval/quality/mean'}\nstop_when: {metric: eval/quality/mean, at_least: 7, patience: 9}", 5, 2, []int{2, 5}},
		// A step's own metrics are of the weights before it.
		{"checkpoint: {best: quality/mean}\nstop_when: {metric: quality/mean, at_least: 3}", 4, 4, []int{4}},
	} {
		t.Run(c.keys, func(t *testing.T) {
			t.Parallel()
			e := NewFast(t)
			file := scripted(e, c.keys)
			result, run := e.Head(0, "run", file, "--out", "run"), e.Folder("run")
			Contains(t, result.Stdout, fmt.Sprintf("best: step %d,", c.best), fmt.Sprintf("succeeded: %d steps", c.steps))
			if requireBest(t, run, c.best); run.Step() != c.steps || !slices.Equal(savedSteps(t, run), c.saved) {
				t.Errorf("the run has %d steps, and has saved %v", run.Step(), savedSteps(t, run))
			}
			run.RequireWeights(e.Run("straight", file, Sets(fmt.Sprint("steps=", c.steps), "stop_when=null", "checkpoint=null")...).Weights())
		})
	}
}

const patient = "report: {sample_every_steps: 1}\ncheckpoint: {best: eval/quality/mean, every_steps: 2}\nstop_when: {metric: eval/quality/mean, patience: 3}"

func requireAlike(t *testing.T, run, calm Folder) {
	t.Helper()
	requireBest(t, run, calm.Summary().Best.Step)
	if run.RequireWeights(calm.Weights()); run.Read("metrics.jsonl") != calm.Read("metrics.jsonl") || run.Summary().Reason != calm.Summary().Reason || run.Summary().CutShort != 0 {
		t.Errorf("the run has ended as %+v, with the metrics\n%s\nand an undisturbed one as %+v", run.Summary(), run.Read("metrics.jsonl"), calm.Summary())
	}
	if !strings.HasSuffix(calm.Read("samples.jsonl"), run.Read("samples.jsonl")) || run.Read("samples.jsonl") == "" { // a fork has only its own
		t.Errorf("the run has the samples\n%s", run.Read("samples.jsonl"))
	}
}

func TestGoalsGiveTheSameThroughKillsAndResumes(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	file := scripted(e, patient)
	calm, run := e.Run("calm", file), e.Folder("run")
	// The best step's evaluation fails, and the whole command is killed in a later one and in the last.
	e.Write("break-5", "")
	Contains(t, e.Head(2, "run", file, "--out", "run").Stderr, "the evaluation is broken", "saved up to step 5")
	requireBest(t, run, 3)
	Must(t, os.Remove(e.Path("break-5")))
	for _, step := range []string{"7", "8"} {
		e.Write("hold-"+step, "")
		p := e.StartHead("run", file, "--out", "run", "--resume")
		Await(t, "the evaluation of step "+step, func() bool { _, err := os.Stat(e.Path("held-" + step)); return err == nil })
		for _, pid := range e.Alive() {
			e.SignalDescendant(pid, syscall.SIGKILL)
		}
		p.Wait()
		Must(t, os.Remove(e.Path("hold-"+step)))
		Await(t, "the processes to end", func() bool { return len(e.Alive()) == 0 })
		left, _ := filepath.Glob(e.Path("tmp", "callboard-*"))
		for _, dir := range left {
			Must(t, os.RemoveAll(dir))
		}
	}
	for range 2 { // the second finds nothing left to do
		Contains(t, e.Head(0, "run", file, "--out", "run", "--resume").Stdout, "eval/quality/mean was highest at step 5")
		requireAlike(t, run, calm)
	}
	e.Head(0, "run", file, "--out", "run", "--resume", "--set", "stop_when.patience=5")
	if requireBest(t, run, 5); run.Step() != 10 {
		t.Errorf("with more patience the run has ended at step %d", run.Step())
	}
}

func TestGoalsGiveTheSameThroughTheDeathsOfALeaderAndATrainer(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	e.Write("hold-7", "")
	c, file := e.Cluster(3, 1), scripted(e, patient)
	p, run := c.Submit("run", file)
	Await(t, "the evaluation of step 7", func() bool { _, err := os.Stat(e.Path("held-7")); return err == nil })
	e.SignalDescendant(c.Actor("trainer", 0).PID, syscall.SIGKILL)
	c.Leader().Kill()
	Must(t, os.Remove(e.Path("hold-7")))
	p.Expect(0)
	requireAlike(t, run, e.Run("calm", file))

	// On a cluster, a run's id stands for its folder.
	Contains(t, c.Client(0, "eval", "r1@best", "--json").Stdout, `"eval/quality/mean":7`)
	c.Client(0, "export", "r1@best", "model")
	p, fork := c.Submit("fork", file, "--from", "r1@best")
	p.Expect(0)
	requireAlike(t, fork, run)
	if left, _ := filepath.Glob(e.Path("run", ".callboard", "eval-*")); left != nil {
		t.Errorf("the evaluation has left %v", left)
	}
}

func TestARunThatStopsByAStepsOwnMetricIsStillEvaluated(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	run := e.Run("run", scripted(e, "stop_when: {metric: quality/mean, at_least: 2}"), Sets("evaluation.every_steps=0")...)
	if figures := run.Summary().Metrics; run.Step() != 2 || figures["eval/quality/mean"] != 1.0 {
		t.Errorf("the run has ended at step %d with %v", run.Step(), figures)
	}
}

func TestAMetricThatDoesNotExistEndsTheRunAndLosesNothing(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	file := scripted(e, patient)
	Contains(t, e.Head(2, "check", file, "--set", "checkpoint.best=eval/quality").Stderr, "name one, such as eval/quality/mean")
	Contains(t, e.Head(2, "run", file, "--out", "own", "--set", "checkpoint.best=qualty/mean", "--set", "stop_when=null").Stderr, "after step 10", `did you mean "quality/mean"?`)
	Contains(t, e.Head(2, "run", file, "--out", "run", "--set", "stop_when.metric=eval/qualty/mean").Stderr, "stop_when.metric", `did you mean "eval/quality/mean"?`, "saved up to step 1")
	e.Head(0, "run", file, "--out", "run", "--resume")
	requireAlike(t, e.Folder("run"), e.Run("calm", file))
}

func TestASlipInAGoalCostsNoBestCheckpoint(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	file := scripted(e, "checkpoint: {best: eval/quality/mean, keep: 1}")
	run := e.Run("run", file, "--set", "steps=8")
	resume := []string{"run", file, "--out", "run", "--resume", "--set"}
	for range 2 { // the second time no step is left
		Contains(t, e.Head(2, append(resume, "checkpoint.best=eval/qq/mean", "--set", "steps=9")...).Stderr, "change that key")
	}
	e.Head(0, append(resume, "checkpoint.best=null", "--set", "steps=10")...)
	requireBest(t, run, 5)
	e.Head(0, append(resume, "steps=12")...)
	if requireBest(t, run, 5); !slices.Equal(savedSteps(t, run), []int{5, 12}) {
		t.Errorf("the run has kept %v", savedSteps(t, run))
	}
}

func TestGoalsStartAnewWhereTheyAreMeasuredOtherwise(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	file := scripted(e, "checkpoint: {best: eval/quality/mean}\nstop_when: {metric: eval/quality/mean, at_least: 7}")
	e.Run("origin", file)
	e.Write("other.jsonl", `{"prompt": "3"}`)
	for change, steps := range map[string]int{"evaluation.data.path=other.jsonl": 7, "evaluation.samples_per_prompt=2": 7, "evaluation.flow.0.route=stride": 5} {
		fork := e.Run(change, file, "--from", "origin", "--new-data", "--set", change)
		if requireBest(t, fork, steps); fork.Step() != steps {
			t.Errorf("with %s the fork has ended at step %d", change, fork.Step())
		}
	}
}

func TestARunThatOnlyScoresReportsOverAllRows(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	// The last step is short, and a fifth of the rows have no reward, so a mean of the steps' means would be wrong.
	file := e.Pipeline(23, 7, fmt.Sprintf("models: {reward: {actor: %s, replicas: 2}}\nflow: [{call: reward.score}]\nsave_rows: true", actor("number")))
	e.Run("run", file, "--set", "steps=2")
	lines := strings.Split(strings.TrimSpace(e.Head(0, "run", file, "--out", "run", "--resume").Stdout), "\n")
	const mean = (253.0 - 50) / 18
	if figures := e.Folder("run").Summary().Metrics; math.Abs(figures["reward/mean"].(float64)-mean) > 1e-9 || figures["reward/none"] != 5.0 || figures["reward/max"] != 22.0 {
		t.Errorf("the summary has %v, want a mean of %v", figures, mean)
	}
	if last := lines[len(lines)-1]; last != "over all 23 rows:  reward/mean 11.28" {
		t.Errorf("the last line is %q", last)
	}
}
