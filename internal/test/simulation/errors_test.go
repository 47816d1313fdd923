package simulation

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/internal/base/pipefile"
	ids "github.com/callboard/callboard/internal/base/seed"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/run/history"
)

var dropFailed = pipefile.Stage{OnError: pipefile.DropGroup}

func raisesOn(matches func(row uint64) bool) func(*execution) *wire.Failure {
	return func(e *execution) *wire.Failure {
		if e.Invocation.Method == "score" && slices.ContainsFunc(e.Invocation.Input.RowIds, matches) {
			return wire.Failf(wire.User, "a division by zero")
		}
		return nil
	}
}

func firstSampleOf(records ...int64) func(row uint64) bool {
	return func(row uint64) bool {
		return slices.ContainsFunc(records, func(record int64) bool { return row == uint64(ids.Sample(ids.PromptGroup(0, record), 0)) })
	}
}

func TestARowThatKeepsRaisingIsIsolatedCountedAndNamed(t *testing.T) {
	for seed := range uint64(16) {
		record := 8 + int64(seed/2)
		name, raise := fmt.Sprintf("sample 1 of data record %d", record+1), raisesOn(firstSampleOf(record))
		run := sabotaged(t, seed, spec.RowScope, raise)
		if requireOutcome(t, run, history.Failed, "of step 2 on "+name+": a division by zero .*on_error"); run.Saved() != 1 {
			t.Errorf("seed %d: the run is saved up to step %d", seed, run.Saved())
		}

		w := sabotagedWorld(t, seed, spec.RowScope, dropFailed, raise)
		requireOutcome(t, w.run(), history.Succeeded, "^$")
		if events := eventsOf(w.run(), history.EventError); len(events) != 1 || !strings.Contains(events[0].Message, name) || !strings.Contains(events[0].Detail, "by zero") {
			t.Errorf("seed %d: want one event that names %s, got %+v", seed, name, events)
		}
		got, trained := metricsOf(t, w, 2), w.finals["trainer"].previous
		if got["reward.score/failed_rows"] != 1 || got["data/dropped_prompts"] != 1 || len(trained.rows) != 14 || w.run().GivenUp.Rows != 2 {
			t.Errorf("seed %d: step 2 has trained on %d rows, with the metrics %v", seed, len(trained.rows), got)
		}
	}
}

func TestAnErrorThatPassesCostsNoRow(t *testing.T) {
	for seed := range uint64(8) {
		w := sabotagedWorld(t, seed, spec.RowScope, dropFailed, failing("score", wire.User, 7))
		if requireOutcome(t, w.run(), history.Succeeded, "^$"); w.run().GivenUp.Rows != 0 {
			t.Errorf("seed %d: %d rows were given up", seed, w.run().GivenUp.Rows)
		}
	}
}

func TestGivingUpMostRowsForSeveralStepsFailsTheRun(t *testing.T) {
	most := []int64{0, 1, 2, 3, 4, 8, 9, 10, 11, 12, 16, 17, 18, 19, 20}
	run := sabotagedWorld(t, 0, spec.RowScope, dropFailed, raisesOn(firstSampleOf(most...))).run()
	if requireOutcome(t, run, history.Failed, "^most rows were given up in each of the steps 1 to 3"); run.Saved() != 2 || run.GivenUp.Rows != 20 {
		t.Errorf("the run is saved up to step %d, with %+v", run.Saved(), run.GivenUp)
	}
	requireOutcome(t, sabotagedWorld(t, 0, spec.RowScope, dropFailed, raisesOn(firstSampleOf(slices.Delete(most, 5, 6)...))).run(), history.Succeeded, "^$")
}

func TestStorageThatIsAwayIsWaitedForAndRestartsNothing(t *testing.T) {
	w := sabotagedWorld(t, 0, spec.RowScope, dropFailed, failing("score", wire.Unavailable, 3))
	if requireOutcome(t, w.run(), history.Succeeded, "^$"); w.run().GivenUp.Rows != 0 || len(eventsOf(w.run(), history.EventRestart)) > 0 || w.endedAt < time.Second {
		t.Errorf("after %s, the events are %+v", w.endedAt, w.run().Events)
	}
	requireOutcome(t, sabotagedWorld(t, 0, spec.RowScope, dropFailed, failing("score", wire.Unavailable, 4)).run(), history.Failed, "retries.infrastructure is 3")
}

func TestATrainerThatKeepsFailingLeavesTheStepsBefore(t *testing.T) {
	for seed := range uint64(10) {
		for _, code := range []wire.Failure_Code{wire.User, wire.ActorDied} {
			if run := sabotaged(t, seed, spec.BatchScope, failing("train", code, 1000)); run.Outcome.State != history.Failed || run.Saved() != 1 {
				t.Errorf("seed %d: after %s the run has %s, saved up to step %d", seed, code, run.Outcome.State, run.Saved())
			}
		}
	}
}

// The same rows are given up whatever else goes wrong, so the weights and metrics are those of a run with no other fault.
func TestSchedulesWithRowsThatRaise(t *testing.T) {
	givenUp := 0
	for _, seed := range seeds(150) {
		s := drawScenario(seed, func(d *draft) {
			at := slices.IndexFunc(d.file.Flow, func(stage pipefile.Stage) bool { return stage.Name == "reward.score" })
			d.file.Flow[at].OnError, d.file.Flow[at].Route, d.file.Flow[at].BalanceBy = pipefile.DropGroup, "split", nil
			d.file.Retries.User = 2
		})
		s.givesUp = true
		play := func(worldSeed uint64, calmRequests int) *world {
			w := newWorld(s, worldSeed)
			if calmRequests > 0 {
				w.planFaults(calmRequests)
				w.severity, w.flaky = min(w.severity, replicaDeaths), false // other errors would spend the retries too
			}
			w.hangs = 1 // the retries take their time
			w.sabotage, w.expectFailures, w.tracing = raisesOn(func(row uint64) bool { return row%9 == 0 }), true, *replaySeed >= 0
			w.play()
			return w
		}
		calm := play(seed, 0)
		if requireSound(t, seed, calm); calm.violation != nil || strings.Contains(calm.run().Outcome.Message, "given up") {
			continue
		}
		w := play(^seed, calm.requests)
		if w.checkEnd(calm); w.run().GivenUp != calm.run().GivenUp {
			w.violate(safety, "the run has given up %+v, and an undisturbed one %+v", w.run().GivenUp, calm.run().GivenUp)
		}
		givenUp += min(int(w.run().GivenUp.Rows), 1)
		requireSound(t, seed, w)
	}
	if givenUp < 30 && *replaySeed < 0 {
		t.Errorf("only %d schedules gave up a row", givenUp)
	}
}
