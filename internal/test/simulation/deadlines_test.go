package simulation

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/pipefile"
	ids "github.com/callboard/callboard/internal/base/seed"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/run/history"
)

var dropLate = pipefile.Stage{OnDeadline: pipefile.DropGroup}

func hangsOn(matches func(row uint64) bool) func(*execution) *wire.Failure {
	return func(e *execution) *wire.Failure {
		if e.Invocation.Method == "score" && slices.ContainsFunc(e.Invocation.Input.RowIds, matches) {
			e.process.hung = true
		}
		return nil
	}
}

func metricsOf(t *testing.T, w *world, step int64) (values map[string]float64) {
	t.Helper()
	if err := json.Unmarshal([]byte(w.metrics[step]), &values); err != nil {
		t.Fatal(err)
	}
	return values
}

func TestARowThatHangsCostsTwoDeadlinesAndIsNamed(t *testing.T) {
	for seed := range uint64(16) {
		record, sample := 8+int64(seed/2), int(seed%2)
		hang := hangsOn(func(row uint64) bool { return row == uint64(ids.Sample(ids.PromptGroup(0, record), sample)) })
		name := fmt.Sprintf("sample %d of data record %d", sample+1, record+1)
		for _, policy := range []pipefile.Policy{pipefile.Fail, pipefile.DropGroup} {
			w := sabotagedWorld(t, seed, spec.RowScope, pipefile.Stage{OnDeadline: policy}, hang)
			if w.endedAt > 2*(stageDeadline+cancelPatience)+time.Second {
				t.Errorf("seed %d: under %s the run took %s", seed, policy, w.endedAt)
			}
			if policy == pipefile.Fail {
				requireOutcome(t, w.run(), history.Failed, "hung while running reward.score of step 2 on "+name+": ")
				continue
			}
			requireOutcome(t, w.run(), history.Succeeded, "^$")
			if events := eventsOf(w.run(), history.EventDeadline); len(events) != 1 || !strings.Contains(events[0].Message, name) {
				t.Errorf("seed %d: want one event that names %s, got %+v", seed, name, events)
			}
			got, trained := metricsOf(t, w, 2), w.finals["trainer"].previous
			if got["reward.score/missed_deadlines"] != 1 || got["reward.score/timed_out_rows"] != 1 || got["reward.score/dropped_groups"] != 1 || got["data/dropped_prompts"] != 1 ||
				len(trained.rows) != 14 || slices.Contains(trained.groups, uint64(ids.PromptGroup(0, record))) {
				t.Errorf("seed %d: step 2 has trained on %d rows, with the metrics %v", seed, len(trained.rows), got)
			}
		}
		requireOutcome(t, sabotagedWorld(t, seed, spec.RowScope, pipefile.Stage{OnDeadline: pipefile.Retry}, hang).run(), history.Failed, "^"+name+" .* hangs reward every time .* on_deadline")
	}
}

func TestRowsThatAllHangFailTheRunUntrained(t *testing.T) {
	for seed := range uint64(8) {
		w := sabotagedWorld(t, seed, spec.RowScope, dropLate, hangsOn(func(uint64) bool { return true }))
		if requireOutcome(t, w.run(), history.Failed, "^all 16 rows of step 1 were given up"); w.run().Step != 0 {
			t.Errorf("seed %d: the run has trained %d steps", seed, w.run().Step)
		}
	}
}

// slowRows gives every row of the reward its own time, which add up in a call. The actor heeds a cancellation.
func slowRows(takes func(row uint64) time.Duration) func(*execution) *wire.Failure {
	return func(e *execution) *wire.Failure {
		if e.heeds = e.Invocation.Method == "score"; e.heeds {
			for _, row := range e.Invocation.Input.RowIds {
				e.takes += takes(row)
			}
		}
		return nil
	}
}

func TestOnlyARowThatMissesTheWholeDeadlineIsGivenUpAndNothingRestarts(t *testing.T) {
	for seed := range uint64(16) {
		group := ids.PromptGroup(0, int64(seed/2))
		w := sabotagedWorld(t, seed, spec.RowScope, dropLate, slowRows(func(row uint64) time.Duration {
			return map[batching.RowID]time.Duration{ids.Sample(group, int(seed%2)): time.Hour, ids.Sample(ids.PromptGroup(0, int64(seed/2+1)%8), 0): stageDeadline - time.Second}[batching.RowID(row)]
		}))
		requireOutcome(t, w.run(), history.Succeeded, "^$")
		if got, restarts := metricsOf(t, w, 1), eventsOf(w.run(), history.EventRestart); got["reward.score/timed_out_rows"] != 1 || len(restarts) > 0 || w.run().GivenUp.Rows != 2 {
			t.Errorf("seed %d: the metrics are %v, after the restarts %v", seed, got, restarts)
		}
	}
}

func TestASlowCallIsCancelledAndThenItsActorRestarted(t *testing.T) {
	for misses, restarts := range []int{0, 0, 1} {
		run := sabotaged(t, 0, spec.BatchScope, slowRows(func(row uint64) time.Duration {
			if row == uint64(ids.Sample(ids.PromptGroup(0, 0), 0)) && misses > 0 {
				misses--
				return time.Hour
			}
			return 0
		}))
		if requireOutcome(t, run, history.Succeeded, "^$"); len(eventsOf(run, history.EventRestart)) != restarts || misses > 0 {
			t.Errorf("want %d restarts in %+v", restarts, run.Events)
		}
	}
}

func TestRowsThatAreSlowAtAnySizeAreNotBlamedForOneThatHangs(t *testing.T) {
	for seed := range uint64(16) {
		hang := hangsOn(func(row uint64) bool {
			return row == uint64(ids.Sample(ids.PromptGroup(0, int64(seed/2)), int(seed%2)))
		})
		w := sabotagedWorld(t, seed, spec.RowScope, dropLate, func(e *execution) *wire.Failure {
			if e.Invocation.Method == "score" {
				e.takes = stageDeadline * 3 / 10
			}
			return hang(e)
		})
		if got := metricsOf(t, w, 1); got["reward.score/timed_out_rows"] != 1 || got["data/dropped_prompts"] != 1 {
			t.Errorf("seed %d: the metrics are %v", seed, got)
		}
	}
}
