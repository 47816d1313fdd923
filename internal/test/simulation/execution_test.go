package simulation

import (
	"slices"
	"time"

	"github.com/callboard/callboard/internal/base/seed"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/worker/ledger"
)

// execution takes one call from its inputs to its stored result.
type execution struct {
	*hostedRun
	*rpc.Call
	call *ledger.Call
	// process is nil for a call that the worker carries out itself.
	process *process

	fetched, started, finished bool
	// takes is how much longer than usual the actor works.
	takes time.Duration
	// heeds means that it never ignores a cancellation.
	heeds bool
	// givenUp has the nodes that a fence has declared lost since the call began.
	givenUp []string
	inputs  []*frame
	outputs []uint64
	// answers are the weights that an episode's requests were answered with.
	answers []uint64
}

func (e *execution) operation() wire.Operation { return e.Invocation.GetOperation() }

func (e *execution) mayOverlap() bool {
	return e.operation() == wire.Operation_OPERATION_METHOD && !e.Mutates && e.GroupTag == 0
}

func (e *execution) begin() {
	if e.Skip {
		e.fetched = true
		e.process.useGPUs(everything)
		e.later(e.upTo(100*µs), e.skip)
		return
	}
	if p := e.process; p != nil {
		p.calls = append(p.calls, e)
	}
	if slices.ContainsFunc(e.Invocation.GetFrames(), func(f *wire.Frame) bool { return f.Segment != nil && f.Segment.Node != e.address }) {
		e.later(e.upTo(3*ms), e.fetch)
	} else {
		e.fetch()
	}
}

func (e *execution) fetch() {
	if e.finished || e.worker.life != e.life {
		return
	}
	var failure *wire.Failure
	e.inputs = nil
	for _, f := range e.Invocation.GetFrames() {
		if f.Segment == nil { // the head has made it, with at most a value for each row
			e.inputs = append(e.inputs, &frame{values: slices.Repeat([]uint64{seed.Text(string(f.Inline))}, len(e.Invocation.Input.RowIds))})
			continue
		}
		from := e.world.worker(f.Segment.Node)
		cut := from != e.worker && (from.partitioned || e.partitioned)
		switch {
		case cut && !slices.Contains(e.givenUp, from.address):
			e.stalled = append(e.stalled, e.fetch)
			return
		case cut || from.life == nil || from != e.worker && e.flaky && e.roughOneIn(60):
			failure = wire.Failf(wire.PeerLost, "cannot fetch from %s", from.address)
		case from.life.store[f.Segment.Id] == nil:
			failure = wire.Failf(wire.InputLost, "an input is no longer on %s", from.address)
		default:
			e.inputs = append(e.inputs, from.life.store[f.Segment.Id])
		}
	}
	if failure == nil && e.process != nil {
		failure = e.process.cause
	}
	switch e.fetched = failure == nil; {
	case failure != nil:
		e.later(e.upTo(ms), func() { e.finish(nil, failure) })
	case e.process == nil:
		e.later(e.upTo(5*ms), e.archive)
	default:
		e.process.next()
	}
}

// run is the actor's part. Every call to a group is a collective one.
func (e *execution) run() {
	p := e.process
	if e.finished || p.cause != nil {
		return
	}
	if e.Uses != nil && len(e.answers) < requestsPerEpisode {
		e.request()
		return
	}
	if e.sabotage != nil {
		if failure := e.sabotage(e); failure != nil && failure.Code == wire.ActorDied {
			p.exit(failure)
			return
		} else if failure != nil {
			e.finish(nil, failure)
			return
		}
	}
	tag, size := e.GroupTag, len(p.actor.Start.Peers)
	if channel := e.Invocation.Channel; channel != nil {
		tag, size = seed.Mix(channel.Generation, seed.Text(channel.Address)), len(channel.Members)
	}
	e.checkStart()
	p.meet(tag, size, guest{process: p, execution: e, fail: func(failure *wire.Failure) { e.finish(nil, failure) }, proceed: func(guests []guest) {
		effect := e.perform(guests)
		e.later(e.takes+e.upTo(5*ms), func() {
			if !e.finished && p.cause == nil && !p.hung {
				e.finish(effect(), nil)
			}
		})
	}})
}

func (e *execution) finish(result *rpc.Result, failure *wire.Failure) {
	if e.finished {
		return
	}
	e.finished = true
	if p := e.process; p != nil {
		if p.waiting != nil && e.started {
			p.waiting.abandon()
			p.waiting = nil
		}
		p.calls = slices.DeleteFunc(p.calls, func(other *execution) bool { return other == e })
		p.next()
	}
	e.ledger.Finished(e.call, result, failure)
}

func (e *execution) keep(f *frame) *rpc.StoredFrame {
	id := e.nextSerial()
	e.store[id], e.outputs = f, append(e.outputs, id)
	stored := &wire.Frame{Segment: &wire.Segment{Node: e.address, Id: id, Generation: id}, Size: weightBytes}
	if e.largeWeights {
		stored.Size *= 128
	}
	return &rpc.StoredFrame{Frame: stored}
}

func (e *execution) archive() {
	switch {
	case e.finished:
	case len(e.inputs) > 0:
		e.folder.write(e.Archive, 0, e.inputs[0].weights)
		e.finish(nil, nil)
	case e.folder.read(e.Archive, 0) == nil:
		e.finish(nil, wire.Failf(wire.Internal, "there is nothing in %s", e.Archive))
	default:
		e.finish(&rpc.Result{Frames: []*rpc.StoredFrame{e.keep(&frame{weights: e.folder.read(e.Archive, 0).content})}}, nil)
	}
}
