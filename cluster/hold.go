package cluster

import (
	"slices"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

// hold keeps one generation of some ranks in place while the client may have calls under way to them. When a drain asks
// for them, it sends no more, and lets go once the last is answered. The group's lock guards it.
type hold struct {
	actors []*rpc.ActorStatus
	// unanswered counts the ranks that have yet to grant it, and answered is closed when none is left.
	unanswered int
	answered   chan struct{}
	// broken means that a worker's session has ended, and the hold with it.
	broken bool
	// dead is set by a call that has found them so. Until then they are kept, so that no death goes untold.
	dead  bool
	calls int
	// used and changed say that calls have been sent, and that some have changed the actors' state.
	used, changed bool

	// drained is the worker whose drain has asked for the ranks.
	drained string
	// gone is made when the ranks get no more calls, and closed once the client has let go of them.
	gone chan struct{}
	// loss is that of the state of these ranks' predecessors.
	loss *loss
}

// loss is state that a drain has cost. It fails calls until the program has seen one fail,
// so that not even a call which nobody waits for can hide it.
type loss struct {
	group   *spawned
	drained string
	// seenAt is how many calls had been made when it was seen, or 0.
	seenAt uint64
}

func (l *loss) noteSeen() {
	l.group.mu.Lock()
	defer l.group.mu.Unlock()
	if l.seenAt == 0 {
		l.seenAt = l.group.made
	}
}

// ranksPerHold is how many ranks start and move together.
func (s *spawned) ranksPerHold() int {
	if s.model.Collective {
		return s.model.Replicas * s.model.Ranks
	}
	return s.model.Ranks
}

func (s *spawned) holdOf(replica int) int { return replica * s.model.Ranks / s.ranksPerHold() }

// adopt takes the head's answer to a request, and holds the ranks that are new in it.
func (s *spawned) adopt(actors []*rpc.ActorStatus, request *rpc.LocateRequest) {
	var fresh []*hold
	s.mu.Lock()
	// Calls under way keep the slices that they were given.
	actors, holds, size := slices.Clone(actors), make([]*hold, len(actors)/s.ranksPerHold()), s.ranksPerHold()
	copy(holds, s.holds)
	for i, old := range holds {
		ranks := actors[i*size : (i+1)*size]
		if old != nil && (old.actors[0].Id.Generation >= ranks[0].Id.Generation || old.used && !old.dead && old.gone == nil) {
			copy(ranks, old.actors)
			continue
		}
		holds[i] = &hold{actors: ranks, unanswered: size, answered: make(chan struct{}), loss: s.lossOf(old)}
		fresh = append(fresh, holds[i])
	}
	if s.actors, s.holds = actors, holds; s.relocate == request {
		s.relocate = nil
	}
	s.mu.Unlock()
	for _, h := range fresh {
		s.take(h)
	}
}

// lossOf returns what calls to the successors of some ranks must be told. The caller holds mu.
func (s *spawned) lossOf(old *hold) *loss {
	switch {
	case old == nil:
		return nil
	case old.drained == "" || !old.changed:
		return old.loss
	case s.loss == nil || s.loss.seenAt != 0:
		s.loss = &loss{group: s, drained: old.drained}
	}
	return s.loss
}

// tell sends a request about each rank to its worker.
func (s *spawned) tell(h *hold, build func(*rpc.ActorID) *rpc.Request, answer func(*rpc.Reply)) {
	for _, actor := range h.actors {
		if session, err := s.client.session(actor.Worker); err == nil { // or else the client is closed
			request := build(actor.Id)
			request.Run = s.run
			session.ask(request, answer)
		}
	}
}

func (s *spawned) take(h *hold) {
	s.tell(h, func(id *rpc.ActorID) *rpc.Request { return &rpc.Request{Order: &rpc.Request_Hold{Hold: id}} }, func(reply *rpc.Reply) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.hear(h, reply)
		if reply.Failure.GetCode() == wire.ActorDied && !h.used && h.gone == nil { // it went just after it was looked up
			h.gone = make(chan struct{})
			close(h.gone)
		}
		if h.unanswered--; h.unanswered == 0 {
			close(h.answered)
		}
	})
	s.tell(h, func(id *rpc.ActorID) *rpc.Request {
		return &rpc.Request{Order: &rpc.Request_AwaitDeparture{AwaitDeparture: id}}
	}, func(reply *rpc.Reply) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.hear(h, reply)
	})
}

// hear takes in a worker's word on a hold. The caller holds mu.
func (s *spawned) hear(h *hold, reply *rpc.Reply) {
	h.broken = h.broken || reply.Failure.GetCode() == wire.PeerLost
	departure := reply.GetDeparture()
	if h.changed = h.changed || departure.GetChanged(); departure == nil || h.gone != nil {
		return
	}
	if h.drained, h.gone = departure.Drained, make(chan struct{}); h.calls == 0 {
		go s.letGo(h)
	}
}

// letGo first takes along the results that may go with the worker.
func (s *spawned) letGo(h *hold) {
	defer close(h.gone)
	for _, actor := range h.actors {
		if session, err := s.client.session(actor.Worker); err == nil {
			session.rescue(func(op *operation) bool { return actor.Worker == h.drained || op.group.shared == s })
		}
	}
	s.tell(h, func(id *rpc.ActorID) *rpc.Request { return &rpc.Request{Order: &rpc.Request_LetGo{LetGo: id}} }, nil)
}

// drainOf returns the worker whose drain has asked for an actor, if any has.
func (s *spawned) drainOf(actor *rpc.ActorStatus) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if h := s.holds[s.holdOf(int(actor.Id.Replica))]; h.actors[0].Id.Generation == actor.Id.Generation {
		return h.drained
	}
	return ""
}
