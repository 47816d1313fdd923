package ledger

import (
	"cmp"
	"slices"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

// Actor is one generation of one rank.
type Actor struct {
	Start *rpc.Start

	serial uint64
	// pid is 0 until the process is ready, and exit nil until it has ended.
	pid                      int32
	exit                     *wire.Failure
	startWaiters, endWaiters []Answer

	// spoiled is the failure after which its state, or its step with its group, is unknown.
	spoiled      *wire.Failure
	stateVersion int64
	applying     bool
	// weights is nil while an import is under way.
	weights   *rpc.WeightVersion
	importing *Call
	// lastSetting is the id of the newest request that set its weights or moved its parts.
	lastSetting uint64
	offloaded   []string
	accepted    uint64
	last        *Call
}

// startReply also tells a head that adopts the actor if it is of no more use.
func (a *Actor) startReply() *rpc.Reply {
	return &rpc.Reply{Failure: cmp.Or(a.exit, a.spoiled), Answer: &rpc.Reply_Pid{Pid: a.pid}}
}

func (l *Ledger) start(start *rpc.Start, answer Answer) {
	actor := l.actors[start.Actor.Slot()]
	if actor != nil && actor.Start.Actor.Generation > start.Actor.Generation {
		answer(&rpc.Reply{Failure: wire.Failf(wire.Stale, "%s has been restarted since", start.Actor.Slot())})
		return
	}
	if actor == nil || actor.Start.Actor.Generation < start.Actor.Generation {
		if actor != nil {
			l.remove(actor)
		}
		actor = &Actor{Start: start, serial: l.nextSerial(), stateVersion: start.Load.GetStep()}
		l.actors[start.Actor.Slot()] = actor
		l.machine.Launch(actor)
	}
	if actor.pid != 0 || actor.exit != nil {
		answer(actor.startReply())
	} else {
		actor.startWaiters = append(actor.startWaiters, answer)
	}
}

func (l *Ledger) awaitExit(id *rpc.ActorID, answer Answer) {
	if actor, failure := l.Find(id); failure != nil {
		answer(&rpc.Reply{Failure: failure})
	} else {
		actor.endWaiters = append(actor.endWaiters, answer)
	}
}

// awaitIdle answers with a failure only if the actor can take no more calls.
func (l *Ledger) awaitIdle(id *rpc.ActorID, answer Answer) {
	switch actor, failure := l.Find(id); {
	case failure != nil:
		answer(&rpc.Reply{Failure: failure})
	case actor.last == nil:
		answer(&rpc.Reply{})
	default:
		actor.last.join(func(*rpc.Reply) { answer(&rpc.Reply{Failure: actor.spoiled}) })
	}
}

// Find returns an actor that is ready for calls, or why there is none.
func (l *Ledger) Find(id *rpc.ActorID) (*Actor, *wire.Failure) {
	switch actor := l.actors[id.Slot()]; {
	case actor == nil || actor.Start.Actor.Generation != id.GetGeneration():
		return nil, wire.Failf(wire.ActorDied, "%s has been stopped", id.Slot())
	case actor.exit != nil:
		return nil, actor.exit
	case actor.pid == 0:
		return nil, wire.Failf(wire.Internal, "%s is still starting", id.Slot())
	default:
		return actor, nil
	}
}

func (l *Ledger) remove(actor *Actor) {
	delete(l.actors, actor.Start.Actor.Slot())
	if actor.exit != nil {
		return
	}
	if len(actor.Start.Identity.GetGpus()) > 0 {
		l.leavingGPUs = append(l.leavingGPUs, actor)
	}
	l.machine.Stop(actor)
}

// whenGPUsAreFree waits for the stopped actors that may still hold GPU memory.
func (l *Ledger) whenGPUsAreFree(then func()) {
	if len(l.leavingGPUs) == 0 {
		then()
		return
	}
	actor := l.leavingGPUs[0]
	actor.endWaiters = append(actor.endWaiters, func(*rpc.Reply) { l.whenGPUsAreFree(then) })
}

// Ready notes that an actor is set up.
func (l *Ledger) Ready(actor *Actor, pid int32) {
	actor.pid = pid
	answerAll(&actor.startWaiters, actor.startReply)
}

// Exited notes that an actor's process has ended, or could not start, and why.
func (l *Ledger) Exited(actor *Actor, cause *wire.Failure) {
	actor.exit = cause
	l.leavingGPUs = slices.DeleteFunc(l.leavingGPUs, func(other *Actor) bool { return other == actor })
	answerAll(&actor.startWaiters, actor.startReply)
	answerAll(&actor.endWaiters, actor.startReply)
}
