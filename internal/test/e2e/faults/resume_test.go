package faults_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

// requireResumesAsIfUndisturbed takes a quickstart that was stopped two steps further.
func requireResumesAsIfUndisturbed(e *Env, run Folder) {
	e.T.Helper()
	stopped := run.Step()
	steps := Sets(fmt.Sprint("steps=", stopped+2))
	result := e.Head(0, append([]string{"run", Config("quickstart.yaml"), "--out", run.Dir, "--resume"}, steps...)...)
	Contains(e.T, result.Stderr, fmt.Sprintf("from step %d;", stopped))
	run.RequireWeights(e.Run("straight", Config("quickstart.yaml"), steps...).Weights())
}

func TestSIGTERMSavesALocalRun(t *testing.T) {
	e := NewFast(t)
	p := e.StartHead("run", Config("quickstart.yaml"), "--out", "run", "--set", "steps=1000000")
	run := e.Folder("run")
	run.AwaitStep(3)
	p.Signal(syscall.SIGTERM)
	Contains(t, p.Expect(1).Stderr, "stopped", "--resume")
	if e.RequireClean(); run.Summary().State != "stopped" {
		t.Errorf("summary: %+v", run.Summary())
	}
	requireResumesAsIfUndisturbed(e, run)
}

func TestCheckpointsComeWithTimeToo(t *testing.T) {
	e := NewFast(t)
	run := e.Run("run", quickstart.file, append(quickstart.flags, Sets("checkpoint={interval: 1ms}")...)...)
	if quickstart.requireUndisturbedResult(e, run); len(run.Events("checkpoint")) < 10 {
		t.Errorf("the checkpoints were %v", run.Events("checkpoint"))
	}
}

func TestALocalRunSurvivesItsWorker(t *testing.T) {
	e := NewFast(t)
	gate := e.Gate("last", quickstart.stages, quickstart.steps)
	p := e.StartHead(append([]string{"run", quickstart.file, "--out", "run"}, append(quickstart.flags, gate.Flags...)...)...)
	run := e.Folder("run")
	run.AwaitStep(10)
	for _, pid := range e.Alive() {
		if command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); strings.HasPrefix(string(command), "callboard-worker") {
			e.SignalDescendant(pid, syscall.SIGKILL)
		}
	}
	gate.Open()
	Contains(t, p.Expect(0).Stderr, "is lost")
	quickstart.requireUndisturbedResult(e, run)
	e.RequireClean()
}

func TestADamagedCheckpointIsNamedAndSkipped(t *testing.T) {
	for name, damage := range map[string]func(checkpoint string) error{
		"trainer/tiny-lm.safetensors fails its checksum": func(checkpoint string) error {
			file, err := os.OpenFile(checkpoint+"/trainer/tiny-lm.safetensors", os.O_WRONLY, 0)
			if err == nil {
				defer file.Close()
				_, err = file.WriteAt([]byte("rot"), 5000)
			}
			return err
		},
		"trainer/tiny-lm.safetensors is missing": func(checkpoint string) error { return os.RemoveAll(checkpoint + "/trainer") },
		"its manifest is unreadable":             func(checkpoint string) error { return os.Truncate(checkpoint+"/manifest.json", 40) },
	} {
		e := NewFast(t)
		run := e.Run("run", quickstart.file, append(quickstart.flags, Sets("steps=10")...)...)
		if kept, _ := filepath.Glob(run.Dir + "/checkpoints/*"); len(kept) != 2 {
			t.Fatalf("the checkpoints are %v", kept)
		}
		Must(t, damage(run.Dir+"/checkpoints/step-00000010-attempt-0"))
		result := e.Head(0, append([]string{"run", quickstart.file, "--out", "run", "--resume"}, quickstart.flags...)...)
		Contains(t, result.Stderr, "step-00000010-attempt-0 is damaged", name, "from step 8")
		quickstart.requireUndisturbedResult(e, run)
		if _, err := os.Stat(run.Dir + "/checkpoints/step-00000010-attempt-0.damaged"); err != nil {
			t.Error(err)
		}
	}
}

func TestResumeWithAnotherLayout(t *testing.T) {
	e := NewFast(t)
	e.Run("run", quickstart.file, Sets("steps=3")...)
	resume := []string{"run", quickstart.file, "--out", "run", "--resume"}
	Contains(t, e.Head(2, append(resume, Sets("steps=2")...)...).Stderr, "past the run's 2 steps")
	Contains(t, e.Head(2, append(resume, Sets("steps=5", "save_rows=true")...)...).Stderr, "must train the same models")
	Contains(t, e.Head(0, append(resume, Sets("steps=5", "models.trainer.replicas=3")...)...).Stderr, "from step 3", "models.trainer.replicas: 2 -> 3")
	e.Folder("run").Weights()
}

func TestAResumeDestroysNothing(t *testing.T) {
	e := NewFast(t)
	run := e.Run("run", quickstart.file, append(quickstart.flags, Sets("steps=8")...)...)
	resume := func(code int, out, file string, sets ...string) string {
		return e.Head(code, slices.Concat([]string{"run", file, "--out", out, "--resume"}, quickstart.flags, Sets(sets...))...).Stderr
	}
	Contains(t, resume(2, "run", Config("score.yaml")), "it holds trainer")
	resume(2, "run", quickstart.file, "models.trainer.config.hidden=64", "models.policy.config.hidden=64")
	if saved := run.Read("final/config.yaml"); saved == "" || strings.Contains(saved, "hidden") {
		t.Errorf("after a resume that failed, the last checkpoint's config is %q", saved)
	}

	// All that is left of the run is a link to its last checkpoint.
	const name = "/checkpoints/step-00000008-attempt-0"
	Must(t, errors.Join(os.MkdirAll(e.Path("moved", "checkpoints"), 0o755), os.Symlink(run.Dir+name, e.Path("moved")+name)))
	Contains(t, resume(0, "moved", quickstart.file), "from step 8")
	Must(t, os.Remove(run.Dir+"/config.yaml"))
	Contains(t, resume(0, "run", quickstart.file), "from step 8", "steps: 8 -> 30")
	if quickstart.requireUndisturbedResult(e, run); e.Folder("moved").Summary().WeightsSHA256["trainer"] != run.Weights() {
		t.Error("the moved checkpoint led to other weights")
	}
}

func TestRowsAreSavedOnceWhateverIsKilled(t *testing.T) {
	e := New(t)
	c := e.Cluster(1, 2)
	gate := e.Gate("middle", 1, 14)
	file := e.Pipeline(60, 3, "save_rows: true\ncheckpoint: {every_steps: 5}\nmodels: {maker: {actor: $Bulk, config: {width: 1}}}\nflow: [{call: maker.make}]\n")
	p, run := c.Submit("run", file, gate.Flags...)
	gate.Await()
	run.AwaitStep(13)
	for _, model := range []string{"_data", "_rows"} {
		e.SignalDescendant(c.Actor(model, 0).PID, syscall.SIGKILL)
	}
	Await(t, "a rollback", func() bool { return len(run.Events("rollback")) > 0 })
	gate.Open()
	p.Expect(0)
	if want := e.Run("undisturbed", file).Read("rows.jsonl"); run.Read("rows.jsonl") != want || strings.Count(want, "\n") != 60 {
		t.Errorf("the rows are\n%s", run.Read("rows.jsonl"))
	}
}
