package controller

import (
	"cmp"
	"slices"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/controller/flow"
	"github.com/callboard/callboard/internal/planner"
)

// dispatchTasks starts every task that can run, the oldest step first.
func (c *Controller) dispatchTasks() {
	for _, s := range c.steps {
		if !c.storesHaveRoomFor(s) {
			return
		}
		for _, p := range s.passes {
			if s.number > c.lastStep() || !s.allows(p) {
				continue
			}
			for st := range p.Waiting {
				if c.stateAllows(st) {
					c.dispatchStage(s, st)
				}
			}
		}
	}
}

func (c *Controller) dispatchStage(s *step, st *flow.Stage) {
	st.Weights = c.weightsFor(c.plan.Model(st.Sampler()), st.Pass)
	s.waiting[st] = slices.DeleteFunc(s.waiting[st], func(t *task) bool { return t.finished })
	free := freeList{all: c.byModel[st.Model], taken: map[*group]bool{}}
	for i := 0; i < len(s.waiting[st]) && !c.halted && st.Pass.Step <= c.lastStep(); i++ { // a split adds some
		switch t := s.waiting[st][i]; {
		case !c.due(&t.op):
		case c.hasFailedForGood(t):
			c.salvage(t)
		default:
			if asked := c.recall(t); !asked {
				c.dispatch(t, &free)
			}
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
	if t.Stage.Pass.Step <= c.lastHeldStep {
		if at := slices.IndexFunc(free.all, func(g *group) bool { return g.phase != down && c.inHand(g, t.key(g)) }); at >= 0 {
			return free.all[at]
		}
	}
	if t.Stage.KeepsRows() { // they wait for a home that restarts, and leave only one without a place
		return firstFrom(free.all, t.Home, func(g *group) bool { return len(g.slots) > 0 && !g.abandoned })
	}
	if home := free.all[t.Home]; t.Stage.Route.Kind == batching.Broadcast || !t.Stage.Queued && t.of == nil && home.expected() {
		return home
	}
	if g := t.readying; g != nil && g.phase == ready {
		free.taken[g] = true
		return g
	}
	return free.next()
}

// firstFrom returns the group at home if it suits, or else the next that does, going round.
func firstFrom(groups []*group, home int, suits func(*group) bool) *group {
	for i := range groups {
		if g := groups[(home+i)%len(groups)]; suits(g) {
			return g
		}
	}
	return nil
}

// prepareForTask is prepare, after getting the group the weights that the task needs.
func (c *Controller) prepareForTask(g *group, key rpc.CallKey, t *task) bool {
	return (c.inHand(g, key) || c.hasWeights(g, t.Stage)) && c.prepare(g, key, &t.op, allParts)
}

// hasWeights reports whether the group may work for a stage with those that it holds, and otherwise works towards that.
func (c *Controller) hasWeights(g *group, st *flow.Stage) bool {
	switch {
	case g.model.Name != st.Sampler():
		return !g.draining
	case g.draining || c.keepsWeights(g, st):
		return false
	case st.Weights != nil && !st.Weights.Equal(g.weights):
		c.fetchWeights(g, st.Weights)
		return false
	}
	return true
}

func (c *Controller) dispatch(t *task, free *freeList) {
	st, run := t.Stage, t
	if probe := t.hunt.probe(t); probe != nil {
		run = probe
	}
	g := c.choose(run, free)
	if st.Uses == nil || g != nil && c.inHand(g, run.key(g)) {
		if c.canTake(g, t, run) {
			c.start(g, c.heldCalls[run.key(g)].server, t, run, free)
		}
		return
	}
	switch server, isReady := c.readyServer(t); {
	case isReady && c.canTake(g, t, run):
		server.turnFor = nil
		c.start(g, server, t, run, free)
	case !isReady && g != nil:
		free.giveBack(g) // another's server may be ready
		fallthrough
	default:
		keepServer(server, t, isReady)
	}
}

// canTake reports whether a group can be sent the task, or a probe of it, and otherwise works towards that.
func (c *Controller) canTake(g *group, t, run *task) bool {
	if g == nil {
		return false
	}
	if (run != t || c.needsActorAlone(t)) && g.inFlight > 0 || t.company() > 0 && g.inFlight >= t.company() {
		g.draining = true
		return false
	}
	ready := c.prepareForTask(g, run.key(g), t)
	if !ready && (g.turnFor != nil || g.importing.running) {
		run.readying = g
	}
	return ready
}

func (c *Controller) start(g, server *group, t, run *task, free *freeList) {
	st, key := t.Stage, run.key(g)
	g.turnFor, run.readying = nil, nil
	delete(free.taken, g)
	j := &job{op: &t.op, what: "running " + st.Describe(), server: server}
	c.addCall(j, g, key, func(rank int) *rpc.Call {
		call := run.Call(rank / g.model.Ranks)
		call.Invocation.Profile = c.profileFor(g, rank, st.Pass.Step)
		call.LeavesInputs = c.cluster.WindsUp(c.run) && !isOwn(st.Model) && !planner.GivesUp(st.OnError)
		if server != nil {
			call.Uses.Node, call.Uses.Actor = server.slots[0].Node, server.actor(0)
		}
		return call
	})
	g.alone, j.deadline = run != t || c.needsActorAlone(t), t.patience(run)
	if !st.ReadsData() {
		j.rows = func(rank int) string { return st.Pass.Describe(run.Rows(rank / g.model.Ranks)) }
		j.blameRows = func(failure *wire.Failure) bool { return c.blameRows(j, t, run, failure) }
	}
	if st.Method.Mutates {
		trainer := c.trainer(st.Model)
		trainer.furthest = max(trainer.furthest, st.Pass.Step)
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

// recall asks for a result that has outlived the processes that made it. An
// update may have been made from it, and that could not be made again from another.
func (c *Controller) recall(t *task) (asked bool) {
	st := t.Stage
	if st.Pass.Step > c.lastHeldStep {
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
	j := &job{op: &t.op, what: "looking up " + st.Describe(), kind: "recall", deadline: hookDeadline, done: func(replies []*rpc.Reply) { c.take(t, replies) }}
	for rank := range g.slots {
		id := callID(t.key(g), rank)
		j.addFor(c.heldCalls[id.Key()].node, &rpc.Request{Order: &rpc.Request_Call{Call: &rpc.Call{Id: id, Actor: g.actor(rank), KeepUntil: st.Pass.Step}}})
	}
	c.issue(j)
	return true
}
