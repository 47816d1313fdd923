package cluster

import "github.com/callboard/callboard/internal/wire/rpc"

// lane keeps a session's calls to one process in order. They go through the worker or, if
// the process is nearby, on a line. Only one of the two ways has calls on it at a time. The session's lock guards a lane.
type lane struct {
	key laneKey
	// direct and viaWorker count the unanswered calls.
	direct, viaWorker int
	// held is what waits for the direct calls to be answered. An actor with a line runs one call at a time, so little is lost.
	held []*rpc.Request

	// A line has been asked for if its ended is set.
	line
}

type laneKey struct {
	run        string
	slot       rpc.Slot
	generation int64
}

// enter sends a call on its way. The caller holds mu.
func (s *session) enter(request *rpc.Request, plain bool, answer func(*rpc.Reply)) {
	call := request.GetCall()
	key := laneKey{request.Run, call.Actor.Slot(), call.Actor.Generation}
	l := s.lanes[key]
	if l == nil {
		l = &lane{key: key}
		s.lanes[key] = l
	}
	if plain && l.ended == nil && s.nearby != nil {
		s.askForLine(l, call.Actor)
	}
	direct := plain && l.calls != nil && l.viaWorker == 0
	s.waiting[request.Id] = awaited{answer: answer, lane: l, direct: direct}
	switch {
	case direct:
		s.sendDirect(l, request.Id, call.Invocation)
	case l.direct > 0:
		l.viaWorker++
		l.held = append(l.held, request)
		s.readInBackground(l)
	default:
		l.viaWorker++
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
