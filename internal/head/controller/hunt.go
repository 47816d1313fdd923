package controller

import (
	"fmt"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/internal/seed"
	"github.com/callboard/callboard/internal/wire"
)

// deathsBeforeHunt tells a task that kills its actor from one that was unlucky.
const deathsBeforeHunt = 2

// hunt looks for the row that kills an actor, by running half of the suspects at a time.
// Each such probe has the actor to itself, and its outputs are not used.
type hunt struct {
	deaths int
	// suspects are sets of rows that the method's scope keeps together, by place in the stage's input.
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
		h.next = newTask(t.stage, t.home, [][]int{positions})
		h.next.digest = seed.Mix(h.next.digest, seed.Text("hunt"))
	}
	return h.next
}

func (h *hunt) tried() [][]int { return h.suspects[:(len(h.suspects)+1)/2] }

func (h *hunt) survived() {
	h.suspects, h.next, h.confirmed = h.suspects[len(h.tried()):], nil, false
}

// suspectJobs puts a death down to the job that reported it, and to all that ran beside that.
func (c *Controller) suspectJobs(g *group, reporter *job) (provoked bool) {
	for _, j := range c.jobs {
		if j.killed != nil && (j == reporter || !j.over && j.groups[0] == g) {
			provoked = j.killed(reporter.failure) || provoked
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
			h.hunted, h.suspects = true, t.units()
		}
		return false
	}
	if len(h.suspects) == 1 && h.confirmed {
		st := t.stage
		c.failRun(causeOf(failure, fmt.Sprintf("%s (of %s) kills %s every time that %s runs on it, in step %d",
			st.step.describe(ran.shards[0].view.Rows()), c.plan.Data.Path, st.Model, st.Name, st.step.number)))
	}
	h.suspects, h.next = h.tried(), nil
	h.confirmed = len(h.suspects) == 1
	return true
}

func (t *task) units() (units [][]int) {
	s := t.shards[0]
	if !t.stage.Route.WholeGroups {
		for _, position := range s.positions {
			units = append(units, []int{position})
		}
		return units
	}
	for _, members := range s.view.Rows().ByGroup() {
		for i, member := range members {
			members[i] = s.positions[member]
		}
		units = append(units, members)
	}
	return units
}
