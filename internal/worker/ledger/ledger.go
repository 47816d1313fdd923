// Package ledger is a worker's memory of one run. It decides, with no I/O, what
// each request from a head leads to: a repeated call gets the first result, and
// an older term, attempt or version is refused.
package ledger

import (
	"cmp"
	"maps"
	"slices"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

// Machine carries out the ledger's decisions. Its methods must not call back
// into the ledger before they return.
type Machine interface {
	// Launch starts a process, and later calls Ready or Exited. Exited follows in any case.
	Launch(*Actor)
	Stop(*Actor)
	// Execute runs a call, after all earlier ones on its actor, and later calls Finished.
	Execute(*Call)
	Cancel(*Call)
	// Free drops a finished call's result.
	Free(*Call)
	// StoreSize returns the bytes that results may take in all.
	StoreSize() int64
	// Serve answers an accepted request that needs no bookkeeping.
	Serve(*rpc.Request, Answer)
}

// Answer sends a reply to one delivery of a request. It fills in the id.
type Answer func(*rpc.Reply)

// Ledger is not safe for concurrent use.
type Ledger struct {
	machine Machine
	// term and fence are those of the newest Fence. All that came before it is stale.
	term, fence uint64
	attempt     int64
	committed   int64
	ended       bool
	actors      map[rpc.Slot]*Actor
	calls       map[rpc.CallKey]*Call
	// givenUp has the request that last cancelled each call, since the fence.
	givenUp     map[rpc.CallKey]uint64
	leavingGPUs []*Actor
	lastSerial  uint64
}

// New returns the ledger of a run that this worker has not heard of.
func New(machine Machine) *Ledger {
	return &Ledger{machine: machine, committed: -1, actors: map[rpc.Slot]*Actor{}, calls: map[rpc.CallKey]*Call{}, givenUp: map[rpc.CallKey]uint64{}}
}

// Handle takes one delivery of a request, and answers it now or later.
func (l *Ledger) Handle(request *rpc.Request, answer Answer) {
	if failure := l.refusal(request); failure != nil {
		answer(&rpc.Reply{Failure: failure})
		return
	}
	switch order := request.Order.(type) {
	case *rpc.Request_Fence:
		l.applyFence(request)
		// The head takes the answer to mean that it can give those GPUs to a colocated model.
		l.whenGPUsAreFree(func() { answer(&rpc.Reply{Answer: &rpc.Reply_Holdings{Holdings: l.holdings()}}) })
	case *rpc.Request_Start:
		l.start(order.Start, answer)
	case *rpc.Request_AwaitExit:
		l.awaitExit(order.AwaitExit, answer)
	case *rpc.Request_AwaitIdle:
		l.awaitIdle(order.AwaitIdle, answer)
	case *rpc.Request_Call:
		l.call(request, answer)
	case *rpc.Request_AwaitCall:
		l.awaitCall(order.AwaitCall.Key(), answer)
	case *rpc.Request_GiveUp:
		l.giveUp(request.Id, order.GiveUp.Key())
		answer(&rpc.Reply{})
	case *rpc.Request_Committed:
		l.committed = max(l.committed, order.Committed)
		l.drop(func(call *Call) bool { return call.Request.KeepUntil <= l.committed })
		l.machine.Serve(request, answer)
	case *rpc.Request_EndRun:
		l.End()
		l.machine.Serve(request, answer)
	default:
		l.machine.Serve(request, answer)
	}
}

func (l *Ledger) refusal(request *rpc.Request) *wire.Failure {
	switch {
	case request.Term < l.term:
		return wire.Failf(wire.Stale, "term %d is over; this worker follows term %d", request.Term, l.term)
	case request.GetEndRun():
		return nil
	case l.ended:
		return wire.Failf(wire.Stale, "run %s has ended", request.Run)
	case request.Attempt < l.attempt:
		return wire.Failf(wire.Stale, "attempt %d is over; the run is at attempt %d", request.Attempt, l.attempt)
	case request.Term == l.term && request.Id < l.fence:
		return wire.Failf(wire.Stale, "the request was overtaken by a recovery")
	case request.GetFence() == nil && (request.Term > l.term || request.Attempt > l.attempt):
		return wire.Failf(wire.Stale, "term %d and attempt %d have not fenced this worker", request.Term, request.Attempt)
	}
	return nil
}

func (l *Ledger) applyFence(request *rpc.Request) {
	if request.Term == l.term && request.Id == l.fence {
		return // a repeat, whose list of actors is out of date by now
	}
	l.term, l.fence, l.givenUp = request.Term, request.Id, map[rpc.CallKey]uint64{}
	if request.Attempt > l.attempt {
		l.attempt, l.committed = request.Attempt, -1
		l.drop(func(*Call) bool { return true })
	}
	keep := make(map[rpc.Slot]int64)
	for _, id := range request.GetFence().Keep {
		keep[id.Slot()] = id.Generation
	}
	for _, actor := range l.sortedActors() {
		actor.lastSetting = 0
		if generation, kept := keep[actor.Start.Actor.Slot()]; !kept || generation != actor.Start.Actor.Generation {
			l.remove(actor)
		}
	}
	l.machine.Serve(request, func(*rpc.Reply) {})
}

func (l *Ledger) holdings() *rpc.Holdings {
	holdings := &rpc.Holdings{StoreSize: l.machine.StoreSize()}
	for _, call := range l.sortedCalls() {
		held := &rpc.HeldCall{Id: call.Request.Id, Actor: call.Request.Actor}
		if !call.finished {
			held.Server = call.Request.Uses.GetActor()
		}
		holdings.Calls = append(holdings.Calls, held)
	}
	for _, actor := range l.sortedActors() {
		held := &rpc.HeldActor{Id: actor.Start.Actor, Accepted: actor.accepted, StateVersion: actor.stateVersion, Weights: actor.weights, Offloaded: actor.offloaded}
		if actor.applying {
			held.StateVersion++
		}
		if actor.last != nil {
			held.Last, held.Busy = actor.last.Request.Id, !actor.last.finished
		}
		holdings.Actors = append(holdings.Actors, held)
	}
	return holdings
}

// End stops all actors and frees all results. Later requests are refused.
func (l *Ledger) End() {
	l.ended = true
	l.drop(func(*Call) bool { return true })
	for _, actor := range l.sortedActors() {
		l.remove(actor)
	}
}

// Fixed orders let a simulation replay from its seed.

func (l *Ledger) sortedActors() []*Actor {
	return slices.SortedFunc(maps.Values(l.actors), func(a, b *Actor) int { return cmp.Compare(a.serial, b.serial) })
}

func (l *Ledger) sortedCalls() []*Call {
	return slices.SortedFunc(maps.Values(l.calls), func(a, b *Call) int { return cmp.Compare(a.serial, b.serial) })
}

func (l *Ledger) nextSerial() uint64 {
	l.lastSerial++
	return l.lastSerial
}

// answerAll gives each waiter a reply of its own, since answering sets the id.
func answerAll(waiters *[]Answer, reply func() *rpc.Reply) {
	for _, answer := range *waiters {
		answer(reply())
	}
	*waiters = nil
}
