package controller

import (
	"fmt"
	"slices"

	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/run/history"
)

// retirement is the wait for drivers to finish with a group that is on a draining node.
type retirement struct {
	drained    string
	unanswered int
	// changed says that calls have changed its state, which nothing can carry elsewhere.
	changed bool
}

// retireGroups moves each of a driver's groups off draining nodes as soon as its calls are over.
func (c *Controller) retireGroups() {
	var retired []state.FailedGroup
	for _, g := range c.groups {
		at := slices.IndexFunc(g.slots, c.cluster.Drains)
		if at < 0 || g.phase == down || !c.hasRetired(g, g.slots[at].Node) {
			continue
		}
		if g.retirement.changed && c.plan.Retries.Infrastructure == 0 {
			c.endForLostState(g)
			return
		}
		retired = append(retired, state.FailedGroup{Index: g.index, Generation: g.generation})
	}
	if retired != nil {
		c.proposeAndHalt(state.Command{Retired: retired})
	}
}

// endForLostState ends actors whose driver has not agreed to fresh ones, once the calls to all of them are over.
func (c *Controller) endForLostState(lost *group) {
	idle, drained := true, lost.retirement.drained
	for _, g := range c.groups {
		idle = c.hasRetired(g, drained) && idle
	}
	if idle {
		c.decide(history.Outcome{State: history.Failed, Cause: history.Cause{Message: fmt.Sprintf(
			"the worker %s was drained, and the state of %s cannot move; to go on with a fresh actor, spawn it with MaxRestarts above 0", drained, c.nameOf(lost))}})
	}
}

// hasRetired reports whether drivers have finished with the group, and asks them to.
func (c *Controller) hasRetired(g *group, drained string) bool {
	if g.retirement == nil {
		c.retire(g, drained)
	}
	return g.retirement.unanswered == 0
}

func (c *Controller) retire(g *group, drained string) {
	r := &retirement{drained: drained}
	if g.retirement = r; g.phase != ready && !g.adopted {
		return // no driver has been told of it
	}
	r.unanswered = len(g.slots)
	for rank, slot := range g.slots {
		// A rank that answers with a failure is gone, and has no calls to wait for.
		c.send(slot.Node, &rpc.Request{Order: &rpc.Request_Retire{Retire: &rpc.Retire{Actor: g.actor(rank), Drained: drained}}}, func(reply *rpc.Reply) {
			r.unanswered--
			r.changed = r.changed || reply.GetDeparture().GetChanged()
		})
	}
}
