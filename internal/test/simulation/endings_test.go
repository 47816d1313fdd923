package simulation

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/run/history"
)

// doom ends a run once. The run is then resumed.
type doom struct {
	// From step on, each call of the stage fails with code. Without a stage, the run is cancelled.
	stage string
	step  int64
	code  wire.Failure_Code
	// trained is the furthest step that any trainer has learned from.
	trained int64
	// spoils means that the failure may cost a trainer its state. The committed steps must be saved even so.
	spoils bool
	over   bool
}

func drawDoom(w *world) *doom {
	d := &doom{step: int64(w.from(1, int(w.plan.Steps))), code: pick(w.dice, wire.User, wire.Invalid, wire.ActorDied, wire.Exhausted, wire.Unavailable)}
	stages := []string{""}
	for stage := range w.plan.AllStages() {
		stages = append(stages, stage.Name)
	}
	d.stage = pick(w.dice, stages...)
	for stage := range w.plan.AllStages() {
		if model := w.plan.Model(stage.Model); stage.Name == d.stage {
			d.spoils = model.Trains || model.OwnChannel
		}
	}
	return d
}

func (d *doom) strike(e *execution) *wire.Failure {
	if e.Mutates {
		d.trained = max(d.trained, e.Invocation.Step)
	}
	switch {
	case d.over || e.Invocation.Step < d.step:
	case d.stage == "" && e.leader != nil:
		e.leader.apply(e.committed.End(e.world.run(), history.Outcome{State: history.Cancelled}), nil)
	case e.Id.Stage == d.stage:
		return wire.Failf(d.code, "the doom")
	}
	return nil
}

// befell looks at a run that has ended, and reports whether to resume it.
func (d *doom) befell(w *world) bool {
	run := w.run()
	if d.over || run.Outcome.State == history.Succeeded {
		return false
	}
	d.over = true
	if w.count("an ending as " + run.Outcome.State); len(w.cutShort) > 0 {
		w.count("a step cut short")
	}
	if run.Redo > 0 {
		w.count("steps trained again to save them")
	}
	if run.Outcome.State == history.Failed && !strings.Contains(run.Outcome.Message, "the doom") {
		w.violate(liveness, "the run has failed with %s", run.Outcome.Message)
	}
	if run.Saved() != run.Step || run.Saved() < d.trained && !d.spoils || run.Saved() < run.Redo {
		w.violate(safety, "the run has %s at step %d, trained up to %d and saved up to %d", run.Outcome.State, run.Step, d.trained, run.Saved())
	}
	return true
}

func TestSchedulesThatEndWithASave(t *testing.T) {
	counts := map[string]int{}
	// In the last, the leader changes while steps are trained again, and finds a later step's call half sent.
	for _, seed := range append(seeds(400), 1970) {
		s := drawScenario(seed, func(d *draft) { d.file.Retries.Infrastructure, d.file.Retries.User = 8, 2 })
		calm := newWorld(s, seed)
		calm.play()
		w := newWorld(s, ^seed)
		w.planFaults(calm.requests)
		w.severity, w.flaky, w.doom, w.tracing = leaderChanges, false, drawDoom(w), *replaySeed >= 0
		w.sabotage, w.expectFailures, w.hangs = w.doom.strike, true, 1
		w.play()
		w.checkEnd(calm)
		requireSound(t, seed, w)
		for what, n := range w.counts {
			counts[what] += n
		}
	}
	requireCounts(t, counts, "an ending as failed", "an ending as cancelled", "a step cut short", "steps trained again to save them", "a leader crash")
}

