// Package endings_test ends runs and calls in the ways that users' code and habits do, and looks at what is left.
package endings_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

func testdata(name string) string {
	return filepath.Join(Root(), "internal/test/e2e/endings/testdata", name)
}

func actor(name string) string { return fmt.Sprintf("%q", "python:"+testdata("actors.py")+":"+name) }

// quickstart returns its command, without periodic checkpoints, and with a reward that the file `trouble` breaks from step 4 on.
func quickstart(e *Env, out string, steps int, more ...string) []string {
	return slices.Concat([]string{e.Binary("./cmd/head"), "run", Config("quickstart.yaml"), "--out", out}, more, Sets(
		fmt.Sprint("steps=", steps), "checkpoint=null", "data.prompts_per_step=8", "save_rows=true", "retries={infrastructure: 1, user: 1}",
		fmt.Sprintf("models.reward={actor: %s, config: {trouble: %q, at: 4}}", actor("closeness"), e.Path("trouble")),
		fmt.Sprintf("evaluation={every_steps: 2, prompts: 4, data: {path: %q}, flow: [{call: policy.generate}, {call: reward.score}]}", Config("data/sort-held-out.jsonl"))))
}

func signalAll(signal syscall.Signal) func(*Env, *Process) {
	return func(e *Env, _ *Process) {
		for _, pid := range e.Alive() {
			e.SignalDescendant(pid, signal)
		}
	}
}

func signalHead(signals ...syscall.Signal) func(*Env, *Process) {
	return func(_ *Env, p *Process) {
		for _, signal := range signals {
			p.Signal(signal)
		}
	}
}

func TestWhateverEndsTheQuickstartItsStepsAreSaved(t *testing.T) {
	for _, c := range []struct {
		name, trouble string
		launcher      []string
		end           func(*Env, *Process)
		code          int
		state, reason string
	}{
		{name: "a reward that raises", trouble: "raise", code: 1, state: "failed", reason: "the reward is broken"},
		{name: "an evaluation that raises", trouble: "raise in evaluation", code: 1, state: "failed", reason: "eval:reward.score of step 4"},
		{name: "a spent retry budget", trouble: "die", code: 1, state: "failed", reason: "retries.infrastructure is 1"},
		{name: "a data error", trouble: "bad data", code: 2, state: "failed", reason: "no number"},
		{name: "Ctrl-C", end: signalHead(syscall.SIGINT), code: 1, state: "cancelled"},
		{name: "Ctrl-C in a pipe", launcher: []string{"bash", "-c", `trap : INT; "$@" 2>&1 | cat; exit ${PIPESTATUS[0]}`, "-"}, end: signalAll(syscall.SIGINT), code: 1, state: "cancelled"},
		{name: "a closed terminal", launcher: []string{Python(), testdata("terminal.py")}, end: signalHead(syscall.SIGUSR1), code: 1, state: "stopped", reason: "--resume"},
		{name: "SIGTERM and SIGHUP", end: signalHead(syscall.SIGTERM, syscall.SIGHUP), code: 1, state: "stopped", reason: "--resume"},
		{name: "SIGTERM to every process", end: signalAll(syscall.SIGTERM), code: 1, state: "stopped", reason: "--resume"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			e := NewFast(t)
			e.Write("trouble", c.trouble)
			p, run := e.Start(append(c.launcher, quickstart(e, "run", 1_000_000)...)...), e.Folder("run")
			if run.AwaitStep(3); c.end != nil {
				c.end(e, p)
			}
			p.Expect(c.code)
			e.RequireClean()
			summary, done := run.Summary(), run.Step()
			if manifest := run.Read(summary.Checkpoint + "/manifest.json"); summary.State != c.state || !strings.Contains(summary.Reason, c.reason) ||
				summary.Steps != done || !strings.Contains(manifest, fmt.Sprintf(`"step": %d,`, done)) {
				t.Fatalf("after %d steps the summary is %+v, and the manifest %q", done, summary, manifest)
			}
			Must(t, os.Remove(e.Path("trouble")))
			Contains(t, e.Start(quickstart(e, "run", done+2, "--resume")...).Expect(0).Stderr, fmt.Sprintf("from step %d;", done))
			e.Start(quickstart(e, "straight", done+2)...).Expect(0)
			if run.RequireWeights(e.Folder("straight").Weights()); run.Read("rows.jsonl") != e.Folder("straight").Read("rows.jsonl") {
				t.Error("the rows differ from an undisturbed run's")
			}
			if c.trouble != "" && run.Read("metrics.jsonl") != e.Folder("straight").Read("metrics.jsonl") && done%2 == 0 {
				t.Error("the metrics differ from an undisturbed run's")
			}
		})
	}
}

func trainer(class, config string) string {
	return fmt.Sprintf("models: {trainer: {actor: %s, trains: true, config: {%s}}}\nflow: [{call: trainer.train}]\n", actor(class), config)
}

func TestASecondCtrlCStopsAtOnce(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	p, run := e.StartHead("run", e.Pipeline(10, 1, trainer("Saver", "hang_at: 3")), "--out", "run"), e.Folder("run")
	Await(t, "the update to hang", func() bool { return strings.Contains(run.Read("logs/trainer.0.0.log"), "hanging") })
	p.Signal(syscall.SIGINT)
	p.AwaitLog("saving a checkpoint")
	Await(t, "the run to end", func() bool {
		p.Signal(syscall.SIGINT)
		return p.Ended()
	})
	Contains(t, p.Expect(1).Stderr, "was cancelled", "no step is saved")
	if e.RequireClean(); run.Summary().State != "cancelled" || run.Summary().Checkpoint != "" {
		t.Errorf("the summary is %+v", run.Summary())
	}
}

func TestCancelSavesUnlessToldNotTo(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	c, file := e.Cluster(1, 1), e.Pipeline(10, 1, "steps: 1000000\n"+trainer("Saver", ""))
	for i, flags := range [][]string{nil, {"--now"}} {
		p, run := c.Submit(fmt.Sprint("run", i), file)
		run.AwaitStep(3)
		c.Client(0, "cancel", append(flags, fmt.Sprint("r", i+1))...)
		p.Expect(1)
		if summary := run.Summary(); summary.State != "cancelled" || (summary.Checkpoint == "") != (flags != nil) {
			t.Errorf("with the flags %v the summary is %+v", flags, summary)
		}
	}
}

func TestSIGTERMToAWholeClusterSavesItsRuns(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	c := e.Cluster(3, 2)
	c.Client(0, "submit", e.Pipeline(10, 1, "steps: 1000000\n"+trainer("Saver", "")), "--out", e.Path("run"), "--detach")
	run := e.Folder("run")
	run.AwaitStep(3)
	signalAll(syscall.SIGTERM)(e, nil)
	Await(t, "all processes to end", func() bool { return len(e.Alive()) == 0 })
	if manifest := run.Read(run.Summary().Checkpoint + "/manifest.json"); !strings.Contains(manifest, fmt.Sprintf(`"step": %d,`, run.Step())) {
		t.Errorf("after %d steps the manifest is %q", run.Step(), manifest)
	}
}
