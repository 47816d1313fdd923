package state

import (
	"slices"

	"github.com/callboard/callboard/internal/run/history"
)

// WindsUp reports whether a run can be saved between its failure and its end. Heads of format 1 know no such time.
func (s *State) WindsUp(run *Run) bool { return s.Version >= 2 && !run.Spec.Spawned() }

// End returns the command that ends a run, after saving it where that can be done.
func (s *State) End(run *Run, outcome history.Outcome) Command {
	if s.WindsUp(run) {
		return Command{Run: run.ID, WindUp: &outcome}
	}
	return Command{Run: run.ID, Decide: &outcome}
}

// windUp keeps the first reason to end, since later ones may follow from it.
func (r change) windUp(outcome history.Outcome) {
	switch {
	case !r.state.WindsUp(r.Run):
		r.decide(outcome)
	case r.Ending == nil:
		outcome.Cause = bounded(outcome.Cause)
		r.Ending, r.Failures = &outcome, Failures{}
	case outcome.State == history.Cancelled && r.Redo > 0:
		r.decide(*r.Ending)
	}
}

// redoes decides whether a run whose trainers have lost their state while it was ending trains those steps again, to save them.
// It does so once, and not for somebody who is waiting for it to be cancelled.
func (r change) redoes() bool {
	if r.Redo > 0 || r.Step <= r.Saved() || r.Ending.State != history.Failed || !r.Spec.Plan.LeavesWeights() ||
		slices.ContainsFunc(r.Groups, func(g Group) bool { return g.Abandoned || len(g.Slots) == 0 }) {
		return false
	}
	r.Redo = r.Step
	r.recordf(history.EventWarning, "the run has failed, and trains steps %d to %d again in order to save them; cancel it to end it now. The failure: %s", r.Saved()+1, r.Redo, r.Ending.Message)
	return true
}

// endUnsaved ends a run whose trainers have lost their state while it was ending.
func (r change) endUnsaved() {
	if r.Step > r.Saved() {
		r.recordf(history.EventWarning, "the steps after %d cannot be saved, since a training model has lost them", r.Saved())
	}
	r.decide(*r.Ending)
}

func (r change) decide(outcome history.Outcome) {
	outcome.Cause = bounded(outcome.Cause)
	r.Outcome, r.Ending = &outcome, nil
	r.state.Layout++
	cause := history.Cause{Message: outcome.State, Detail: outcome.Detail}
	if outcome.Message != "" {
		cause.Message += ": " + outcome.Message
	}
	r.record(history.EventEnded, cause)
}

func (r change) end() {
	if r.Outcome != nil {
		r.Ended, r.Groups, r.Waiting = true, nil, ""
		r.Metrics = slices.Clone(r.Metrics[max(len(r.Metrics)-1, 0):]) // the folder has the rest by now
		r.state.Layout++
	}
}
