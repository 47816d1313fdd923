package controller

import (
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

var (
	allParts    = []string{wire.WeightsPart, wire.OptimizerPart, wire.CachePart}
	weightsOnly = []string{wire.WeightsPart}
)

// findRivals pairs the groups of different colocated models that share a GPU.
func findRivals(groups []*group) {
	type device struct {
		set, node string
		index     int
	}
	users := make(map[device][]*group)
	for _, g := range groups {
		if g.rivals = nil; g.model.Colocate == "" {
			continue
		}
		for _, slot := range g.slots {
			for _, index := range slot.GPUs {
				gpu := device{g.model.Colocate, slot.Node, index}
				for _, other := range users[gpu] {
					if other.model != g.model && !slices.Contains(g.rivals, other) {
						g.rivals, other.rivals = append(g.rivals, other), append(other.rivals, g)
					}
				}
				users[gpu] = append(users[gpu], g)
			}
		}
	}
}

// claim reports whether the groups have these parts on their GPUs and their rivals
// have none, and otherwise works towards that. Several groups are the partners in a sync.
func (c *Controller) claim(work *op, parts []string, groups ...*group) bool {
	if !slices.ContainsFunc(groups, func(g *group) bool { return g.model.Colocate != "" }) {
		return true
	}
	if slices.ContainsFunc(groups, func(g *group) bool { return g.phase != ready }) || !c.evictRivals(work, groups...) {
		return false
	}
	claimed := true
	for _, g := range groups {
		missing := slices.DeleteFunc(slices.Clone(parts), func(part string) bool { return !slices.Contains(g.offloaded, part) })
		if len(missing) > 0 {
			c.move(g, wire.Operation_OPERATION_ONLOAD, missing)
		}
		claimed = claimed && len(missing) == 0 && !g.moving.running
	}
	if !claimed {
		giveTurn(work, groups)
	}
	return claimed
}

func giveTurn(work *op, groups []*group) {
	for _, g := range groups {
		g.turnFor = work
	}
}

// evictRivals also reserves them for the rest of this pass, so that work of
// lower precedence cannot take the GPU back before this work has had its turn.
func (c *Controller) evictRivals(work *op, groups ...*group) bool {
	inTheWay := func(rival *group) bool { return rival.turnFor != nil && rival.turnFor != work }
	if slices.ContainsFunc(groups, func(g *group) bool {
		return g.reservedFor != nil && g.reservedFor != work || slices.ContainsFunc(g.rivals, inTheWay)
	}) {
		return false
	}
	cleared, begun := true, false
	for _, g := range groups {
		g.wanted = true
		for _, rival := range g.rivals {
			cleared = c.evict(rival, work, slices.Contains(groups, rival)) && cleared
			begun = begun || rival.moving.running
		}
	}
	if begun {
		giveTurn(work, groups)
	}
	return cleared
}

// evict reports whether a group is off its GPUs, and otherwise works towards that. A partner keeps its weights there.
func (c *Controller) evict(g *group, work *op, partner bool) (gone bool) {
	if g.reservedFor == nil {
		g.reservedFor = work
	}
	if g.phase != ready || g.inFlight > 0 && (partner || g.moving.running) || g.busyRanks > 0 {
		return g.phase == unstarted && !g.adopted
	}
	excess := slices.DeleteFunc(slices.Clone(allParts), func(part string) bool {
		return slices.Contains(g.offloaded, part) || partner && part == wire.WeightsPart
	})
	if len(excess) > 0 {
		c.move(g, wire.Operation_OPERATION_OFFLOAD, excess)
	}
	return len(excess) == 0
}

// endUnwantedTurns frees the GPUs of groups whose work has gone elsewhere, or is no longer due.
func (c *Controller) endUnwantedTurns() (ended bool) {
	for _, g := range c.groups {
		if g.turnFor != nil && !g.wanted && g.inFlight == 0 {
			g.turnFor, ended = nil, true
		}
		g.wanted, g.reservedFor, g.draining = false, nil, false
	}
	return ended
}

func moveStage(g *group, operation wire.Operation) string {
	if operation == wire.Operation_OPERATION_OFFLOAD {
		return "offload " + g.model.Name
	}
	return "onload " + g.model.Name
}

func (c *Controller) move(g *group, operation wire.Operation, parts []string) {
	if g.idle() {
		c.issueMove(g, keyFor(g, c.run.Step, moveStage(g, operation), c.unique()), operation, parts)
	}
}

func (c *Controller) issueMove(g *group, key rpc.CallKey, operation wire.Operation, parts []string) {
	verb, after := "onloading", slices.DeleteFunc(slices.Clone(g.offloaded), func(part string) bool { return slices.Contains(parts, part) })
	if operation == wire.Operation_OPERATION_OFFLOAD {
		verb, after = "offloading", append(after, parts...)
		if slices.Contains(parts, wire.WeightsPart) {
			g.weights = nil
		}
	}
	j := &job{op: &g.moving, what: verb + " its " + strings.Join(parts, " and "), spoils: true, done: func([]*rpc.Reply) { g.offloaded = after }}
	c.addCall(j, g, key, func(int) *rpc.Call {
		return &rpc.Call{KeepUntil: key.Step + c.window() + 1, Invocation: &wire.Invocation{Operation: operation, Parts: parts, Step: key.Step}}
	})
	c.issue(j)
}
