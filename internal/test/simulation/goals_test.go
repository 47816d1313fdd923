package simulation

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/run/history"
	"github.com/callboard/callboard/internal/run/runfolder"
)

// withGoals has a run keep its best step and stop early, each by a metric of every step or by an evaluation's.
func withGoals(d *draft) {
	d.file.Steps = d.from(4, 8)
	trains, metrics := d.file.Model("trainer") != nil, []string{"data/epochs", "lowest:data/epochs"}
	if trains && d.file.Evaluation == nil && d.oneIn(2) {
		d.evaluate("trainer")
	}
	if !slices.ContainsFunc(d.file.Flow, func(s pipefile.Stage) bool { return s.Name == "reward.expand" }) { // which may leave no rows to score
		metrics = []string{"reward.score", "lowest:reward.score"}
	}
	if e := d.file.Evaluation; e != nil {
		e.EverySteps, metrics = d.from(1, 2), append(metrics, "eval/eval:report", "lowest:eval/eval:report")
	}
	if trains {
		d.file.Checkpoint.Best = pick(d.dice, metrics...)
	}
	if !d.oneIn(3) {
		d.file.StopWhen = &pipefile.StopWhen{Metric: pick(d.dice, metrics...), Patience: d.from(1, 3)}
	}
}

// bestOf works a goal out the obvious way: the first step with the best value, and how many values have followed.
func bestOf(w *world, goal pipefile.Goal, upTo int64) (best int64, since int) {
	var value float64
	for step := int64(1); step <= upTo; step++ {
		switch now, measured := runfolder.Scalars([]byte(w.metrics[step]))[goal.Metric]; {
		case !measured:
		case best == 0 || goal.Lowest && now < value || !goal.Lowest && now > value:
			best, value, since = step, now, 0
		default:
			since++
		}
	}
	return best, since
}

func (w *world) checkGoals(calm *world) {
	if w.violation != nil {
		return
	}
	run := w.run()
	if want, _ := bestOf(calm, w.plan.Best, run.Step); want > 0 {
		// The best may be the very checkpoint that was damaged.
		if best, _ := run.Best(); best.Step != want && w.counts["a damaged checkpoint that was needed"] == 0 || run.Standing.Best.Step != want {
			w.violate(safety, "the best checkpoint is of step %d, not %d", best.Step, want)
		} else if best.Step == want && w.folder.find(best.Name).manifest == nil {
			w.violate(safety, "the best checkpoint is gone")
		}
		if want < run.Step {
			w.count("a best step before the last")
		}
	}
	if len(run.Checkpoints) > w.plan.Checkpoint.Keep+1 && run.Attempt == 0 {
		w.violate(thrift, "the run has kept %d checkpoints", len(run.Checkpoints))
	}
	for step := int64(1); step <= run.Step && w.plan.StopWhen != nil; step++ {
		if _, since := bestOf(calm, w.plan.Stop, step); since >= w.plan.StopWhen.Patience && step < run.Step {
			w.violate(safety, "the run has gone on after step %d", step)
		} else if since < w.plan.StopWhen.Patience && step == run.Step && run.Outcome.Message != "" {
			w.violate(safety, "the run has stopped at step %d without cause", step)
		}
	}
	if run.Step < w.plan.Steps {
		w.count("an early stop")
	}
	if string(run.Outcome.Metrics) != string(calm.run().Outcome.Metrics) || w.plan.Evaluation != nil && !strings.Contains(string(run.Outcome.Metrics), `"eval/`) {
		w.violate(safety, "the run's figures are %s, and an undisturbed run's %s", run.Outcome.Metrics, calm.run().Outcome.Metrics)
	}
}

func requireCounts(t *testing.T, counts map[string]int, wanted ...string) {
	t.Helper()
	for _, what := range wanted {
		if counts[what] < 5 && *replaySeed < 0 {
			t.Errorf("the schedules had %s only %d times", what, counts[what])
		}
	}
}

