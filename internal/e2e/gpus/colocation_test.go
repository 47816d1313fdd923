// Package gpus_test tests the use of GPUs with real heads, workers and actors.
// The GPUs are simulated ones, or those of a stand-in for the driver's library.
package gpus_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	. "github.com/callboard/callboard/internal/e2e/harness"
)

const steps = 6

var (
	quickstart = Config("quickstart.yaml")
	short      = Sets(fmt.Sprint("steps=", steps), "checkpoint.every_steps=2", "data.prompts_per_step=16")
	oneGPUEach = Sets("models.policy.resources.gpus=1", "models.trainer.resources.gpus=1")
	colocated  = slices.Concat(short, oneGPUEach, Sets("models.policy.colocate=pair", "models.trainer.colocate=pair"), []string{"--simulate-gpus", "2"})
)

func gpuActor(e *Env, name string) string {
	return fmt.Sprintf("exec:%s:%s", e.Binary("./internal/e2e/gpus/gpuactors"), name)
}

func TestColocatedModelsTakeTurnsAndLearnTheSame(t *testing.T) {
	e := NewFast(t)
	want := e.Run("apart", quickstart, short...).Weights()
	e.Run("together", quickstart, colocated...).RequireWeights(want)

	watched := func(name string, overrides ...string) (Folder, []entry) {
		for _, model := range []string{"policy", "trainer"} {
			overrides = append(overrides, fmt.Sprintf("models.%s.actor=%s", model, gpuActor(e, "Watched")), fmt.Sprintf("models.%s.config.journal=%s", model, e.Path(name+".jsonl")))
		}
		return e.Run(name, quickstart, slices.Concat(colocated, Sets(overrides...))...), Lines[entry](e.Folder("."), name+".jsonl")
	}
	run, journal := watched("store")
	run.RequireWeights(want)
	replay(t, journal, 0)

	run, journal = watched("channel", "models.policy.sync=channel")
	run.RequireWeights(want)
	replay(t, journal, steps)

	run, journal = watched("stale", "max_staleness=1")
	run.RequireWeights(e.Run("stale apart", quickstart, slices.Concat(short, Sets("max_staleness=1"))...).Weights())
	replay(t, journal, 0)
	e.RequireClean()
}

// entry is a line of the Watched actor's journal.
type entry struct {
	Model, Action string
	GPU           int
	Parts         []string
	Ended         bool
}

// replay checks that on each GPU the two models are resident together this often, with only their weights, and for a sync.
func replay(t *testing.T, journal []entry, meetings int) {
	t.Helper()
	for gpu := range 2 {
		g := residence{parts: map[string]map[string]bool{"policy": {}, "trainer": {}}, unused: map[string]bool{}}
		var history strings.Builder
		for _, e := range journal {
			if e.GPU != gpu {
				continue
			}
			fmt.Fprintf(&history, "%+v\n", e)
			if fault := g.apply(e); fault != "" {
				t.Fatalf("%s:\n%s", fault, &history)
			}
		}
		if g.meetings != meetings || g.computed != 2*steps {
			t.Fatalf("the models met %d times, not %d, and computed %d times:\n%s", g.meetings, meetings, g.computed, &history)
		}
	}
}

// residence is one GPU. A part counts from the start of its onload to the end of its offload.
type residence struct {
	parts map[string]map[string]bool
	// unused marks a model that has done nothing since its last onload.
	unused             map[string]bool
	synced             bool
	meetings, computed int
}

func (r *residence) together() bool { return len(r.parts["policy"]) > 0 && len(r.parts["trainer"]) > 0 }

func (r *residence) apply(e entry) (fault string) {
	own, wereTogether := r.parts[e.Model], r.together()
	switch {
	case e.Action == "setup", e.Action == "onload":
		r.unused[e.Model] = e.Action == "onload"
		for _, part := range e.Parts {
			own[part] = true
		}
	case e.Action == "offload" && r.unused[e.Model]:
		return "it was onloaded for nothing"
	case e.Action == "offload":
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
	case r.together() && len(r.parts["policy"])+len(r.parts["trainer"]) > 2, r.together() && !(r.parts["policy"]["weights"] && r.parts["trainer"]["weights"]):
		return "more than their weights are resident together"
	case r.together() && !wereTogether:
		r.meetings, r.synced = r.meetings+1, false
	case wereTogether && !r.together() && !r.synced:
		return "they were resident together without a sync"
	}
	return ""
}
