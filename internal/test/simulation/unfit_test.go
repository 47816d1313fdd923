package simulation

import (
	"slices"
	"strings"
	"testing"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/internal/base/pipefile"
	ids "github.com/callboard/callboard/internal/base/seed"
	"github.com/callboard/callboard/internal/run/history"
)

// withUnfit plays an epoch of so many records, two a step, of which the policy cannot take these.
func withUnfit(t *testing.T, seed uint64, records int64, unfit ...int64) *world {
	t.Helper()
	d := newDraft(newDice(seed, 0))
	d.records, d.file.Steps = records, 0
	d.file.Data = pipefile.Data{Files: d.file.Data.Files, PromptsPerStep: 2, SamplesPerPrompt: 3}
	d.model(pipefile.Model{Name: "policy", Replicas: d.from(1, 3), Ranks: 1, Collective: d.oneIn(3)})
	d.model(pipefile.Model{Name: "trainer", Replicas: 2, Ranks: 1, Trains: true})
	d.stage("policy", spec.Method{Name: "generate", Drops: true}, "read")
	d.stage("trainer", spec.Method{Name: "train", Mutates: true}, "read") // which waits for the policy all the same
	w := newWorld(&scenario{plan: d.compile(), workers: 2, unfit: func(group uint64) bool {
		return slices.ContainsFunc(unfit, func(record int64) bool { return group == uint64(ids.PromptGroup(0, record)) })
	}}, seed)
	w.expectFailures = true
	if w.play(); w.violation != nil {
		t.Fatalf("seed %d breaks %s: %s", seed, w.violation.kind, w.violation.message)
	}
	return w
}

func TestAnUnfitPromptIsDroppedWithItsGroupAndCounted(t *testing.T) {
	for seed := range uint64(12) {
		w := withUnfit(t, seed, 12, 2, 3, 11) // all of step 2, and half of the last
		requireOutcome(t, w.run(), history.Succeeded, "^$")
		if warnings := eventsOf(w.run(), history.EventWarning); len(warnings) != 1 || !strings.Contains(warnings[0].Message, "it is too long") {
			t.Errorf("seed %d: the warnings are %+v", seed, warnings)
		}
		second, last, trained := metricsOf(t, w, 2), metricsOf(t, w, 6), w.finals["trainer"]
		if second["data/dropped_prompts"] != 2 || last["policy.generate/dropped_groups"] != 1 || len(trained.rows) != 3 || w.run().GivenUp.Rows != 9 {
			t.Errorf("seed %d: the last step has trained on %d rows, with %v, %v and %+v", seed, len(trained.rows), second, last, w.run().GivenUp)
		}
	}
}

func TestALargeShareOfUnfitPromptsFailsTheRun(t *testing.T) {
	run := withUnfit(t, 0, 12, 0, 3, 4, 9).run()
	if requireOutcome(t, run, history.Failed, "^4 of 1. prompts had to be dropped.*data record 10.*it is too long"); !run.Outcome.Invalid {
		t.Errorf("the failure is not put down to the data: %+v", run.Outcome)
	}
	requireOutcome(t, withUnfit(t, 0, 100, 0, 1, 2, 3).run(), history.Failed, "^4 of 4 prompts")
	// An unlucky start says little of a long run.
	requireOutcome(t, withUnfit(t, 0, 70, 0, 1, 2, 4, 5, 6, 7).run(), history.Succeeded, "^$")
}

func TestSchedulesWithUnfitPrompts(t *testing.T) {
	dropped := 0
	for _, seed := range seeds(200) {
		s := drawScenario(seed, func(d *draft) {
			policy := d.actors["policy"]
			for i, method := range policy.Methods {
				policy.Methods[i].Drops = method.Name == "generate" || method.Name == "act"
			}
		})
		s.givesUp, s.unfit = true, func(group uint64) bool { return group%7 == 0 }
		calm := newWorld(s, seed)
		calm.expectFailures = true
		if calm.play(); calm.violation == nil && strings.Contains(calm.run().Outcome.Message, "had to be dropped") {
			continue
		}
		requireSound(t, seed, calm)
		w := newWorld(s, ^seed)
		w.planFaults(calm.requests)
		w.tracing = *replaySeed >= 0
		w.play()
		if w.checkEnd(calm); w.run().GivenUp != calm.run().GivenUp {
			w.violate(safety, "the run has dropped %+v, and an undisturbed one %+v", w.run().GivenUp, calm.run().GivenUp)
		}
		dropped += min(int(w.run().GivenUp.Unfit), 1)
		requireSound(t, seed, w)
	}
	if dropped < 30 && *replaySeed < 0 {
		t.Errorf("only %d schedules dropped a prompt", dropped)
	}
}
