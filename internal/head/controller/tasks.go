package controller

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/seed"
	"github.com/callboard/callboard/internal/wire"
	"github.com/callboard/callboard/internal/wire/rpc"
)

// task is some rows of a stage, for one group. Its rows depend on data and
// config alone, so it gives the same result wherever it runs.
type task struct {
	op
	stage *stage
	// home is the group that the route gives it to. Another takes it while that one is down.
	home int
	// shards has one entry for each replica of the group.
	shards []*shard
	digest uint64
	values []byte
	hunt   hunt
}

// shard is one replica's rows.
type shard struct {
	// positions are the rows' places in the stage's input.
	positions []int
	filler    bool
	view      *batching.View
	encoded   *wire.View
	frames    []*wire.Frame
	result    *rpc.Result
}

func newReadTask(st *stage) *task {
	values, _ := json.Marshal([]any{st.step.records}) // cannot fail for numbers
	return &task{stage: st, shards: []*shard{{}}, values: values, digest: uint64(st.step.cursor)}
}

func newTask(st *stage, home int, dealt [][]int) *task {
	t := &task{stage: st, home: home}
	if st.Route.Kind == batching.Broadcast {
		t.digest = uint64(home)
	}
	for _, positions := range dealt {
		s := &shard{positions: positions, filler: len(positions) == 0}
		if s.filler && st.input.Len() > 0 {
			positions = []int{0}
		}
		s.view = st.input.Take(positions)
		s.encoded, s.frames = wire.EncodeView(s.view, frameOf)
		t.digest = seed.Mix(seed.Mix(t.digest, uint64(len(s.positions))), s.encoded.RowIds...)
		// An input that was computed again may differ, so what was made of the
		// first one does not count. An update does, because it cannot be undone.
		for _, frame := range s.frames {
			if !st.Method.Mutates {
				t.digest = seed.Mix(t.digest, frame.Segment.GetGeneration())
			}
		}
		t.shards = append(t.shards, s)
	}
	return t
}

func (t *task) key(g *group) rpc.CallKey {
	return keyFor(g, t.stage.step.number, t.stage.Name, t.digest)
}

// dispatchTasks starts every task that can run, the oldest step first.
func (c *Controller) dispatchTasks() {
	for _, s := range c.steps {
		for _, st := range s.stages {
			if !st.opened || st.done || s.number > c.lastStep() || !c.stateAllows(st) {
				continue
			}
			for _, t := range st.tasks {
				if c.due(&t.op) && !c.halted {
					c.dispatch(t)
				}
			}
		}
	}
}

func (c *Controller) dispatch(t *task) {
	if c.recall(t) {
		return
	}
	run := t
	if probe := t.hunt.probe(t); probe != nil {
		run = probe
	}
	g := c.choose(run)
	if g == nil || run != t && g.inFlight > 0 {
		return
	}
	st, key := t.stage, run.key(g)
	weights := c.weightsFor(g.model, st.step.number)
	if !c.inHand(g, key) && (!c.hasWeights(g, weights) || !c.claim(&t.op, allParts, g)) || !c.accepts(g, key) {
		return
	}
	g.turnFor = nil
	j := &job{op: &t.op, what: fmt.Sprintf("running %s of step %d", st.Name, st.step.number)}
	c.addCall(j, g, key, func(rank int) *rpc.Call { return c.callFor(run, run.shards[rank/g.model.Ranks], weights) })
	g.alone = run != t
	if st.index > 0 {
		j.rows = func(rank int) string { return st.step.describe(run.shards[rank/g.model.Ranks].view.Rows()) }
	}
	if st.index > 0 && !g.model.Collective {
		j.killed = func(failure *wire.Failure) bool { return c.huntKiller(t, run, failure) }
	}
	trainer := c.trainer(st.Model)
	if st.Method.Mutates {
		trainer.furthest = max(trainer.furthest, st.step.number)
	}
	j.done = func(replies []*rpc.Reply) {
		if run != t {
			t.finished = false
			t.hunt.survived()
			return
		}
		t.take(replies)
		if st.Method.Mutates {
			trainer.version = st.step.number
		}
	}
	c.issue(j)
}

func (t *task) take(replies []*rpc.Reply) {
	for replica, s := range t.shards {
		s.result = replies[replica*len(replies)/len(t.shards)].GetResult()
	}
}

// recall asks for a result that has outlived the processes that made it. An
// update may have been made from it, and that could not be made again from another.
func (c *Controller) recall(t *task) (asked bool) {
	has := func(g *group) bool { return g.model.Name == t.stage.Model && c.holds(g, t.key(g)) }
	at := slices.IndexFunc(c.retired, has)
	if at < 0 || slices.ContainsFunc(c.groups, func(g *group) bool { return g.adopted && has(g) }) {
		return false
	}
	g, step := c.retired[at], t.stage.step.number
	j := &job{op: &t.op, what: fmt.Sprintf("looking up %s of step %d", t.stage.Name, step), kind: "recall", deadline: hookDeadline, done: t.take}
	for rank := range g.slots {
		id := callID(t.key(g), rank)
		j.addFor(c.heldCalls[id.Key()].node, &rpc.Request{Order: &rpc.Request_Call{Call: &rpc.Call{Id: id, Actor: g.actor(rank), KeepUntil: step}}})
	}
	c.issue(j)
	return true
}

// choose returns the group that has the task's result already, or else its
// home, or else, if that is down, one that is free.
func (c *Controller) choose(t *task) *group {
	groups := c.byModel[t.stage.Model]
	if len(c.heldCalls) > 0 {
		if at := slices.IndexFunc(groups, func(g *group) bool { return g.phase != down && c.inHand(g, t.key(g)) }); at >= 0 {
			return groups[at]
		}
	}
	if home := groups[t.home]; home.expected() || t.stage.Route.Kind == batching.Broadcast {
		return home
	}
	if at := slices.IndexFunc(groups, func(g *group) bool { return c.accepts(g, t.key(g)) || g.broken && g.phase == ready }); at >= 0 {
		return groups[at]
	}
	return nil
}

func (c *Controller) callFor(t *task, s *shard, weights *rpc.WeightVersion) *rpc.Call {
	st := t.stage
	call := &rpc.Call{
		KeepUntil: st.step.number, Weights: weights, Mutates: st.Method.Mutates, Cast: string(st.Cast), Summarize: st.Summarized,
		Skip: st.index > 0 && st.input.Len() == 0,
		Invocation: &wire.Invocation{
			Method: st.Method.Name, Input: s.encoded, Frames: s.frames, Values: t.values, Args: st.Args, Filler: s.filler,
			Step: st.step.number, WeightVersion: weights.GetStep(),
		},
	}
	if c.trainer(st.Model) != nil {
		call.StateVersion = new(st.stateVersion())
		call.Invocation.WeightVersion = st.stateVersion()
	}
	return call
}
