package controller

import (
	"cmp"
	"slices"

	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/state"
)

// stock is what the workers held when they were fenced.
type stock struct {
	// fenced has the nodes that were asked, and is true for those that have answered.
	fenced    map[string]bool
	storeSize map[string]int64
	// heaviestStep is the most bytes that the results of a finished step have taken.
	heaviestStep uint64
	// unanswered counts the first fences of the epoch. Nothing else happens until it is 0.
	unanswered int
	heldCalls  map[rpc.CallKey]holder
	heldActors map[rpc.Slot]*rpc.HeldActor
	// lastHeldStep is the last that any of those has had a call for.
	lastHeldStep int64
	// retired are the earlier generations that have left results, the newest first.
	retired []*group
}

// holder is the actor that accepted a call, and the node that keeps its result.
type holder struct {
	*rpc.ActorID
	node string
	// server is that of an episode which was under way.
	server *group
}

func (c *Controller) takeStock() {
	c.stock = stock{fenced: map[string]bool{}, storeSize: map[string]int64{}, heldCalls: map[rpc.CallKey]holder{}, heldActors: map[rpc.Slot]*rpc.HeldActor{}}
	nodes := c.liveNodes()
	c.unanswered = len(nodes)
	c.fence(nodes, func(node string, holdings *rpc.Holdings) {
		if c.hasLeft(node) {
			holdings = &rpc.Holdings{}
		}
		for _, call := range holdings.Calls {
			c.heldCalls[call.Id.Key()] = holder{call.Actor, node, c.adoptEpisode(node, call)}
			c.noteRetired(call.Actor)
			c.lastHeldStep = max(c.lastHeldStep, call.Id.Step)
		}
		for _, actor := range holdings.Actors {
			c.heldActors[actor.Id.Slot()] = actor
			c.lastHeldStep = max(c.lastHeldStep, actor.Last.GetStep())
		}
		if c.unanswered--; c.unanswered == 0 {
			for _, g := range c.groups {
				c.adopt(g)
			}
			for _, g := range c.groups {
				c.resumeHook(g)
			}
		}
	})
}

// hasLeft reports whether the run has moved off a draining node, which may now go at any time and take its results along.
func (c *Controller) hasLeft(node string) bool {
	return c.cluster.Nodes[node].State == state.Draining && !slices.ContainsFunc(c.run.Groups, func(g state.Group) bool {
		return g.On(func(slot state.Slot) bool { return slot.Node == node })
	})
}

func (c *Controller) fence(nodes []string, then func(node string, holdings *rpc.Holdings)) {
	keep := make(map[string][]*rpc.ActorID)
	for _, g := range c.groups {
		for rank, slot := range g.slots {
			keep[slot.Node] = append(keep[slot.Node], g.actor(rank))
		}
	}
	lost := slices.DeleteFunc(slices.Clone(c.run.Nodes), func(node string) bool { return c.cluster.Nodes[node].Alive() })
	for _, node := range nodes {
		c.fenced[node] = false
		c.send(node, &rpc.Request{Order: &rpc.Request_Fence{Fence: &rpc.Fence{Keep: keep[node], LostNodes: lost}}}, func(reply *rpc.Reply) {
			// A refusal means that the worker has restarted or this head is deposed. Either soon ends the epoch.
			if holdings := reply.GetHoldings(); holdings != nil {
				c.fenced[node], c.storeSize[node] = true, holdings.StoreSize
				then(node, holdings)
			}
		})
	}
}

// reachable reports whether all of the group's nodes are fenced, and fences those that are new to the run.
func (c *Controller) reachable(g *group) bool {
	for _, slot := range g.slots {
		if _, asked := c.fenced[slot.Node]; !asked {
			c.fence([]string{slot.Node}, func(string, *rpc.Holdings) {})
		}
	}
	return len(g.slots) > 0 && !slices.ContainsFunc(g.slots, func(slot state.Slot) bool { return !c.fenced[slot.Node] })
}

// adopt takes over a group's live processes as they are.
func (c *Controller) adopt(g *group) {
	var ranks []*rpc.HeldActor
	for rank := range g.slots {
		if held := c.heldActors[g.actor(rank).Slot()]; held.GetId() != nil && held.Id.Generation == g.generation {
			ranks = append(ranks, held)
		}
	}
	// Ranks are missing only if a leader fell while it started them.
	if g.adopted = len(ranks) > 0; !g.adopted || len(ranks) < len(g.slots) {
		return
	}
	furthest := slices.MaxFunc(ranks, func(a, b *rpc.HeldActor) int { return int(a.Accepted) - int(b.Accepted) })
	g.weights, g.offloaded, g.lastHeld = furthest.Weights, furthest.Offloaded, furthest.Last.Key()
	g.lastHeld.Rank = 0
	for _, held := range ranks {
		g.broken = g.broken || held.Accepted != furthest.Accepted
		if !held.Weights.Equal(g.weights) {
			g.weights = nil
		}
	}
	if slices.ContainsFunc(ranks, (*rpc.HeldActor).GetBusy) {
		g.busyRanks, g.busySince = len(ranks), c.now
		for rank := range ranks {
			c.awaitIdle(g, rank)
		}
	}
	if t := c.trainer(g.model.Name); t != nil {
		t.furthest, t.found = max(t.furthest, furthest.StateVersion), furthest.StateVersion
	}
}

// holds reports whether every rank of the group had accepted this call before the epoch began.
func (c *Controller) holds(g *group, key rpc.CallKey) bool {
	for rank := range g.slots {
		key.Rank = int32(rank)
		if by, held := c.heldCalls[key]; !held || by.Slot() != g.actor(rank).Slot() || by.GetGeneration() != g.generation {
			return false
		}
	}
	return len(g.slots) > 0
}

func (c *Controller) noteRetired(actor *rpc.ActorID) {
	for _, g := range c.byModel[actor.GetModel()] {
		if g.generation <= actor.Generation || !g.model.Collective && g.replica != int(actor.Replica) ||
			slices.ContainsFunc(c.retired, func(known *group) bool { return known.index == g.index && known.generation == actor.Generation }) {
			continue
		}
		ranks := c.run.Groups[g.index].Replicas * g.model.Ranks
		c.retired = append(c.retired, &group{index: g.index, model: g.model, replica: g.replica, generation: actor.Generation, slots: make([]state.Slot, ranks)})
		slices.SortStableFunc(c.retired, func(a, b *group) int { return cmp.Compare(b.generation, a.generation) })
	}
}