func TestAStopDoesNotWaitForALongEvaluation(t *testing.T) {
	for seed := range uint64(10) {
		d := newDraft(newDice(seed, 0))
		d.file.Steps = 3
		d.model(pipefile.Model{Name: "policy", Replicas: 1, Ranks: 1, WeightsFrom: "trainer", Sync: "store"})
		d.model(pipefile.Model{Name: "trainer", Replicas: 2, Ranks: 1, Trains: true})
		d.stage("policy", spec.Method{Name: "generate"}, "read")
		d.stage("trainer", spec.Method{Name: "train", Mutates: true}, "generate")
		d.evaluate("trainer")
		d.file.Evaluation.EverySteps, d.file.Evaluation.AtStart = 2, false
		s := &scenario{plan: d.compile(), workers: 2}
		calm, w := newWorld(s, seed), newWorld(s, seed)
		w.expectFailures, w.sabotage = true, func(e *execution) *wire.Failure {
			if e.Invocation.Evaluating && e.Invocation.Step == 2 && e.Invocation.Method == "generate" && w.run().Attempt == 0 {
				e.takes = 50 * time.Second
				w.stopRun()
			}
			return nil
		}
		calm.play()
		w.play()
		w.checkEnd(calm)
		if requireSound(t, seed, w); w.run().Base.Step != 2 || w.endedAt > 11*time.Second {
			t.Errorf("seed %d: the run was resumed from step %d, and ended after %s", seed, w.run().Base.Step, w.endedAt)
		}
	}
}

func TestACheckpointThatIsRemovedIsSavedAgainAtTheEnd(t *testing.T) {
	for seed := range uint64(10) {
		w := sabotagedWorld(t, seed, spec.BatchScope, pipefile.Stage{}, func(e *execution) *wire.Failure {
			if e.Invocation.Method != "score" || e.Invocation.Step < 3 {
				return nil
			}
			if e.folder.checkpoints != nil && e.world.run().Saved() == 2 {
				e.folder.checkpoints = nil
				return wire.Failf(wire.Invalid, "the doom")
			}
			e.plan.Checkpoint.EverySteps = 2
			return wire.Failf(wire.Unavailable, "not yet")
		})
		if run := w.run(); run.Saved() != 2 || run.Resaves != 1 || w.folder.find(run.Checkpoints[0].Name).manifest == nil {
			t.Errorf("seed %d: the run is saved up to %d, after %v", seed, run.Saved(), run.Events)
		}
	}
}

func TestAStopDoesNotWaitForAModelThatHoldsTheTrainersGPU(t *testing.T) {
	d := newDraft(newDice(0, 0))
	d.file.Steps, d.file.Checkpoint = 3, pipefile.Checkpoint{Keep: 1}
	d.model(pipefile.Model{Name: "policy", Replicas: 1, Ranks: 1, WeightsFrom: "trainer", Sync: "store", Colocate: "shared"})
	d.model(pipefile.Model{Name: "trainer", Replicas: 1, Ranks: 1, Trains: true, Colocate: "shared"})
	d.stage("policy", spec.Method{Name: "generate"}, "read")
	d.stage("trainer", spec.Method{Name: "train", Mutates: true}, "generate")
	w := newWorld(&scenario{plan: d.compile(), workers: 1, gpus: 1}, 0)
	w.expectFailures, w.sabotage = true, func(e *execution) *wire.Failure {
		if e.Invocation.Method == "generate" && e.Invocation.Step == 2 && w.run().Attempt == 0 {
			e.takes = 50 * time.Second
			w.stopRun()
		}
		return nil
	}
	w.play()
	if requireSound(t, 0, w); w.run().Base.Step != 1 || w.endedAt > 11*time.Second {
		t.Errorf("the run was resumed from step %d, and ended after %s", w.run().Base.Step, w.endedAt)
	}
}

// seeds returns the first so many, times -more, or the one to replay.
func seeds(count uint64) (all []uint64) {
	if *replaySeed >= 0 {
		return []uint64{uint64(*replaySeed)}
	}
	for seed := range count * *moreSeeds {
		all = append(all, seed)
	}
	return all
}

func requireSound(t *testing.T, seed uint64, w *world) {
	t.Helper()
	if w.tracing {
		fmt.Println(strings.Join(slices.Concat([]string{w.plan.String(), fmt.Sprintf("%+v", w.doom)}, w.trace), "\n"))
	}
	if w.violation != nil {
		t.Errorf("seed %d breaks %s: %s; for its trace, run this test with -seed", seed, w.violation.kind, w.violation.message)
	}
}
