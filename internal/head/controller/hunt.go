package controller

import (
	"fmt"
	"time"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/seed"
	"github.com/callboard/callboard/internal/wire"
)

// deathsBeforeHunt tells a task that kills its actor from one that was unlucky.
const deathsBeforeHunt = 2

// hunt looks for the row that kills or hangs an actor, by running half of the suspects at a time.
// Each such probe has the actor to itself, and its outputs are not used.
type hunt struct {
	deaths int
	// hangs means that it began with a missed deadline.
	hangs bool
	// suspects are sets of rows that the method's scope keeps together, by place in the stage's set.
	suspects [][]int
	// confirmed means that the last suspect has already killed an actor by itself.
	confirmed bool
	hunted    bool
	next      *task
}

// probe returns the task to run in place of t, or nil if there is no hunt.
func (h *hunt) probe(t *task) *task {
	if len(h.suspects) > 0 && h.next == nil {
		var positions []int
		for _, unit := range h.tried() {
			positions = append(positions, unit...)
		}
		h.next = t.some(positions)
		h.next.digest = seed.Mix(h.next.digest, seed.Text("hunt"))
	}
	return h.next
}

func (h *hunt) tried() [][]int { return h.suspects[:(len(h.suspects)+1)/2] }

func (h *hunt) survived() {
	h.suspects, h.next, h.confirmed = h.suspects[len(h.tried()):], nil, false
}

// patience returns the deadline for running the task, or a probe with some of its rows.
func (t *task) patience(run *task) time.Duration {
	const leastShare = 10
	deadline := t.stage.Deadline
	if run == t || !t.hunt.hangs {
		return deadline
	}
	return max(deadline/time.Duration(len(t.shards[0].positions))*time.Duration(len(run.shards[0].positions)), deadline/leastShare)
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
func (c *Controller) huntKiller(t, ran *task, failure *wire.Failure) (provoked bool) {
	h := &t.hunt
	if ran == t {
		// One hunt is enough: if no row is to blame, the batch's size may be.
		if h.deaths++; h.deaths >= deathsBeforeHunt && !h.hunted && t.stage.Method.Scope != spec.BatchScope {
			h.hunted, h.suspects, h.hangs = true, t.units(), failure.Code == wire.Deadline
		}
		return false
	}
	if len(h.suspects) == 1 && h.confirmed {
		st := t.stage
		verb, advice := "kills", ""
		if failure.Code == wire.Deadline {
			verb, advice = "hangs", " (to go on without such rows, set the stage's on_deadline to drop or default)"
		}
		cause := causeOf(failure, fmt.Sprintf("%s (of %s) %s %s every time that %s runs on it, in step %d",
			st.pass.describe(ran.shards[0].rows), st.pass.Data.Path, verb, st.Model, st.Name, st.pass.step))
		cause.Message += advice
		c.abandon(&t.op, state.Outcome{State: state.Failed, Cause: cause})
	}
	h.suspects, h.next = h.tried(), nil
	h.confirmed = len(h.suspects) == 1
	return true
}
