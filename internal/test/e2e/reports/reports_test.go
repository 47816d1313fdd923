// Package reports_test reads what a run leaves for other tools, with those tools' own readers where it can.
package reports_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

func readWith(t *testing.T, script, dir string) (lines []map[string]float64) {
	t.Helper()
	command := exec.Command(Python(), filepath.Join("testdata", script), dir)
	command.Stderr = os.Stderr
	output, err := command.Output()
	Must(t, err)
	for line := range strings.Lines(string(output)) {
		var values map[string]float64
		Must(t, json.Unmarshal([]byte(line), &values))
		lines = append(lines, values)
	}
	return lines
}

func stepsOf(run Folder, name string) (steps []int) {
	for _, line := range Lines[struct{ Step int }](run, name) {
		steps = append(steps, line.Step)
	}
	return steps
}

func TestFilesAgreeAfterARollbackAndAResume(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	c, gate := e.Cluster(1, 1), e.Gate("gate", 5, 8)
	flags := Sets("data.prompts_per_step=8", "checkpoint.every_steps=4", "report={sample_every_steps: 3, sample_rows: 2}")
	client, run := c.Submit("run", Config("quickstart.yaml"), slices.Concat(flags, gate.Flags, Sets("steps=10"))...)
	gate.Await()
	run.AwaitStep(7)
	e.SignalDescendant(c.Actor("trainer", 0).PID, syscall.SIGKILL)
	Await(t, "the rollback", func() bool { return len(run.Events("rollback")) > 0 })
	gate.Open()
	client.Expect(0)
	client, _ = c.Submit("run", Config("quickstart.yaml"), slices.Concat(flags, Sets("steps=12"), []string{"--resume"})...)
	client.Expect(0)

	sameValues := func(board, metrics map[string]float64) bool {
		return maps.EqualFunc(board, metrics, func(a, b float64) bool { return float32(a) == float32(b) })
	}
	if board := readWith(t, "read_tensorboard.py", filepath.Join(run.Dir, "tensorboard")); len(board) != 12 || !slices.EqualFunc(board, run.Metrics(), sameValues) {
		t.Errorf("TensorBoard reads %v\nand metrics.jsonl has %v", board, run.Metrics())
	}
	if steps := stepsOf(run, "timings.jsonl"); !slices.Equal(steps, stepsOf(run, "metrics.jsonl")) {
		t.Errorf("there are timings of the steps %v", steps)
	}
	if steps := slices.Compact(stepsOf(run, "samples.jsonl")); !slices.Equal(steps, []int{1, 3, 6, 9, 10, 12}) {
		t.Errorf("there are samples of the steps %v", steps)
	}
	groups := map[string]int{}
	for _, row := range Lines[struct {
		Step int
		Note struct{ Group string } `json:"_sample"`
	}](run, "samples.jsonl") {
		groups[fmt.Sprint(row)]++
	}
	if sizes := slices.Compact(slices.Collect(maps.Values(groups))); !slices.Equal(sizes, []int{8}) {
		t.Errorf("the saved groups are not whole, and once each: %v", groups)
	}
	Contains(t, run.Read("samples.jsonl"), `"prompt":"`, `"response":"`, `"reward":`)
}

type traceEvent struct {
	Ph, Name, Cat string
	Pid, Tid      int
	Ts, Dur       int64
	Args          struct{ Name string }
}

