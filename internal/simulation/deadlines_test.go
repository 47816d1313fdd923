package simulation

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/wire"
	"github.com/callboard/callboard/pipeline"
)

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

func TestARowThatHangsCostsOneDeadlineAndIsNamed(t *testing.T) {
	for seed := range uint64(16) {
		record, sample := 8+int64(seed/2), int(seed%2)
		hang := hangsOn(func(row uint64) bool { return row == uint64(batching.PromptGroup(0, record).Sample(sample)) })
		name := fmt.Sprintf("sample %d of data record %d", sample+1, record+1)
		for _, policy := range []pipeline.DeadlinePolicy{pipeline.Fail, pipeline.DropGroup} {
			w := sabotagedWorld(t, seed, spec.RowScope, policy, hang)
			if w.endedAt > stageDeadline*13/10 {
				t.Errorf("seed %d: under %s the run took %s", seed, policy, w.endedAt)
			}
			if policy == pipeline.Fail {
				requireOutcome(t, w.run(), state.Failed, "hung while running reward.score of step 2 on "+name+": ")
				continue
			}
			requireOutcome(t, w.run(), state.Succeeded, "^$")
			if events := eventsOf(w.run(), state.EventDeadline); len(events) != 1 || !strings.Contains(events[0].Message, name) {
				t.Errorf("seed %d: want one event that names %s, got %+v", seed, name, events)
			}
			got, trained := metricsOf(t, w, 2), w.finals["trainer"].previous
			if got["reward.score/missed_deadlines"] != 1 || got["reward.score/timed_out_rows"] != 1 || got["reward.score/dropped_groups"] != 1 || got["data/dropped_prompts"] != 1 ||
				len(trained.rows) != 14 || slices.Contains(trained.groups, uint64(batching.PromptGroup(0, record))) {
				t.Errorf("seed %d: step 2 has trained on %d rows, with the metrics %v", seed, len(trained.rows), got)
			}
		}
		requireOutcome(t, sabotagedWorld(t, seed, spec.RowScope, pipeline.Retry, hang).run(), state.Failed, "^"+name+" .* hangs reward every time .* on_deadline")
	}
}

func TestRowsThatAllHangAreGivenUpInBoundedTime(t *testing.T) {
	for seed := range uint64(8) {
		w := sabotagedWorld(t, seed, spec.RowScope, pipeline.DropGroup, hangsOn(func(uint64) bool { return true }))
		requireOutcome(t, w.run(), state.Succeeded, "^$")
		if got := metricsOf(t, w, 3); got["reward.score/timed_out_rows"] != 16 || got["data/dropped_prompts"] != 8 || w.endedAt > 3*stageDeadline*5 {
			t.Errorf("seed %d: after %s, the metrics are %v", seed, w.endedAt, got)
		}
	}
}

func TestRowsThatAreSlowAtAnySizeAreNotBlamedForOneThatHangs(t *testing.T) {
	for seed := range uint64(16) {
		hang := hangsOn(func(row uint64) bool {
			return row == uint64(batching.PromptGroup(0, int64(seed/2)).Sample(int(seed%2)))
		})
		w := sabotagedWorld(t, seed, spec.RowScope, pipeline.DropGroup, func(e *execution) *wire.Failure {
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
