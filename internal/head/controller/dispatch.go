package controller

import (
	"cmp"
	"slices"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/wire"
	"github.com/callboard/callboard/internal/wire/rpc"
)

// dispatchTasks starts every task that can run, the oldest step first.
func (c *Controller) dispatchTasks() {
	for _, s := range c.steps {
		for _, p := range s.passes {
			if p.done || p.stuck || s.number > c.lastStep() || !s.allows(p) {
				continue
			}
			for st := range p.stages {
				if st.unfinished > 0 && (st.index == 0 || c.mayWork(s)) && c.stateAllows(st) {
					c.dispatchStage(st)
				}
			}
		}
	}
}

func (c *Controller) dispatchStage(st *stage) {
	st.weights = c.weightsFor(st.model, st.pass)
	st.waiting = slices.DeleteFunc(st.waiting, func(t *task) bool { return t.finished })
	free := freeList{all: c.byModel[st.Model], taken: map[*group]bool{}}
	for i := 0; i < len(st.waiting) && !c.halted && st.pass.step <= c.lastStep(); i++ { // a split adds some
		if t := st.waiting[i]; c.due(&t.op) && !c.settleMiss(t) && !c.recall(t) {
			c.dispatch(t, &free)
		}
	}
}

// freeList hands out a model's groups that have room for a call, the least busy first.
type freeList struct {
	all, groups []*group
	listed      bool
	// taken are those that are being made ready for a task.
	taken map[*group]bool
}

func (f *freeList) next() *group {
	if !f.listed {
		f.listed, f.groups = true, slices.DeleteFunc(slices.Clone(f.all), func(g *group) bool { return g.busyRanks > 0 || g.broken })
		slices.SortStableFunc(f.groups, func(a, b *group) int { return cmp.Compare(a.inFlight, b.inFlight) })
	}
	for len(f.groups) > 0 {
		g := f.groups[0]
		if f.groups = f.groups[1:]; g.hasRoom() && !g.draining && !f.taken[g] {
			return g
		}
	}
	return nil
}

func (f *freeList) giveBack(g *group) {
	if f.listed && g.hasRoom() {
		f.groups = append(f.groups, g)
	}
}

// choose returns the group that has the task's result already, or else its
// home, or else, if it has none or that is down, one that is free.
func (c *Controller) choose(t *task, free *freeList) *group {
	if t.stage.pass.step <= c.lastHeldStep {
		if at := slices.IndexFunc(free.all, func(g *group) bool { return g.phase != down && c.inHand(g, t.key(g)) }); at >= 0 {
			return free.all[at]
		}
	}
	if home := free.all[t.home]; t.stage.Route.Kind == batching.Broadcast || !t.stage.Queued && t.of == nil && home.expected() {
		return home
	}
	if g := t.readying; g != nil && g.phase == ready {
		free.taken[g] = true
		return g
	}
	return free.next()
}

func (c *Controller) dispatch(t *task, free *freeList) {
	st, run := t.stage, t
	if probe := t.hunt.probe(t); probe != nil {
		run = probe
	}
	g := c.choose(run, free)
	if g == nil {
		return
	}
	alone := run != t || c.needsActorAlone(t)
	if alone && g.inFlight > 0 {
		g.draining = true
		return
	}
	key := run.key(g)
	if !c.inHand(g, key) && (g.draining || c.keepsWeights(g, st) || !c.hasWeights(g, st.weights) || !c.claim(&t.op, allParts, g)) || !c.accepts(g, key) {
		if g.turnFor != nil || g.importing.running {
			run.readying = g
		}
		return
	}
	g.turnFor, run.readying = nil, nil
	delete(free.taken, g)
	j := &job{op: &t.op, what: "running " + st.describe()}
	c.addCall(j, g, key, func(rank int) *rpc.Call {
		call := run.call(run.shards[rank/g.model.Ranks])
		call.Invocation.Profile = c.profileFor(g, rank, st.pass.step)
		return call
	})
	g.alone, j.deadline = alone, t.patience(run)
	if st.index > 0 {
		j.rows = func(rank int) string { return st.pass.describe(run.shards[rank/g.model.Ranks].rows) }
		j.blameRows = func(failure *wire.Failure) bool { return c.blameRows(j, t, run, failure) }
	}
	if st.Method.Mutates {
		trainer := c.trainer(st.Model)
		trainer.furthest = max(trainer.furthest, st.pass.step)
	}
	j.done = func(replies []*rpc.Reply) {
		if run != t {
			t.finished = false
			t.hunt.survived()
			return
		}
		c.take(t, replies)
	}
	c.issue(j)
	free.giveBack(g)
}

func (c *Controller) take(t *task, replies []*rpc.Reply) {
	st := t.stage
	if t.of != nil {
		t.of.answered = true
	}
	if err := t.take(replies); err != nil {
		st.pass.stuck = true
		c.failRun(state.Cause{Message: err.Error()})
	}
	if st.Method.Mutates {
		c.trainer(st.Model).version = st.pass.step
	}
	c.noteUnfit(t)
	c.checkSalvaged(t)
}

// recall asks for a result that has outlived the processes that made it. An
// update may have been made from it, and that could not be made again from another.
func (c *Controller) recall(t *task) (asked bool) {
	st := t.stage
	if st.pass.step > c.lastHeldStep {
		return false
	}
	has := func(g *group) bool { return g.model.Name == st.Model && c.holds(g, t.key(g)) }
	holders := c.byModel[st.Model]
	at := slices.IndexFunc(holders, func(g *group) bool { return g.adopted && has(g) })
	if at < 0 {
		holders, at = c.retired, slices.IndexFunc(c.retired, has)
	} else if holders[at].phase != down {
		return false
	}
	if at < 0 {
		return false
	}
	g := holders[at]
	j := &job{op: &t.op, what: "looking up " + st.describe(), kind: "recall", deadline: hookDeadline, done: func(replies []*rpc.Reply) { c.take(t, replies) }}
	for rank := range g.slots {
		id := callID(t.key(g), rank)
		j.addFor(c.heldCalls[id.Key()].node, &rpc.Request{Order: &rpc.Request_Call{Call: &rpc.Call{Id: id, Actor: g.actor(rank), KeepUntil: st.pass.step}}})
	}
	c.issue(j)
	return true
}