func TestTheSlowStageIsNamedAndTraced(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	result := e.Head(0, slices.Concat([]string{"run", Config("quickstart.yaml"), "--out", "run", "--workers", "2"}, Sets(
		"steps=4", "data.prompts_per_step=8", "report.print_every_steps=3", "profile.models=trainer", "models.policy.spread=true",
		"models.slow.actor="+e.TestActor("Countdown"), "flow.5={call: slow.dawdle, args: {for: 1s}}"))...)
	Contains(t, result.Stderr, "step 3/4", "samples/s", "tokens/s", "idle: advantage", "bottleneck: slow.dawdle")
	run := e.Folder("run")
	Contains(t, run.Read("summary.json"), `"bottleneck": "slow.dawdle"`)

	var trace struct{ TraceEvents []traceEvent }
	Must(t, json.Unmarshal([]byte(run.Read("trace.json")), &trace))
	models, tracks, kinds, busyUntil := map[int]string{}, map[string]bool{}, map[string]bool{}, map[int]int64{}
	for _, event := range trace.TraceEvents {
		switch {
		case event.Name == "process_name":
			models[event.Pid] = event.Args.Name
		case event.Name == "thread_name":
			tracks[models[event.Pid]+" "+event.Args.Name] = true
		case event.Ph != "X" || event.Ts < busyUntil[event.Tid] || event.Dur <= 0:
			t.Errorf("%+v is no slice that follows the one before on its track", event)
		default:
			kinds[event.Cat], busyUntil[event.Tid] = true, event.Ts+event.Dur
		}
	}
	if !tracks["reward replica 2 rank 0"] || !tracks["trainer replica 1 rank 0"] || !kinds["compute"] || !kinds["fetch"] || !kinds["wait"] || !kinds["weight sync"] {
		t.Errorf("the trace has the tracks %v and the kinds %v", tracks, kinds)
	}

	profiles, _ := filepath.Glob(filepath.Join(run.Dir, "profiles", "*.cpu.pprof"))
	if len(profiles) != 2 || filepath.Base(profiles[1]) != "trainer.1.0.step-3.cpu.pprof" {
		t.Fatalf("the profiles are %q", profiles)
	}
	if heap := run.Read("profiles/trainer.0.0.step-3.heap.pprof"); !strings.HasPrefix(heap, "\x1f\x8b") {
		t.Error("the heap profile is not compressed as pprof's are")
	}
}

func TestWeightsAndBiasesGetsOneRunAcrossAResume(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	e.Vars = append(e.Vars, "WANDB_ERROR_REPORTING=false", "WANDB_MODE=offline", "WANDB_CONFIG_DIR="+e.Dir, "WANDB_CACHE_DIR="+e.Dir, "WANDB_DATA_DIR="+e.Dir)
	flags := Sets("data.prompts_per_step=8", "report.wandb={project: sorting, mode: offline, python: "+Python()+"}")
	e.Run("run", Config("quickstart.yaml"), append(flags, Sets("steps=3")...)...)
	run := e.Run("run", Config("quickstart.yaml"), append(flags, "--resume", "--set", "steps=5")...)

	logged, ids := readWith(t, "read_wandb.py", run.Dir), map[string]bool{}
	for _, values := range logged {
		maps.DeleteFunc(values, func(key string, _ float64) bool {
			if strings.HasPrefix(key, "run-") {
				ids[key] = true
			}
			return ids[key]
		})
	}
	if len(ids) != 1 || len(logged) != 5 || !slices.EqualFunc(logged, run.Metrics(), maps.Equal) {
		t.Errorf("the runs %v have logged %v\n%s", ids, logged, run.Read("logs/_wandb.0.0.log"))
	}
}

func TestPythonActorsAreProfiled(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	e.Write("project/slow.py", "def score(prompt: list[str]) -> list[float]:\n    return [1.0] * len(prompt)\n")
	run := e.Run("run", e.Pipeline(6, 1, "profile: {skip_steps: 0, active_steps: 1, repeat: 2}\n"+
		"models: {reward: {actor: \"python:slow.py:score\", python: "+Python()+"}}\nflow: [{call: reward.score}]"))
	profiles, _ := filepath.Glob(filepath.Join(run.Dir, "profiles", "*"))
	if len(profiles) != 2 || !strings.Contains(run.Read("profiles/reward.0.0.step-4.prof"), "slow.py") {
		t.Errorf("the profiles are %q", profiles)
	}
}
