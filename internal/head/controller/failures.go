package controller

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/retry"
	"github.com/callboard/callboard/internal/wire"
)

// causeGrace is how long a group's failure waits for a better explanation. When
// a rank dies, its peers' errors may arrive before the news of its death.
const causeGrace = 300 * time.Millisecond

// A lost input or peer is mostly the first sign of a lost node. The tries span
// the time that it takes to confirm one, which then costs nothing more.
var disturbanceBackoff = retry.Policy{Tries: 7, Delay: 100 * time.Millisecond, MaxDelay: 2 * time.Second}

var userBackoff = retry.Policy{Delay: 100 * time.Millisecond, MaxDelay: 5 * time.Second}

// telling ranks failures by how likely each is to be the first cause and not a consequence.
func telling(failure *wire.Failure) int {
	switch failure.GetCode() {
	case wire.ActorDied, wire.Deadline:
		return 2
	case wire.PeerLost, wire.Cancelled:
		return 0
	}
	return 1
}

func (c *Controller) noteFailure(j *job, i int, failure *wire.Failure) {
	if j.failure == nil {
		j.actAt = c.now.Add(causeGrace)
	}
	if j.failure == nil || telling(failure) > telling(j.failure) {
		j.failure, j.culprit = failure, i
	}
	if j.waiting == 0 || telling(failure) == 2 {
		c.failJob(j)
	}
}

// processEnded handles the death of a rank, in the job that it interrupts if there is one.
func (c *Controller) processEnded(g *group, rank int, failure *wire.Failure) {
	if g.phase == down || failure.GetCode() == wire.Stale {
		return
	}
	for _, j := range c.jobs {
		if i := slices.IndexFunc(j.orders, func(o order) bool { return o.group == g && o.rank == rank }); i >= 0 && !j.over {
			j.failure, j.culprit = failure, i
			c.failJob(j)
			return
		}
	}
	c.fault([]*group{g}, state.Infrastructure, causeOf(failure, g.describeRank(rank)+" died"))
}

func (g *group) describeRank(rank int) string {
	actor := g.actor(rank)
	if g.model.Ranks > 1 {
		return actor.Slot().String()
	}
	return fmt.Sprintf("%s replica %d", actor.Model, actor.Replica)
}

func causeOf(failure *wire.Failure, context string) state.Cause {
	return state.Cause{Message: context + ": " + failure.GetMessage(), Detail: failure.GetDetail()}
}

// describe says who does what in one of the job's orders, as in "reward replica 2 VERB while running ...".
func (j *job) describe(i int, verb string) string {
	o := j.orders[i]
	who := "the worker " + o.node
	if o.group != nil {
		who = o.group.describeRank(o.rank)
	}
	text := fmt.Sprintf("%s %s while %s", who, verb, j.what)
	if j.rows != nil {
		text += " on " + j.rows(o.rank)
	}
	return text
}

func blameFor(failure *wire.Failure) state.Blame {
	if failure.Code == wire.User {
		return state.User
	}
	return state.Infrastructure
}

// failJob decides what a failure costs: another try, a restart, or the run.
func (c *Controller) failJob(j *job) {
	c.end(j)
	code, g := j.failure.Code, j.orders[j.culprit].group
	verb, blame := "failed", blameFor(j.failure)
	switch code {
	case wire.ActorDied:
		verb = "died"
	case wire.Deadline:
		verb = "hung"
	}
	cause := causeOf(j.failure, j.describe(j.culprit, verb))
	passing := code == wire.InputLost || code == wire.PeerLost
	call := j.orders[j.culprit].request.GetCall()
	if call != nil && (j.replies[j.culprit].GetFailure() != nil || code == wire.Deadline) { // a death alone does not undo a result
		delete(c.heldCalls, call.Id.Key())
	}
	switch {
	case code == wire.Stale && call != nil && call.KeepUntil <= c.run.Step: // the steps that needed it have done without
	case code == wire.Stale:
		// The worker has restarted or this head is deposed. Work that is moved elsewhere now could only do harm.
		c.startOver(cause)
	case code == wire.Invalid || code == wire.Exhausted:
		c.proposeAndHalt(state.Command{Decide: &state.Outcome{State: state.Failed, Cause: cause, Invalid: code == wire.Invalid}})
	case g != nil && (j.spoils || code == wire.ActorDied || code == wire.Deadline || g.model.Trains && !passing):
		if (code == wire.ActorDied || code == wire.Deadline) && c.suspectJobs(g, j) {
			blame = state.Nobody
		}
		others := slices.DeleteFunc(slices.Clone(j.groups), func(other *group) bool { return other == g })
		c.fault(append([]*group{g}, others...), blame, cause)
	case code == wire.User:
		c.retryUserError(j.op, cause)
	default:
		if code == wire.WrongVersion && g != nil {
			g.weights = nil
		}
		c.retryDisturbance(j.op, cause)
	}
}

func (c *Controller) retryUserError(o *op, cause state.Cause) {
	limit := c.plan.Retries.User
	o.firstError = cmp.Or(o.firstError, &cause)
	if o.userErrors++; o.userErrors > limit {
		c.failRun(state.GaveUp(*o.firstError, cause, state.User, limit))
		return
	}
	o.notBefore = c.now.Add(userBackoff.Wait(o.userErrors))
	c.note(state.EventFailure, state.Cause{Message: cause.Message + "; trying again", Detail: cause.Detail})
}

func (c *Controller) retryDisturbance(o *op, cause state.Cause) {
	if o.disturbances++; o.disturbances >= disturbanceBackoff.Tries {
		c.startOver(cause)
		return
	}
	o.notBefore = c.now.Add(disturbanceBackoff.Wait(o.disturbances))
}

// startOver has the controller take stock again, and restarts nothing.
func (c *Controller) startOver(cause state.Cause) {
	c.proposeAndHalt(state.Command{Fault: &state.Fault{Blame: state.Infrastructure, Cause: cause, Recoveries: c.recoveries}})
}

// fault has the groups restarted. The first takes the blame.
func (c *Controller) fault(groups []*group, blame state.Blame, cause state.Cause) {
	if c.halted {
		return
	}
	fault := &state.Fault{Blame: blame, Cause: cause}
	for _, g := range groups {
		c.takeDown(g)
		fault.Groups = append(fault.Groups, state.FailedGroup{Index: g.index, Generation: g.generation})
		c.halted = c.halted || g.model.Trains // a rollback follows
	}
	c.propose(state.Command{Fault: fault})
}

// takeDown stops using a group. What it was doing becomes due again.
func (c *Controller) takeDown(g *group) {
	g.phase = down
	c.rosterChanges++
	for _, j := range c.jobs {
		if j.over || !slices.Contains(j.groups, g) {
			continue
		}
		c.end(j)
		for _, partner := range j.groups {
			partner.broken = true // it may wait for this group for ever
		}
	}
}
