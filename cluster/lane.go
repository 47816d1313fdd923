package cluster

import (
	"context"
	"errors"

	"github.com/sourcegraph/conc"

	"github.com/callboard/callboard/internal/wire"
	"github.com/callboard/callboard/internal/wire/rpc"
	"github.com/callboard/callboard/internal/wire/socket"
	"github.com/callboard/callboard/metricsreduce"
)

// lane keeps a session's calls to one process in order. They go through the worker or, if
// the process is nearby, on a line: sockets straight to it, which save half of a call's time.
// Only one of the two ways has calls on it at a time. The session's lock guards a lane.
type lane struct {
	key laneKey
	// direct and viaWorker count the unanswered calls.
	direct, viaWorker int
	// held is what waits for the direct calls to be answered. An actor with a line runs one call at a time, so little is lost.
	held []*rpc.Request

	// ended exists once a line has been asked for. It yields the worker's word of how the process ended.
	ended          chan *wire.Failure
	calls, cancels *socket.Conn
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
		l.direct++
		call.Invocation.Id = request.Id
		s.sendOn(l.calls, request.Id, &wire.ToActor{Message: &wire.ToActor_Invoke{Invoke: call.Invocation}}, l.direct == 1)
	case l.direct > 0:
		l.viaWorker++
		l.held = append(l.held, request)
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

func (s *session) askForLine(l *lane, actor *rpc.ActorID) {
	id := s.lastID.Add(1)
	l.ended = make(chan *wire.Failure, 1)
	s.asked[id] = l
	s.waiting[id] = awaited{answer: func(reply *rpc.Reply) {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.asked, id)
		delete(s.lanes, l.key)
		l.ended <- reply.Failure
	}}
	s.send(&rpc.Request{Id: id, Run: l.key.run, Order: &rpc.Request_OpenLine{OpenLine: actor}}, false)
}

// takeLine starts to use the line that the worker has just passed.
func (s *session) takeLine(ctx context.Context, worker *socket.Conn, id uint64, readers *conc.WaitGroup) error {
	calls, err := worker.TakeConn()
	if err != nil {
		return err
	}
	cancels, err := worker.TakeConn()
	if err != nil {
		calls.Close()
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.asked[id]
	l.calls, l.cancels = calls, cancels
	readers.Go(func() {
		defer cancels.Close()
		defer calls.Close()
		defer context.AfterFunc(ctx, calls.Close)()
		for message := new(wire.FromActor); calls.Receive(message) == nil; {
			if outcome := message.GetOutcome(); outcome != nil {
				s.receive(replyOf(outcome, l.key.slot.Model))
			}
		}
		select {
		case cause := <-l.ended:
			s.failDirectCalls(l, cause)
		case <-ctx.Done(): // the session's end fails them
		}
	})
	return nil
}

func (s *session) failDirectCalls(l *lane, cause *wire.Failure) {
	var unanswered []uint64
	s.mu.Lock()
	for id, request := range s.waiting {
		if request.lane == l && request.direct {
			unanswered = append(unanswered, id)
		}
	}
	s.mu.Unlock()
	for _, id := range unanswered {
		s.receive(&rpc.Reply{Id: id, Failure: cause})
	}
}

// replyOf does for an outcome what the worker would have done.
func replyOf(outcome *wire.Outcome, model string) *rpc.Reply {
	result := &rpc.Result{Value: outcome.Value}
	reply := &rpc.Reply{Id: outcome.Id, Failure: outcome.Failure, Answer: &rpc.Reply_Result{Result: result}}
	if len(outcome.Metrics) > 0 {
		var own, named metricsreduce.Set
		err := errors.Join(own.UnmarshalJSON(outcome.Metrics), named.Merge(model+"/", &own))
		if err == nil {
			result.Metrics, err = named.MarshalJSON()
		}
		reply.Failure = wire.AsFailure(err, wire.User)
	}
	return reply
}
