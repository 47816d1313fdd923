package controller

import (
	"fmt"
	"slices"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/run/history"
)

// An epoch may end while a call is on its way, so that only some ranks get it.
// They wait for the others. Most such calls are made again in the ordinary course of the next epoch.

// resumeHook completes the kinds of call that would not be: moves and syncs.
func (c *Controller) resumeHook(g *group) {
	if !g.broken && g.busyRanks == 0 {
		return
	}
	for i := range c.plan.Models {
		if model := &c.plan.Models[i]; g.lastHeld.Stage == syncStage(model) && !c.resumeSync(g, model) {
			g.broken = true
		}
	}
	for _, operation := range []wire.Operation{wire.Operation_OPERATION_ONLOAD, wire.Operation_OPERATION_OFFLOAD} {
		if g.broken && g.lastHeld.Stage == moveStage(g, operation) {
			c.resumeMove(g, operation)
		}
	}
}

// resumeImports completes broken imports, which no task may ask for again now that another group can take it.
func (c *Controller) resumeImports() {
	for _, g := range c.groups {
		if g.broken && g.phase == ready && g.lastHeld.Stage == importStage(g.model) {
			c.importWeights(g, c.weightVersion(g.model, g.lastHeld.Step))
		}
	}
}

// awaitIdle follows a call from before the epoch. If it has spoiled one rank, the others may never return from it.
func (c *Controller) awaitIdle(g *group, rank int) {
	c.send(g.slots[rank].Node, &rpc.Request{Order: &rpc.Request_AwaitIdle{AwaitIdle: g.actor(rank)}}, func(reply *rpc.Reply) {
		g.busyRanks--
		repeated := slices.ContainsFunc(c.jobs, func(j *job) bool { return !j.over && j.op != &g.start && slices.Contains(j.groups, g) })
		if failure := reply.Failure; failure != nil && failure.Code != wire.Stale && g.phase != down && !repeated {
			c.fault([]*group{g}, blameFor(failure), causeOf(failure, fmt.Sprintf("%s failed in %s of step %d", g.describeRank(rank), g.lastHeld.Stage, g.lastHeld.Step)))
		}
	})
}

// resumeMove tells what was to move from how the ranks differ.
func (c *Controller) resumeMove(g *group, operation wire.Operation) {
	var parts []string
	held, key := false, g.lastHeld
	for rank := range g.slots {
		key.Rank = int32(rank)
		held = held || c.heldCalls[key].ActorID != nil
		offloaded := c.heldActors[g.actor(rank).Slot()].Offloaded
		for _, part := range allParts {
			if slices.Contains(offloaded, part) != slices.Contains(g.offloaded, part) && !slices.Contains(parts, part) {
				parts = append(parts, part)
			}
		}
	}
	if held { // or else it has failed, or belongs to an earlier attempt
		c.issueMove(g, g.lastHeld, operation, parts)
	}
}

// stepToMend returns a step whose work includes the group's broken call, or 0.
func (c *Controller) stepToMend(g *group) int64 {
	for planned := range c.plan.AllStages() {
		if g.broken && planned.Name == g.lastHeld.Stage {
			return g.lastHeld.Step
		}
	}
	return 0
}

// quiet reports whether nothing is under way that could lead to another call, a restart included.
func (c *Controller) quiet() bool {
	proposing := c.proposed > c.run.Step || c.resaves > c.run.Resaves || c.saving != nil && c.saving.sealed && c.saving.Step > c.run.Saved()
	return len(c.jobs) == 0 && !c.unsettled() && !proposing && c.wake.IsZero() &&
		!slices.ContainsFunc(c.groups, func(g *group) bool { return g.phase == down || g.phase == ready && g.busyRanks > 0 && !g.broken })
}

// resolveBrokenCalls restarts a group that is left in a call which this epoch will not make again.
func (c *Controller) resolveBrokenCalls() {
	quiet := c.quiet()
	for _, g := range c.groups {
		switch {
		case g.phase != ready:
		case g.broken && quiet:
			c.fault([]*group{g}, state.Infrastructure, history.Cause{Message: c.nameOf(g) + " was left in a call that only some of its ranks received"})
		case g.busyRanks > 0 && g.inFlight == 0 && c.reached(g.busySince.Add(c.deadlineOf(g.lastHeld.Stage))):
			c.fault([]*group{g}, state.Infrastructure, causeOf(wire.Failf(wire.Deadline, "it is still busy with %s of step %d, past its deadline", g.lastHeld.Stage, g.lastHeld.Step), c.nameOf(g)))
		}
	}
}
