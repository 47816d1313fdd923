package cluster

import "github.com/callboard/callboard/internal/base/wire/rpc"

// lane keeps a session's calls to one process in order. They go through the worker or, if
// the process is nearby, on a line. Only one of the two ways has calls on it at a time. The session's lock guards a lane.
type lane struct {
	key laneKey
	// direct and viaWorker count the unanswered calls.
	direct, viaWorker int
	// held is what waits for the direct calls to be answered. An actor with a line runs one call at a time, so little is lost.
	held []*rpc.Request
	// mutated is set once the worker has seen a call that mutates, which it must know of in a drain.
	mutated bool

	// A line has been asked for if its ended is set.
	line
}

type laneKey struct {
	run        string
	slot       rpc.Slot
	generation int64
}

// enter sends a call on its way. The caller holds mu.
func (s *session) enter(id uint64, run string, call *rpc.Call, plain bool, answer func(*rpc.Reply)) {
	key := laneKey{run, call.Actor.Slot(), call.Actor.Generation}
	l := s.lanes[key]
	if l == nil {
		l = &lane{key: key}
		s.lanes[key] = l
	}
	if plain && l.ended == nil && s.nearby != nil {
		s.askForLine(l, call.Actor)
	}
	direct := plain && l.calls != nil && l.viaWorker == 0 && (l.mutated || !call.Mutates)
	l.mutated = l.mutated || call.Mutates
	s.waiting[id] = awaited{answer: answer, lane: l, direct: direct}
	if direct {
		s.sendDirect(l, id, call.Invocation)
		return
	}
	request := &rpc.Request{Id: id, Run: run, Order: &rpc.Request_Call{Call: call}}
	if l.viaWorker++; l.direct > 0 {
		l.held = append(l.held, request)
		s.readInBackground(l)
	} else {
		s.send(request, l.viaWorker == 1)
	}
}

// leave notes that a call has been answered. The caller holds mu.
func (s *session) leave(l *lane, direct bool) {
	if !direct {
		l.viaWorker--
	} else if l.direct--; l.direct == 0 {
		for _, request := range l.held {
			s.send(request, false)
		}
		l.held = nil
	}
	if l.viaWorker == 0 && l.ended == nil {
		delete(s.lanes, l.key)
	}
}
