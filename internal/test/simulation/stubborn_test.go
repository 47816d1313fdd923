package simulation

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/internal/base/pipefile"
	ids "github.com/callboard/callboard/internal/base/seed"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/run/history"
)

// These tests have faults that do not stop, and look at what the run says of them.

// cancelPatience is how long an actor gets to let go of a call that is late.
const cancelPatience = 10 * time.Second

// sabotaged plays 3 steps of 8 records in order, with 2 samples each, and 3 retries of each kind.
func sabotaged(t *testing.T, seed uint64, scope spec.Scope, sabotage func(*execution) *wire.Failure) *state.Run {
	t.Helper()
	return sabotagedWorld(t, seed, scope, pipefile.Stage{}, sabotage).run()
}

// sabotagedWorld gives the reward's stage the policies of another.
func sabotagedWorld(t *testing.T, seed uint64, scope spec.Scope, policies pipefile.Stage, sabotage func(*execution) *wire.Failure) *world {
	t.Helper()
	d := newDraft(newDice(seed, 0))
	d.records, d.file.Steps, d.file.Retries = 24, 3, pipefile.Retries{Infrastructure: 3, User: 3}
	d.file.Data = pipefile.Data{Files: pipefile.Files{Paths: []pipefile.DataPath{{Path: "data.jsonl"}}}, PromptsPerStep: 8, SamplesPerPrompt: 2}
	replicas := d.from(1, 3)
	if scope == spec.BatchScope {
		replicas = 1
	}
	d.model(pipefile.Model{Name: "reward", Replicas: replicas, Ranks: 1})
	d.model(pipefile.Model{Name: "trainer", Replicas: 2, Ranks: 1, Trains: true})
	if policies.OnDeadline != "" { // a simulated hang stops the whole process, and would take the calls beside it along
		d.actors["reward"] = spec.Actor{}
	}
	d.stage("reward", spec.Method{Name: "score", Scope: scope}, "read")
	d.stage("trainer", spec.Method{Name: "train", Mutates: true}, "score")
	d.file.Flow[0] = pipefile.Stage{Call: "reward.score", Name: "reward.score", Route: "split", Deadline: stageDeadline, OnDeadline: policies.OnDeadline, OnError: policies.OnError}
	w := newWorld(&scenario{plan: d.compile(), workers: 2}, seed)
	w.sabotage, w.expectFailures, w.hangs = sabotage, true, 2
	w.play()
	if w.checkNothingHeld(); w.violation != nil {
		t.Fatalf("seed %d breaks %s: %s", seed, w.violation.kind, w.violation.message)
	}
	return w
}

func requireOutcome(t *testing.T, run *state.Run, want, pattern string) {
	t.Helper()
	if got := run.Outcome; got.State != want || !regexp.MustCompile(pattern).MatchString(got.Message) {
		t.Fatalf("the run has %s with %q, want %s with %s", got.State, got.Message, want, pattern)
	}
}

func eventsOf(run *state.Run, kind string) []history.Event {
	return slices.DeleteFunc(slices.Clone(run.Events), func(e history.Event) bool { return e.Kind != kind })
}

// failing fails rank 0's calls of a method in step 2, so many times.
func failing(method string, code wire.Failure_Code, times int) func(*execution) *wire.Failure {
	tries, rows := 0, uint64(0)
	return func(e *execution) *wire.Failure {
		if e.Invocation.Method != method || e.Invocation.Step != 2 || e.Id.Rank != 0 || tries > 0 && e.Invocation.Input.RowIds[0] != rows || tries == times {
			return nil
		}
		tries, rows = tries+1, e.Invocation.Input.RowIds[0]
		return wire.Failf(code, "failure number %d", tries)
	}
}

