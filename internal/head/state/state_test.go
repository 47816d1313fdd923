package state

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/internal/run/history"
)

// The groups of the run in running.
const (
	trainer = iota
	reward
)

func submission() Command {
	return Command{Submit: &Submit{Spec: &history.Spec{Key: "key", Out: "/out", Plan: &planner.Plan{
		Steps: 100, Flow: planner.Flow{Stages: []planner.Stage{{Name: "data"}}}, Checkpoint: pipefile.Checkpoint{Keep: 2}, Retries: pipefile.Retries{Infrastructure: 2, User: 1},
		Models: []planner.Model{{Name: "trainer", Replicas: 1, Ranks: 1, Trains: true, Collective: true}, {Name: "reward", Replicas: 1, Ranks: 1}},
	}}}}
}

func running() *State {
	return New().Apply(Command{NodeUp: &Node{Address: "a", Incarnation: 1}}).Apply(Command{NodeUp: &Node{Address: "b", Incarnation: 1}}).
		Apply(submission()).Apply(Command{Run: "r1", Place: &Place{Slots: map[int][]Slot{trainer: {{Node: "a"}}, reward: {{Node: "b"}}}}})
}

func forRun(s *State, c Command) Command {
	c.Run, c.Attempt = "r1", s.Runs["r1"].Attempt
	return c
}

func nextCommit(s *State) Command {
	step := s.Runs["r1"].Step + 1
	return forRun(s, Command{Commit: &Commit{Step: step, Cursor: 4 * step, Metrics: fmt.Appendf(nil, `{"step":%d}`, step)}})
}

func checkpoint(s *State) Command {
	run := s.Runs["r1"]
	return forRun(s, Command{Checkpointed: &history.Checkpoint{Name: fmt.Sprint(run.Step, "-", run.Attempt), Step: run.Step, Cursor: run.Cursor}})
}

func failure(s *State, group int, blame Blame, message string) Command {
	failed := FailedGroup{Index: group, Generation: s.Runs["r1"].Groups[group].Generation}
	return forRun(s, Command{Fault: &Fault{Groups: []FailedGroup{failed}, Blame: blame, Cause: history.Cause{Message: message}}})
}

// plausible returns what a leader might propose in this state. Notes are left out: each is an event of its own.
func plausible(t *rapid.T, s *State) Command {
	run, node := s.Runs["r1"], s.Nodes[rapid.SampledFrom([]string{"a", "b"}).Draw(t, "node")]
	group := rapid.IntRange(trainer, reward).Draw(t, "group")
	return rapid.SampledFrom([]Command{
		nextCommit(s), nextCommit(s), nextCommit(s), checkpoint(s), failure(s, group, Nobody, "it died"), failure(s, group, Infrastructure, "it died"),
		forRun(s, Command{Fault: &Fault{Blame: Infrastructure, Recoveries: run.Recoveries}}),
		forRun(s, Command{Damaged: &history.Cause{Message: "it is damaged"}}),
		forRun(s, Command{Place: &Place{Slots: map[int][]Slot{group: {{Node: node.Address}}}}}),
		forRun(s, Command{Wait: &Wait{Reason: "no room", Yield: group == trainer}}),
		forRun(s, Command{Move: true}), forRun(s, Command{Stop: true}),
		{NodeUp: &Node{Address: node.Address, Incarnation: node.Incarnation + 1}},
		{NodeDown: &NodeDown{Address: node.Address, Incarnation: node.Incarnation, State: Lost}},
		{NodeDown: &NodeDown{Address: node.Address, Incarnation: node.Incarnation, State: Draining}},
		submission(), {Found: node.Address},
	}).Draw(t, "command")
}

// stored leaves out Layout, which only prompts a look at the scheduler.
func stored(t *rapid.T, s *State) string {
	copied := *s
	copied.Layout = 0
	text, err := json.MarshalIndent(&copied, "", " ")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestCommandsAreHarmlessWhenRepeated(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := running()
		check := func(c Command) {
			old := stored(t, s)
			once := s.Apply(c)
			if diff := cmp.Diff(stored(t, once), stored(t, once.Apply(c))); diff != "" {
				t.Fatalf("the repeat of %+v changed the state:\n%s", c, diff)
			}
			if diff := cmp.Diff(old, stored(t, s)); diff != "" {
				t.Fatalf("%+v changed the state before it:\n%s", c, diff)
			}
			s = once
		}
		for range rapid.IntRange(1, 15).Draw(t, "commands") {
			check(plausible(t, s))
		}
		check(Command{Run: "r1", Decide: &history.Outcome{State: history.Cancelled}})
		check(Command{Run: "r1", End: true})
	})
}

func TestCommandsOfAnEarlierAttemptAreIgnored(t *testing.T) {
	s := running()
	late := []Command{nextCommit(s), failure(s, reward, User, "late"), checkpoint(s.Apply(nextCommit(s)))}
	s = s.Apply(failure(s, trainer, Infrastructure, "it died"))
	for _, c := range late {
		if diff := cmp.Diff(s.Runs, s.Apply(c).Runs); diff != "" {
			t.Errorf("%+v changed the run:\n%s", c, diff)
		}
	}
}

func TestATrainersFailureGoesBackToTheCheckpoint(t *testing.T) {
	s := running()
	for _, next := range []func(*State) Command{nextCommit, nextCommit, checkpoint, nextCommit} {
		s = s.Apply(next(s))
	}
	run := s.Apply(failure(s, trainer, Infrastructure, "it died")).Runs["r1"]
	got := []int64{run.Attempt, run.Step, run.Cursor, int64(len(run.Metrics)), run.Groups[trainer].Generation, run.Groups[reward].Generation}
	if diff := cmp.Diff([]int64{1, 2, 8, 2, 1, 0}, got); diff != "" {
		t.Errorf("attempt, step, cursor, lines and generations:\n%s", diff)
	}
}

func TestOnlyANewStepRefillsTheBudgets(t *testing.T) {
	s := running()
	fail := func(blame Blame, message string) { s = s.Apply(failure(s, trainer, blame, message)) }
	commit := func() { s = s.Apply(nextCommit(s)) }
	fail(Infrastructure, "forgiven")
	fail(Infrastructure, "forgiven")
	commit()
	fail(Infrastructure, "the first")
	commit() // a replay
	fail(User, "from the other budget")
	fail(Infrastructure, "the second")
	if outcome := s.Runs["r1"].Outcome; outcome != nil {
		t.Fatalf("the run ended within its budgets: %+v", outcome)
	}
	fail(Infrastructure, "the third")
	want := &history.Outcome{State: history.Failed, Cause: history.Cause{
		Message: "the first (gave up after 3 failures without progress; retries.infrastructure is 2)", Detail: "The last failure: the third",
	}}
	if diff := cmp.Diff(want, s.Runs["r1"].Outcome); diff != "" {
		t.Error(diff)
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	newer := fmt.Appendf(nil, `{"version":%d}`, Version+1)
	_, snapshotErr := Decode(newer)
	_, commandErr := DecodeCommand(newer)
	for _, err := range []error{snapshotErr, commandErr} {
		if err == nil || !strings.Contains(err.Error(), "upgrade this head") {
			t.Errorf("got the error %v", err)
		}
	}
}