func TestSchedulesWithGoals(t *testing.T) {
	counts := map[string]int{}
	// In the last, a run that trains nothing is stopped while a call hangs. Its totals must lack no step.
	for _, seed := range append(seeds(200), 759) {
		s := drawScenario(seed, withGoals)
		calm, w := newWorld(s, seed), newWorld(s, ^seed)
		calm.tracing = *replaySeed >= 0
		calm.play()
		calm.checkEnd(calm)
		calm.checkGoals(calm)
		if requireSound(t, seed, calm); calm.violation != nil {
			continue
		}
		w.planFaults(calm.requests)
		w.tracing = *replaySeed >= 0
		w.play()
		w.checkEnd(calm)
		w.checkGoals(calm)
		requireSound(t, seed, w)
		for what, n := range w.counts {
			counts[what] += n
		}
	}
	requireCounts(t, counts, "an early stop", "a best step before the last", "a leader crash")
}

// An evaluation fails until the run has ended. Once resumed, the run makes it, and so decides as an undisturbed one.
func TestAnEvaluationThatIsCutShortIsMadeOnResuming(t *testing.T) {
	counts := map[string]int{}
	for _, seed := range seeds(200) {
		s := drawScenario(seed, withGoals, func(d *draft) { d.file.Retries.Infrastructure, d.file.Retries.User = 8, 2 })
		if s.plan.Evaluation == nil {
			continue
		}
		calm, w := newWorld(s, seed), newWorld(s, ^seed)
		calm.play()
		w.planFaults(calm.requests)
		w.severity, w.flaky, w.doom, w.tracing = leaderChanges, false, drawDoom(w), *replaySeed >= 0
		w.doom.stage, w.doom.step, w.doom.spoils = "eval:report", max(w.doom.step/2, 2), false
		w.sabotage, w.expectFailures, w.hangs = w.doom.strike, true, 1
		w.play()
		counts["a step cut short"] += len(w.cutShort)
		clear(w.cutShort) // so its line is compared too
		w.checkEnd(calm)
		w.checkGoals(calm)
		if requireSound(t, seed, w); w.run().GivenUp != calm.run().GivenUp {
			t.Errorf("seed %d: the run has gone without %+v", seed, w.run().GivenUp)
		}
	}
	requireCounts(t, counts, "a step cut short")
}

func TestACheckpointIsEvaluatedAsInItsRun(t *testing.T) {
	for _, seed := range seeds(100) {
		evaluates := func(d *draft) {
			if d.file.Model("trainer") != nil && d.file.Evaluation == nil {
				d.evaluate("trainer")
			}
		}
		s := drawScenario(seed, evaluates)
		if s.plan.Evaluation == nil {
			continue
		}
		trained := newWorld(s, seed)
		trained.play()
		saved := trained.run().Checkpoints[len(trained.run().Checkpoints)-1]

		only := drawScenario(seed, evaluates, func(d *draft) { d.file.KeepEvaluation() })
		only.plan.Steps, only.workers, only.gpus, only.storeSize = s.plan.Steps, s.workers, s.gpus, roomyStore
		w := newWorldFrom(only, ^seed, &state.Submit{Attempt: saved.Attempt + 1, Checkpoints: []history.Checkpoint{saved.ToEvaluate(only.plan)}})
		w.folder.checkpoints = trained.folder.checkpoints
		w.planFaults(20)
		w.severity, w.flaky, w.tracing = leaderChanges, false, *replaySeed >= 0
		w.play()
		want := runfolder.Scalars([]byte(trained.metrics[saved.Step]))
		maps.DeleteFunc(want, func(name string, _ float64) bool { return !strings.HasPrefix(name, "eval/") })
		if requireSound(t, seed, w); !maps.Equal(runfolder.Scalars(w.run().Outcome.Metrics), want) {
			t.Errorf("seed %d: the evaluation gave %+v, and the run %v", seed, w.run().Outcome, want)
		}
	}
}
