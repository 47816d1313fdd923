package simulation

import (
	"slices"

	"github.com/callboard/callboard/internal/base/wire"
)

// parts is what a process has on its GPUs.
type parts uint8

const (
	weights parts = 1 << iota
	optimizer
	cache
	everything = weights | optimizer | cache
)

func partsOf(names []string) (set parts) {
	for _, name := range names {
		set |= 1 << slices.Index([]string{wire.WeightsPart, wire.OptimizerPart, wire.CachePart}, name)
	}
	return set
}

// swaps is what a process has moved since it last had a use for its GPUs.
type swaps struct {
	unused parts
	// unneeded is what it has offloaded since a rival last did any work.
	unneeded parts
}

// occupy puts parts on the process's GPUs. Only the two ends of a channel may both be there, and only with their weights.
func (p *process) occupy(more parts) {
	p.resident |= more
	for _, other := range p.processes {
		if other.model == p.model || other.resident == 0 || !p.sharesGPU(other) {
			continue
		}
		syncing := p.model.OwnChannel && p.model.WeightsFrom == other.model.Name || other.model.OwnChannel && other.model.WeightsFrom == p.model.Name
		if !syncing || p.resident|other.resident != weights {
			p.violate(safety, "%s (parts %03b) and %s (parts %03b) are on one GPU of %s", p, p.resident, other, other.resident, p.address)
		}
	}
}

// useGPUs justifies the swaps that made room, on all the ranks of the groups that made it.
func (p *process) useGPUs(used parts) {
	if p.unused &^= used; p.model.Colocate == "" || p.severity != undisturbed {
		return
	}
	everyone := p.liveProcesses()
	for _, rival := range p.processes {
		for _, rank := range everyone {
			if rival.model != p.model && rank.model == rival.model && p.sharesGPU(rival) &&
				(rank.model.Collective || rank.actor.Start.Actor.Replica == rival.actor.Start.Actor.Replica) {
				rank.unneeded = 0
			}
		}
	}
}

func (e *execution) checkResidence() {
	p, needed := e.process, weights
	switch moved := partsOf(e.Invocation.Parts); e.operation() {
	case wire.Operation_OPERATION_ONLOAD:
		p.occupy(moved)
		if p.unneeded&moved != 0 && e.swapsAreForeseen() {
			e.violate(thrift, "%s onloads what it has offloaded for nobody", p)
		}
		p.unused |= moved
		return
	case wire.Operation_OPERATION_OFFLOAD:
		if p.unused&moved != 0 && e.swapsAreForeseen() {
			e.violate(thrift, "%s offloads what it has onloaded and never used", p)
		}
		p.unneeded |= moved
		return
	case wire.Operation_OPERATION_METHOD, wire.Operation_OPERATION_SAVE:
		needed = everything
	}
	if e.operation() != wire.Operation_OPERATION_IMPORT_WEIGHTS { // which is of use only to a later call
		p.useGPUs(needed)
	}
	if p.resident&needed != needed {
		e.violate(safety, "%s ran with only the parts %03b on its GPUs", describeCall(e.Call), p.resident)
	}
}

// swapsAreForeseen is false where a step's metrics may call for a save, or an end, while the next step is being readied.
func (w *world) swapsAreForeseen() bool {
	return w.severity == undisturbed && w.plan.Best.Metric == "" && w.plan.StopWhen == nil
}
