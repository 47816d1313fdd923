package controller

import (
	"cmp"
	"slices"

	"github.com/callboard/callboard/internal/head/state"
)

// considerPause picks the step after which the run stops, or leaves draining
// nodes: the last whose update may have begun. So no step is lost.
func (c *Controller) considerPause() {
	if c.run.Spec.Spawned() && !c.ends() && c.cluster.Version >= 2 {
		c.retireGroups()
		return
	}
	if c.pauseAt >= 0 || !c.ends() && !c.onDrainingNode() {
		return
	}
	// Steps that are trained again stop short of the one that has failed, whatever of that is under way.
	c.pauseAt, c.pauseMoved, c.pausedSince = cmp.Or(c.run.Redo, c.lastBegun()), true, c.now
	if c.run.Spec.Spawned() {
		c.completePause()
	}
}

// ends reports whether the run ends at its pause.
func (c *Controller) ends() bool { return c.run.Stopping || c.ending != nil }

// onDrainingNode looks at the nodes first, since they are far fewer than the ranks.
func (c *Controller) onDrainingNode() bool {
	return slices.ContainsFunc(c.run.Nodes, func(node string) bool { return c.cluster.Drains(state.Slot{Node: node}) }) && c.cluster.LeavesANode(c.run)
}

func (c *Controller) completePause() {
	saved := c.run.Step == c.pauseAt && !c.owesCheckpoint(c.pauseAt)
	// A model without a place cannot finish the step, and may never get one.
	stuck := c.run.Step < c.pauseAt && c.run.Waiting != "" && c.quiet()
	switch {
	case c.pauseAt < 0:
	case c.ends():
		if outcome := c.pauseOutcome(); saved && c.stillSaved() && c.leaveWeights(&outcome) && c.closeSink(outcome) {
			c.decide(outcome)
		}
	case (saved || stuck) && !c.callsWouldBreak():
		c.proposeAndHalt(state.Command{Move: true})
	}
}

// callsWouldBreak reports whether a group is in a call that a new epoch could leave it stuck or spoiled in.
func (c *Controller) callsWouldBreak() bool {
	return slices.ContainsFunc(c.jobs, func(j *job) bool {
		return !j.over && (len(j.groups) > 1 || j.spoils && j.orders[0].request.GetCall() != nil)
	}) ||
		slices.ContainsFunc(c.groups, func(g *group) bool { return g.phase != down && len(g.slots) > 1 && g.busyRanks > 0 })
}
