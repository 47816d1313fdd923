package controller

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/run/history"
)

// A run that fails or is cancelled ends as one that is stopped: it pauses after the last update that has begun,
// and saves. But work that has failed for good is not done again, so that step may have to do without it.

// pausePatience leaves time to save within the 30 s that batch systems give.
const pausePatience = 10 * time.Second

func (c *Controller) failRun(cause history.Cause) {
	c.windUp(history.Outcome{State: history.Failed, Cause: cause})
}

// abandon gives up a piece of work, and with it the run.
func (c *Controller) abandon(work *op, outcome history.Outcome) {
	if work.abandoned = true; c.ending != nil && c.ending.Message != outcome.Message {
		c.note(history.EventFailure, outcome.Cause)
	}
	c.windUp(outcome)
}

func (c *Controller) windUp(outcome history.Outcome) {
	switch command := c.cluster.End(c.run, outcome); {
	case command.Decide != nil:
		c.proposeAndHalt(command)
	case c.ending == nil && !c.halted:
		c.ending = &outcome
		c.propose(command)
		c.considerPause()
	}
}

// reconsider makes do with less, where a run that is to end cannot get to its pause and
// save it. It reports whether the phases must look again.
func (c *Controller) reconsider() (again bool) {
	if c.ending != nil || c.run.Stopping && c.run.Waiting != "" {
		if !c.pauseMoved && c.quiet() && !slices.ContainsFunc(c.groups, func(g *group) bool { return g.phase == ready && g.broken }) {
			c.makeDo()
		}
	}
	if c.ends() && !c.halted {
		c.hurry()
	}
	again, c.pauseMoved = c.pauseMoved, false
	return again
}

// hurry clears the way for the save, since whoever has asked for the end may soon kill the run. It does
// without work that trails an update, and stops a model that keeps a trainer off its GPUs with work that no longer counts.
func (c *Controller) hurry() {
	if len(c.jobs) == 0 || c.proposed > c.run.Step {
		return
	}
	late := func() bool { return c.reached(c.pausedSince.Add(pausePatience)) }
	switch owed := c.owesCheckpoint(c.run.Step); {
	case owed && c.run.Step == c.pauseAt:
		for _, j := range c.jobs {
			if g := j.orders[0].group; !j.over && j.rows != nil && !g.model.Trains && slices.ContainsFunc(g.rivals, func(g *group) bool { return g.model.Trains }) && late() {
				c.fault([]*group{g}, state.Nobody, history.Cause{Message: j.describe(0, "is stopped") + ", so that the run can be saved"})
			}
		}
	case !owed && c.run.Step < c.pauseAt && len(c.steps) > 0 && c.onlyTrails(c.steps[0]) && late():
		if c.nothingHoldsNextStep() {
			c.pauseAt, c.pauseMoved = c.run.Step, true
		} else {
			c.cutShort(c.steps[0])
		}
	}
}

// nothingHoldsNextStep reports whether the step after the committed one can be left for a resumed run to do whole.
func (c *Controller) nothingHoldsNextStep() bool {
	return c.run.Step >= c.run.Base.Step && !slices.ContainsFunc(c.trainers, func(t *trainer) bool { return t.applied() > c.run.Step })
}

// onlyTrails reports whether all that is left of a step has no bearing on the weights. A run that is stopped
// in its last step would succeed with it, and so waits for all.
func (c *Controller) onlyTrails(s *step) bool {
	lags := func(t *trainer) bool { return t.version < s.number && (!isOwn(t.model.Name) || !c.groupOf(t).idle()) }
	return s.own.Drawn() && c.run.Redo == 0 && (c.ending != nil || s.number < c.finalStep()) && !slices.ContainsFunc(c.trainers, lags)
}

func (c *Controller) makeDo() {
	next := c.run.Step + 1
	lacksUpdate := func(t *trainer) bool { return t.applied() < next && !isOwn(t.model.Name) }
	switch {
	case c.run.Step < c.pauseAt && c.nothingHoldsNextStep():
		c.pauseAt, c.pauseMoved = c.run.Step, true
	case c.run.Step < c.pauseAt && !c.catchingUp:
		c.catchingUp, c.pauseMoved = true, true
	case c.run.Step < c.pauseAt && !slices.ContainsFunc(c.trainers, lacksUpdate) && !c.owesCheckpoint(c.run.Step) && c.steps[0].own.Drawn() && c.cutShort(c.steps[0]):
	default:
		if c.run.Step > c.run.Saved() {
			c.note(history.EventWarning, history.Cause{Message: fmt.Sprintf("the steps after %d could not be saved", c.run.Saved())})
		}
		c.decide(c.pauseOutcome())
	}
}

// cutShort works towards committing a step whose updates are all made, though other work of it has failed.
// It reports false if that cannot be done.
func (c *Controller) cutShort(s *step) bool {
	if !c.cluster.WindsUp(c.run) {
		return false
	}
	for _, t := range c.trainers {
		if t.applied() < s.number {
			return c.skipUpdate(t, s)
		}
	}
	for _, t := range c.trainers {
		t.version = max(t.version, s.number)
	}
	for _, p := range s.passes {
		p.Abandon()
	}
	c.note(history.EventWarning, history.Cause{Message: fmt.Sprintf("step %d is trained and kept, but has no metrics or saved rows from the stages that did not finish", s.number)})
	values := make(map[string]float64)
	for _, p := range s.passes {
		if p.Done() || !p.Evaluating {
			_ = p.AddMetrics(values, c.warnOnce) // that may be what has failed
		}
	}
	s.givenUp.CutShort = s.number
	c.commit(s, values, c.standingAfter(s, values))
	return true
}

// skipUpdate moves the model that saves rows past a step for which it gets none.
func (c *Controller) skipUpdate(t *trainer, s *step) (issued bool) {
	s.own.Abandon()
	j := &job{op: &s.skipping, what: fmt.Sprintf("skipping step %d", s.number), done: func([]*rpc.Reply) { t.version = s.number }}
	c.readState(t, j, s.number-1, "skip", allParts, func() *rpc.Call {
		return &rpc.Call{KeepUntil: s.number, Mutates: true, Skip: true, Invocation: &wire.Invocation{}}
	})
	return s.skipping.running
}

func (c *Controller) pauseOutcome() history.Outcome {
	stopped := &history.Outcome{State: history.Stopped}
	if c.plan.CanCheckpoint() {
		stopped.Message = fmt.Sprintf("the run is saved up to step %d; continue it with --resume", c.run.Saved())
	}
	return *cmp.Or(c.ending, stopped)
}

func (c *Controller) decide(outcome history.Outcome) {
	c.proposeAndHalt(state.Command{Decide: &outcome})
}
