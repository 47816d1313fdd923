package controller

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/callboard/callboard/internal/base/retry"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/run/history"
	"github.com/callboard/callboard/internal/run/runfolder"
)

// causeGrace is how long a group's failure waits for a better explanation. When
// a rank dies, its peers' errors may arrive before the news of its death.
const causeGrace = 300 * time.Millisecond

// A lost input or peer is mostly the first sign of a lost node. The tries span
// the time that it takes to confirm one, which then costs nothing more.
var disturbanceBackoff = retry.Policy{Tries: 7, Delay: 100 * time.Millisecond, MaxDelay: 2 * time.Second}

var userBackoff = retry.Policy{Delay: 100 * time.Millisecond, MaxDelay: 5 * time.Second}

// An outage of storage or of a hub may last minutes.
var outageBackoff = retry.Policy{Delay: 250 * time.Millisecond, MaxDelay: time.Minute}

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

func causeOf(failure *wire.Failure, context string) history.Cause {
	return history.Cause{Message: context + ": " + failure.GetMessage(), Detail: failure.GetDetail()}
}

// cause also names the inputs that the culprit's worker has left.
func (j *job) cause(failure *wire.Failure, verb string) history.Cause {
	cause := causeOf(failure, j.describe(j.culprit, verb))
	if call := j.orders[j.culprit].request.GetCall(); call.GetLeavesInputs() {
		cause.Call = runfolder.CallName(call.Id)
	}
	return cause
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
	verb := "failed"
	switch code {
	case wire.ActorDied:
		verb = "died"
	case wire.Deadline:
		verb = "hung"
	}
	cause := j.cause(j.failure, verb)
	call := j.orders[j.culprit].request.GetCall()
	if call != nil && (j.replies[j.culprit].GetFailure() != nil || code == wire.Deadline) { // a death alone does not undo a result
		delete(c.heldCalls, call.Id.Key())
	}
	switch {
	case code == wire.Stale && call != nil && call.KeepUntil <= c.run.Step: // the steps that needed it have done without
	case code == wire.Stale:
		// The worker has restarted or this head is deposed. Work that is moved elsewhere now could only do harm.
		c.startOver(cause)
	case j.aside && !j.leavesUnfit(g):
		j.blameRows(j.failure)
		c.note(history.EventWarning, cause)
	case code == wire.Invalid && c.repeats(j, "invalid") && c.ending != nil:
		j.op.abandoned = true
	case code == wire.Invalid || code == wire.Exhausted:
		c.abandon(j.op, history.Outcome{State: history.Failed, Cause: cause, Invalid: code == wire.Invalid})
		if g != nil && j.spoils {
			c.restartAfter(j, g, true, cause)
		}
	case code == wire.Deadline && j.letGo() && j.server != nil && j.server.phase == down:
		c.retryDisturbance(j.op, cause)
	case code == wire.Deadline && j.letGo():
		c.retryCancelled(j, g, cause)
	case g != nil && j.leavesUnfit(g):
		c.restartAfter(j, g, c.suspectJobs(g, j), cause)
	case code == wire.User && j.blameRows != nil && j.blameRows(j.failure):
	case code == wire.User || code == wire.Unavailable:
		if c.retryError(j, blameFor(j.failure), cause); j.server != nil {
			c.ping(j)
		}
	default:
		if code == wire.WrongVersion && g != nil {
			g.weights = nil
		}
		c.retryDisturbance(j.op, cause)
	}
}

// leavesUnfit reports whether the group must restart after the job's failure.
func (j *job) leavesUnfit(g *group) bool {
	switch j.failure.Code {
	case wire.ActorDied, wire.Deadline:
		return true
	case wire.InputLost, wire.PeerLost, wire.Unavailable, wire.User:
		return j.spoils
	}
	return j.spoils || g.model.Trains
}

// restartAfter restarts a failed job's groups. Unless the failure is accounted for, the culprit's budget pays.
func (c *Controller) restartAfter(j *job, culprit *group, accounted bool, cause history.Cause) {
	blame := blameFor(j.failure)
	if accounted {
		blame = state.Nobody
	}
	others := slices.DeleteFunc(slices.Clone(j.groups), func(other *group) bool { return other == culprit })
	c.fault(append([]*group{culprit}, others...), blame, cause)
}

// retryCancelled keeps the process that has let go of a late call, unless the same call is late again.
func (c *Controller) retryCancelled(j *job, g *group, cause history.Cause) {
	switch accounted := c.suspectJobs(g, j); {
	case accounted:
		c.note(history.EventFailure, history.Cause{Message: cause.Message + ", and was cancelled", Detail: cause.Detail})
	case j.op.cancelled:
		c.restartAfter(j, g, false, cause)
	default:
		j.op.cancelled = true
		c.retryError(j, state.Infrastructure, cause)
	}
}

func (c *Controller) retryError(j *job, blame state.Blame, cause history.Cause) {
	o := j.op
	count, spent := o.failures.Charge(blame, cause, c.plan.Retries)
	if spent != nil {
		c.abandon(o, history.Outcome{State: history.Failed, Cause: *spent})
		return
	}
	backoff := outageBackoff
	if blame == state.User {
		backoff = userBackoff
	}
	o.notBefore = c.now.Add(backoff.Wait(count))
	c.noteRetry(j, cause)
}

func (c *Controller) noteRetry(j *job, cause history.Cause) {
	if c.repeats(j, "retry") {
		return
	}
	c.note(history.EventFailure, history.Cause{Message: cause.Message + "; trying again", Detail: cause.Detail})
}

func (c *Controller) retryDisturbance(o *op, cause history.Cause) {
	if o.disturbances++; o.disturbances >= disturbanceBackoff.Tries {
		c.startOver(cause)
		return
	}
	o.notBefore = c.now.Add(disturbanceBackoff.Wait(o.disturbances))
}

// startOver has the controller take stock again, and restarts nothing.
func (c *Controller) startOver(cause history.Cause) {
	c.proposeAndHalt(state.Command{Fault: &state.Fault{Blame: state.Infrastructure, Cause: cause, Recoveries: c.recoveries}})
}

// fault has the groups restarted. The first takes the blame.
func (c *Controller) fault(groups []*group, blame state.Blame, cause history.Cause) {
	if c.halted {
		return
	}
	fault := &state.Fault{Blame: blame, Cause: cause}
	for _, g := range groups {
		c.takeDown(g)
		fault.Groups = append(fault.Groups, state.FailedGroup{Index: g.index, Generation: g.generation})
	}
	if !slices.ContainsFunc(groups, func(g *group) bool { return g.model.Trains }) {
		c.propose(state.Command{Fault: fault})
		return
	}
	c.rollback = cmp.Or(c.rollback, fault)
	c.rollBackOnceSealed()
}

// rollBackOnceSealed first completes a checkpoint that the trainers have written, which needs only their workers.
func (c *Controller) rollBackOnceSealed() {
	if s := c.saving; s != nil && s.written && !s.failed && !s.sums.abandoned {
		if c.seal(s); !s.sealed && !s.failed {
			return
		}
	}
	c.proposeAndHalt(state.Command{Fault: c.rollback})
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
