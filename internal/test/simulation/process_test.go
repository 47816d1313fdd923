package simulation

import (
	"slices"
	"time"

	"github.com/callboard/callboard/internal/base/seed"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/internal/worker/ledger"
)

// process is one rank. It runs calls in the order that they came.
type process struct {
	*hostedRun
	actor *ledger.Actor
	model *planner.Model

	ready, stopping, hung bool
	// cause is set once it is dead.
	cause   *wire.Failure
	calls   []*execution
	waiting *meeting

	resident parts
	// state is a trainer's own, and otherwise the weights that were imported, if hasImported.
	state       *update
	hasImported bool
	swaps
}

func (p *process) String() string { return describeActor(p.actor.Start.Actor) }

func (p *process) sharesGPU(other *process) bool {
	return slices.ContainsFunc(p.actor.Start.Identity.Gpus, func(gpu int32) bool { return slices.Contains(other.actor.Start.Identity.Gpus, gpu) })
}

// launch waits, as a worker does, for the processes that are giving up its slot or its GPUs.
func (p *process) launch() {
	start := p.actor.Start
	p.later(p.upTo(20*ms), func() {
		if p.cause != nil || p.stopping {
			return
		}
		if slices.ContainsFunc(p.processes, func(other *process) bool {
			return other.stopping && (p.sharesGPU(other) || other.actor.Start.Actor.Slot() == start.Actor.Slot())
		}) {
			p.launch()
			return
		}
		p.later(time.Duration(start.TimeoutMs)*ms, func() {
			if !p.ready {
				p.exit(wire.Failf(wire.Deadline, "it was not ready by its deadline"))
			}
		})
		p.occupy(everything)
		p.useGPUs(everything)
		tag := seed.Mix(seed.Text(p.id+p.model.Name), uint64(start.MasterPort), uint64(start.Actor.Generation))
		p.meet(tag, len(start.Peers), guest{process: p, proceed: func([]guest) { p.later(p.upTo(20*ms), p.load) }, fail: p.exit})
	})
}

func (p *process) load() {
	if p.cause != nil || p.hung {
		return
	}
	if load := p.actor.Start.Load; load != nil {
		saved := p.folder.read(load.Dir, p.actor.Start.Identity.Rank)
		if saved == nil {
			p.exit(wire.Failf(wire.User, "there is nothing to load in %s", load.Dir))
			return
		}
		p.state = saved.content
	}
	p.ready = true
	p.ledger.Ready(p.actor, int32(p.nextSerial()))
}

// exit ends the process. Its calls fail, and the ledger is told, in no fixed order.
func (p *process) exit(cause *wire.Failure) {
	if p.cause != nil {
		return
	}
	p.tracef("%s: %s exits: %s", p.address, p, cause.Message)
	p.vanish()
	p.cause = cause
	for _, e := range p.calls {
		p.later(p.upTo(ms), func() { e.finish(nil, cause) })
	}
	p.later(p.upTo(ms), func() {
		p.processes = slices.DeleteFunc(p.processes, func(other *process) bool { return other == p })
		p.ledger.Exited(p.actor, cause)
	})
}

func (p *process) vanish() {
	p.cause, p.resident = wire.Failf(wire.ActorDied, "its worker died"), 0
	if m := p.waiting; m != nil {
		m.abandon()
	}
}

// next starts the calls whose turn has come.
func (p *process) next() {
	for i, e := range p.calls {
		overlaps := i < p.model.Actor.Concurrency && e.mayOverlap() && p.calls[0].mayOverlap()
		if p.cause != nil || !e.fetched || i > 0 && !overlaps {
			return
		}
		if !e.started {
			e.started = true
			p.later(p.upTo(2*ms), e.run)
		}
	}
}

// meeting is a collective operation. It blocks until all have come.
type meeting struct {
	guests    []guest
	abandoned bool
}

type guest struct {
	*process
	execution *execution
	proceed   func([]guest)
	fail      func(*wire.Failure)
}

func (p *process) meet(tag uint64, size int, g guest) {
	if p.hung {
		return
	}
	if size == 1 {
		g.proceed([]guest{g})
		return
	}
	m := p.meetings[tag]
	if m == nil {
		m = &meeting{}
		p.meetings[tag] = m
	}
	m.guests, p.waiting = append(m.guests, g), m
	if len(m.guests) == size {
		delete(p.meetings, tag)
		p.after(p.upTo(3*ms), m.complete)
	}
}

func (m *meeting) complete() {
	first := m.guests[0]
	switch {
	case m.abandoned:
	case slices.ContainsFunc(m.guests, func(g guest) bool { return g.worker != first.worker && (g.partitioned || first.partitioned) }):
		first.stalled = append(first.stalled, m.complete)
	default:
		for _, g := range m.guests {
			g.waiting = nil
			g.proceed(m.guests)
		}
	}
}

// abandon is for a guest that has left. The others block, or raise an error as torch.distributed may.
func (m *meeting) abandon() {
	if m.abandoned {
		return
	}
	m.abandoned = true
	for _, g := range m.guests {
		if g.cause == nil && g.oneIn(2) {
			g.later(g.upTo(5*ms), func() { g.fail(wire.Failf(pick(g.dice, wire.PeerLost, wire.User), "a peer has closed its connection")) })
		}
	}
}