func TestRetryBudgets(t *testing.T) {
	for _, c := range []struct {
		name, method string
		code         wire.Failure_Code
		budget       string
	}{
		{"a replica's error", "score", wire.User, "user"},
		{"a trainer's error", "train", wire.User, "user"},
		{"a replica's crash loop", "score", wire.ActorDied, "infrastructure"},
		{"a trainer's crash loop", "train", wire.ActorDied, "infrastructure"},
	} {
		t.Run(c.name, func(t *testing.T) {
			for seed := range uint64(10) {
				requireOutcome(t, sabotaged(t, seed, spec.BatchScope, failing(c.method, c.code, 3)), history.Succeeded, "^$")
				requireOutcome(t, sabotaged(t, seed, spec.BatchScope, failing(c.method, c.code, 1000)), history.Failed,
					`of step \d on \d+ rows .*: failure number 1 \(gave up after 4 failures without progress; retries.`+c.budget+` is 3\)$`)
			}
		})
	}
}

func TestBadInputIsNotRetried(t *testing.T) {
	run := sabotaged(t, 0, spec.RowScope, failing("score", wire.Invalid, 1000))
	if requireOutcome(t, run, history.Failed, "failure number 1$"); !run.Outcome.Invalid || len(eventsOf(run, history.EventFailure)) > 0 {
		t.Errorf("got the outcome %+v after the events %+v", run.Outcome, run.Events)
	}
}

func TestARowThatAlwaysKillsItsActorIsNamed(t *testing.T) {
	for scope, rows := range map[spec.Scope]string{spec.RowScope: "sample . of", spec.GroupScope: "2 rows from"} {
		for seed := range uint64(48) {
			record := int64(seed % 24)
			killer := uint64(ids.Sample(ids.PromptGroup(0, record), int(seed/24)))
			run := sabotaged(t, seed, scope, func(e *execution) *wire.Failure {
				if e.Invocation.Method == "score" && slices.Contains(e.Invocation.Input.RowIds, killer) {
					return wire.Failf(wire.ActorDied, "a segmentation fault")
				}
				return nil
			})
			requireOutcome(t, run, history.Failed, fmt.Sprintf(
				`^%s data record %d \(of data.jsonl\) kills reward every time that reward.score runs on it, in step %d: a segmentation fault$`, rows, record+1, record/8+1))
		}
	}
}

func TestNoRowIsBlamedForABatchThatIsTooLarge(t *testing.T) {
	for seed := range uint64(10) {
		run := sabotaged(t, seed, spec.RowScope, func(e *execution) *wire.Failure {
			if e.Invocation.Method == "score" && len(e.Invocation.Input.RowIds) > 3 {
				return wire.Failf(wire.ActorDied, "out of memory")
			}
			return nil
		})
		requireOutcome(t, run, history.Failed, `died while running reward.score .*: out of memory \(gave up`)
	}
}

func TestTheWatchdogWarnsAndThenRestartsAnActorThatHangs(t *testing.T) {
	var hung *process
	run := sabotaged(t, 0, spec.BatchScope, func(e *execution) *wire.Failure {
		if hung == nil && e.Invocation.Method == "score" && e.Invocation.Step == 3 {
			hung, e.process.hung = e.process, true
		}
		return nil
	})
	requireOutcome(t, run, history.Succeeded, "^$")
	warnings, failures := eventsOf(run, history.EventWarning), eventsOf(run, history.EventFailure)
	if len(warnings) != 1 || len(failures) != 1 {
		t.Fatalf("want one warning and one failure in %+v", run.Events)
	}
	const call = "while running reward.score of step 3 on 16 rows from data records 17, 18, 19, 20, 21 and 3 more"
	for _, c := range []struct {
		event history.Event
		after time.Duration
		want  string
	}{
		{warnings[0], time.Minute, "reward replica 0 has been silent for 1m0s " + call + "; its deadline is 2m0s"},
		{failures[0], stageDeadline + cancelPatience, "reward replica 0 hung " + call + ": it gave no answer within its deadline of 2m0s"},
	} {
		if at := c.event.Time.Sub(origin).Round(time.Second); c.event.Message != c.want || at != c.after || !strings.Contains(c.event.Detail, "the stacks of "+hung.String()) {
			t.Errorf("got %+v after %s, want %q after %s, with stacks", c.event.Cause, at, c.want, c.after)
		}
	}
}
