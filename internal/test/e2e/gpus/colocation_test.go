// Package gpus_test tests the use of GPUs with real heads, workers and actors.
// The GPUs are simulated ones, or those of a stand-in for the driver's library.
package gpus_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

const steps = 6

var (
	quickstart = Config("quickstart.yaml")
	short      = Sets(fmt.Sprint("steps=", steps), "checkpoint.every_steps=2", "data.prompts_per_step=16")
	oneGPUEach = Sets("models.policy.resources.gpus=1", "models.trainer.resources.gpus=1")
	colocated  = slices.Concat(short, oneGPUEach, Sets("models.policy.colocate=pair", "models.trainer.colocate=pair"))
	twoGPUs    = []string{"--simulate-gpus", "2"}
)

func gpuActor(e *Env, name string) string {
	return fmt.Sprintf("exec:%s:%s", e.Binary("./internal/test/e2e/gpus/gpuactors"), name)
}

// watched returns the flags that have policy and trainer keep a journal under this name.
func watched(e *Env, name string, overrides ...string) []string {
	for _, model := range []string{"policy", "trainer"} {
		overrides = append(overrides, fmt.Sprintf("models.%s.actor=%s", model, gpuActor(e, "Watched")), fmt.Sprintf("models.%s.config.journal=%s", model, e.Path(name+".jsonl")))
	}
	return Sets(overrides...)
}

func TestColocatedModelsTakeTurnsAndLearnTheSame(t *testing.T) {
	e := NewFast(t)
	want := e.Run("apart", quickstart, short...).Weights()
	e.Run("together", quickstart, slices.Concat(colocated, twoGPUs)...).RequireWeights(want)

	for _, c := range []struct {
		override, weights string
		meetings          int
	}{
		{"models.policy.sync=store", want, 0},
		{"models.policy.sync=channel", want, steps},
		{"max_staleness=1", e.Run("stale", quickstart, slices.Concat(short, Sets("max_staleness=1"))...).Weights(), 0},
	} {
		e.Run(c.override, quickstart, slices.Concat(colocated, twoGPUs, watched(e, c.override, c.override))...).RequireWeights(c.weights)
		for gpu := range 2 {
			if r := replay(e, c.override, gpu); r.meetings != c.meetings || r.computed != 2*steps || r.wasted != 0 {
				t.Errorf("with %s, GPU %d ends as %+v", c.override, gpu, r)
			}
		}
	}
	e.RequireClean()
}

func TestAKilledModelWaitsItsTurnToStartAgain(t *testing.T) {
	e := NewFast(t)
	want := e.Run("undisturbed", quickstart, short...).Weights()
	c := e.Cluster(1, 1, twoGPUs...)
	for victim, sync := range map[string]string{"policy": "channel", "trainer": "store"} {
		gate := c.Gate(victim, 5, 4)
		client, run := c.Submit(victim, quickstart, slices.Concat(colocated, gate.Flags, watched(e, victim, "models.policy.sync="+sync))...)
		run.AwaitStep(3)
		killed := c.Actor(victim, 1).PID
		c.SignalDescendant(killed, syscall.SIGKILL)
		Await(t, "the actor's successor", func() bool { return c.Actor(victim, 1).PID != killed })
		gate.Open()
		client.Expect(0)
		run.RequireWeights(want)
		for gpu := range 2 {
			// The other replica may take a dead policy's rows, so only the trainer's count is sure.
			if r := replay(e, victim, gpu); r.computed <= steps {
				t.Errorf("after the %s was killed, GPU %d ends as %+v", victim, gpu, r)
			}
		}
	}
}

// entry is a line of the Watched actor's journal.
type entry struct {
	Model, Action string
	PID, GPU      int
	Parts         []string
	Ended         bool
}

// replay fails the test if the two models ever share a GPU with more than their weights, or to do anything but sync.
func replay(e *Env, name string, gpu int) *residence {
	e.T.Helper()
	journal := slices.DeleteFunc(Lines[entry](e.Folder("."), name+".jsonl"), func(line entry) bool { return line.GPU != gpu })
	r := &residence{parts: map[string]map[string]bool{"policy": {}, "trainer": {}}, unused: map[string]bool{}}
	var history strings.Builder
	for i, line := range journal {
		fmt.Fprintf(&history, "%+v\n", line)
		if fault := r.apply(line); fault != "" {
			e.T.Fatalf("in %s, %s:\n%s", name, fault, &history)
		}
		// A process that has died holds nothing.
		rest := journal[i+1:]
		if next := slices.IndexFunc(rest, func(later entry) bool { return later.Model == line.Model }); next >= 0 && rest[next].PID != line.PID {
			clear(r.parts[line.Model])
		}
	}
	return r
}

// residence is one GPU. A part counts from the start of its onload to the end of its offload.
type residence struct {
	parts map[string]map[string]bool
	// unused marks a model that has done nothing since its last onload.
	unused             map[string]bool
	synced             bool
	meetings, computed int
	// wasted counts onloads for nothing, and meetings without a sync.
	wasted int
}

func (r *residence) together() bool { return len(r.parts["policy"]) > 0 && len(r.parts["trainer"]) > 0 }

func onlyWeights(parts map[string]bool) bool { return len(parts) == 1 && parts["weights"] }

func (r *residence) apply(e entry) (fault string) {
	own, wereTogether := r.parts[e.Model], r.together()
	switch {
	case e.Action == "setup", e.Action == "onload":
		r.unused[e.Model] = e.Action == "onload"
		for _, part := range e.Parts {
			own[part] = true
		}
	case e.Action == "offload":
		if e.Ended && r.unused[e.Model] {
			r.wasted++
		}
		maps.DeleteFunc(own, func(part string, _ bool) bool { return e.Ended && slices.Contains(e.Parts, part) })
	case !own["weights"], e.Action == "compute" && len(own) < 3:
		return "it works without its parts"
	case wereTogether && e.Action != "sync":
		return "it works while the other is resident"
	default:
		r.unused[e.Model], r.synced = false, r.synced || e.Action == "sync"
		if e.Action == "compute" && e.Ended {
			r.computed++
		}
	}
	switch {
	case r.together() && (!onlyWeights(r.parts["policy"]) || !onlyWeights(r.parts["trainer"])):
		return "more than their weights are resident together"
	case r.together() && !wereTogether:
		r.meetings, r.synced = r.meetings+1, false
	case wereTogether && !r.together() && !r.synced:
		r.wasted++
	}
	return ""
}
