package controller

import (
	"fmt"
	"time"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/run/history"
)

// deathsBeforeHunt tells a task that kills its actor from one that was unlucky.
const deathsBeforeHunt = 2

// hunt looks for the row that kills or hangs an actor, by running half of the suspects at a time.
// Each such probe has the actor to itself, and its outputs are not used.
type hunt struct {
	deaths int
	// hangs means that it began with a missed deadline.
	hangs bool
	// suspects are some of the task's units.
	suspects batching.Range
	// confirmed means that the last suspect has already killed an actor by itself.
	confirmed bool
	hunted    bool
	next      *task
}

// probe returns the task to run in place of t, or nil if there is no hunt.
func (h *hunt) probe(t *task) *task {
	if h.left() > 0 && h.next == nil {
		h.next = &task{Task: t.Probe(h.tried())}
	}
	return h.next
}

func (h *hunt) left() int { return h.suspects.End - h.suspects.Start }

func (h *hunt) tried() batching.Range {
	return batching.Range{Start: h.suspects.Start, End: h.suspects.End - h.left()/2}
}

func (h *hunt) survived() {
	h.suspects.Start, h.next, h.confirmed = h.tried().End, nil, false
}

// patience returns the deadline for running the task, or a probe with some of its rows.
func (t *task) patience(run *task) time.Duration {
	const leastShare = 10
	deadline := t.Stage.Deadline
	if run == t || !t.hunt.hangs {
		return deadline
	}
	return max(deadline/time.Duration(t.Rows(0).Len())*time.Duration(run.Rows(0).Len()), deadline/leastShare)
}

// company bounds the episodes in a process that this one joins, or is 0 for another task. A death takes hundreds along, and to try
// each alone would take hundreds of times as long. So with each further death they go on in a quarter of the company.
func (t *task) company() int {
	if t.Stage.Uses == nil {
		return 0
	}
	return max(t.Stage.Callee.Actor.Concurrency>>(2*max(t.hunt.deaths-1, 0)), 1)
}

// suspectJobs puts a failure down to the job that reported it, and a death also to all that ran beside that.
func (c *Controller) suspectJobs(g *group, reporter *job) (provoked bool) {
	if code := reporter.failure.Code; code != wire.ActorDied && code != wire.Deadline && code != wire.User {
		return false
	}
	for _, j := range c.jobs {
		if j.blameRows != nil && (j == reporter || !j.over && j.groups[0] == g && reporter.failure.Code == wire.ActorDied) {
			provoked = j.blameRows(reporter.failure) || provoked
		}
	}
	return provoked
}

// huntKiller notes that an actor died of running t, or a probe of it. It
// reports whether the hunt provoked that, so that no retry is spent.
func (c *Controller) huntKiller(j *job, t, ran *task, failure *wire.Failure) (provoked bool) {
	h := &t.hunt
	if ran == t {
		// One hunt is enough: if no row is to blame, the batch's size may be.
		if h.deaths++; h.deaths >= deathsBeforeHunt && !h.hunted && (failure.Code == wire.Deadline || t.company() <= 1) && t.Stage.Method.Scope != spec.BatchScope {
			h.hunted, h.suspects, h.hangs = true, batching.Range{End: t.Units()}, failure.Code == wire.Deadline
		}
		return false
	}
	if h.left() == 1 && h.confirmed {
		st := t.Stage
		verb, advice := "kills", ""
		if failure.Code == wire.Deadline {
			verb, advice = "hangs", " (to go on without such rows, set the stage's on_deadline to drop or default)"
		}
		cause := causeOf(failure, fmt.Sprintf("%s (of %s) %s %s every time that %s runs on it, in step %d",
			st.Pass.Describe(ran.Rows(0)), st.Pass.Data.Path, verb, st.Model, st.Name, st.Pass.Step))
		cause.Message, cause.Call = cause.Message+advice, j.cause(failure, verb).Call
		c.abandon(&t.op, history.Outcome{State: history.Failed, Cause: cause})
	}
	h.suspects, h.next = h.tried(), nil
	h.confirmed = h.left() == 1
	return true
}
