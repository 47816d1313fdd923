package endings_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

func scoring(e *Env, prompts, perStep int, name, config, policies string) string {
	return e.Pipeline(prompts, perStep, fmt.Sprintf("save_rows: true\nmodels: {reward: {actor: %s, config: {%s}}}\nflow: [{call: reward.score, %s}]", actor(name), config, policies))
}

func rewardsOf(run Folder) (rewards []float64) {
	for _, row := range Lines[struct{ Reward float64 }](run, "rows.jsonl") {
		rewards = append(rewards, row.Reward)
	}
	return rewards
}

func TestOnError(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	const bad, defaults = `bad: ["1", "6"]`, "on_error: default, defaults: {reward: -1}"
	Contains(t, e.Head(1, "run", scoring(e, 8, 4, "picky", bad, ""), "--out", "fail").Stderr, "on a row from data record 2: ValueError: cannot score 1", "on_error")
	for policy, want := range map[string][]float64{defaults: {1, -1, 1, 1, 1, 1, -1, 1}, "on_error: drop": {1, 1, 1, 1, 1, 1}} {
		file, run := scoring(e, 8, 4, "picky", bad, policy), e.Folder(policy[10:14])
		e.Head(0, "run", file, "--out", run.Dir, "--set", "steps=1")
		said := e.Head(0, "run", file, "--out", run.Dir, "--resume").Stderr
		if !strings.HasSuffix(said, "2 rows were given up; events.jsonl names them\n") || run.Summary().GivenUpRows != 2 {
			t.Errorf("the summary is %+v, after %s", run.Summary(), said)
		}
		Contains(t, run.Events("row_error")[1].Detail, "data record 7: ValueError: cannot score 6")
		if got := rewardsOf(run); !slices.Equal(got, want) || run.Metrics()[1]["reward.score/failed_rows"] != 1 {
			t.Errorf("with %s the rewards are %v, and the metrics %v", policy, got, run.Metrics())
		}
	}
	Contains(t, e.Head(1, "run", scoring(e, 2, 1, "picky", `bad: ["0", "1"]`, defaults), "--out", "all").Stderr, "all of the run's 2 rows were given up")
}

func TestASlowCallIsCancelledAndCostsOnlyTheRowsThatAreLateAlone(t *testing.T) {
	for name, givenUp := range map[string]int{"slow": 0, "slow_async": 1, "Heeding": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := NewFast(t)
			run := e.Run("run", scoring(e, 8, 8, name, "", "deadline: 2s, on_deadline: drop"))
			pids := rewardsOf(run)
			if len(pids) != 8-givenUp || len(slices.Compact(pids)) != 1 || len(run.Events("restart")) > 0 || run.Metrics()[0]["reward.score/missed_deadlines"] != 1 {
				t.Errorf("the rows were answered by %v, after %v", rewardsOf(run), run.Events())
			}
		})
	}
}

func TestAProcessThatHasRunOutOfSomethingIsRestarted(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	for _, how := range []string{"memory", "files"} {
		if run := e.Run(how, scoring(e, 4, 1, "wears_out", "how: "+how, "")); len(rewardsOf(run)) != 4 || len(run.Events("restart")) != 1 {
			t.Errorf("the events are %v", run.Events())
		}
	}
	file := scoring(e, 4, 4, "picky", `bad: ["2"], memory: true`, "on_error: drop")
	if run := e.Run("always", file, "--set", "retries={infrastructure: 0, user: 1}"); len(rewardsOf(run)) != 3 {
		t.Errorf("with a row that never fits, the events are %v", run.Events())
	}
}

func TestStorageThatIsAwayIsNeitherBadDataNorTheRowsFault(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	run := e.Run("run", scoring(e, 1, 1, "stale_storage", "", "on_error: drop"))
	if len(rewardsOf(run)) != 1 || len(run.Events("failure")) != 3 || len(run.Events("restart")) > 0 {
		t.Errorf("the events are %v", run.Events())
	}
}

func TestAForkedChildEndsAsInPlainPython(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	if got, want := rewardsOf(e.Run("run", scoring(e, 5, 5, "forks", "", ""))), []float64{7, 1, 1, 0, -15}; !slices.Equal(got, want) {
		t.Errorf("the children ended with %v, not %v", got, want)
	}
}

func TestASandboxThatASignalHasKilledIsNoLowReward(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	if got := rewardsOf(e.Run("run", scoring(e, 2, 2, "sandboxed", "", ""))); !slices.Equal(got, []float64{1, 1}) {
		t.Errorf("the rewards are %v", got)
	}
}

func TestARowThatOthersHaveStarvedGetsTheActorToItself(t *testing.T) {
	e := NewFast(t)
	if run := e.Run("run", scoring(e, 4, 4, "Crowded", "", "deadline: 1200ms, on_deadline: drop, micro_batch_rows: 1")); len(rewardsOf(run)) != 4 {
		t.Errorf("the events are %v", run.Events())
	}
}

func TestAModuleThatOneRowLacksIsThatRowsError(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	if run := e.Run("run", scoring(e, 3, 3, "imports", "", "on_error: drop")); len(rewardsOf(run)) != 2 {
		t.Errorf("the events are %v", run.Events())
	}
}
