package controller

import (
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/seed"
	"github.com/callboard/callboard/internal/wire"
	"github.com/callboard/callboard/internal/wire/rpc"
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

// claim reports whether the group has these parts on its GPUs and its rivals
// have none, and otherwise works towards that. Partners in a sync keep their weights.
func (c *Controller) claim(g *group, work *op, parts []string, partners []*group) bool {
	if g.model.Colocate == "" {
		return true
	}
	if g.phase != ready || !c.evictRivals(g, work, partners) || g.moving.running {
		return false
	}
	missing := slices.DeleteFunc(slices.Clone(parts), func(part string) bool { return !slices.Contains(g.offloaded, part) })
	if len(missing) > 0 {
		c.move(g, wire.Operation_OPERATION_ONLOAD, missing)
	}
	return len(missing) == 0
}

// evictRivals also reserves them for the rest of this pass, so that work of
// lower precedence cannot take the GPU back before this work has had its turn.
func (c *Controller) evictRivals(g *group, work *op, partners []*group) (cleared bool) {
	if g.reservedFor != nil && g.reservedFor != work && !slices.Contains(partners, g) {
		return false
	}
	cleared = true
	for _, rival := range g.rivals {
		if rival.reservedFor == nil {
			rival.reservedFor = work
		}
		excess := slices.DeleteFunc(slices.Clone(allParts), func(part string) bool {
			return slices.Contains(rival.offloaded, part) || part == wire.WeightsPart && slices.Contains(partners, rival)
		})
		switch {
		case rival.phase == unstarted && !rival.adopted:
		case rival.phase != ready || rival.moving.running || rival.busyRanks > 0:
			cleared = false
		case len(excess) > 0:
			cleared = false
			c.move(rival, wire.Operation_OPERATION_OFFLOAD, excess)
		}
	}
	return cleared
}

func (c *Controller) move(g *group, operation wire.Operation, parts []string) {
	if !g.idle() {
		return
	}
	name, after := "onload", slices.DeleteFunc(slices.Clone(g.offloaded), func(part string) bool { return slices.Contains(parts, part) })
	if operation == wire.Operation_OPERATION_OFFLOAD {
		name, after = "offload", append(after, parts...)
		if slices.Contains(parts, wire.WeightsPart) {
			g.weights = nil
		}
	}
	j := &job{op: &g.moving, what: name + "ing its " + strings.Join(parts, " and "), spoils: true, done: func([]*rpc.Reply) { g.offloaded = after }}
	// A move is never the same as an earlier one, so its id is new each time.
	key := keyFor(g, c.run.Step, name+" "+g.model.Name, seed.Mix(c.term, c.lastID))
	c.addCall(j, g, key, func(int) *rpc.Call {
		return &rpc.Call{KeepUntil: c.run.Step + c.plan.MaxStaleness + 3, Invocation: &wire.Invocation{Operation: operation, Parts: parts, Step: c.run.Step}}
	})
	c.issue(j)
}
