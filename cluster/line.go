package cluster

import (
	"errors"
	"time"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/base/wire/socket"
	"github.com/callboard/callboard/metricsreduce"
)

// A line's answers are read by whoever waits for one, since handing an answer from one goroutine
// to another takes as long as the call. If nobody has after readAfter, a goroutine is started for it.
const readAfter = time.Millisecond

// line is a pair of sockets straight to a nearby actor. The session's lock guards it.
type line struct {
	// calls and cancels are nil unless the worker has granted them.
	calls, cancels *socket.Conn
	// reading is set while somebody has the right to read calls.
	reading bool
	// ended is closed, and cause set, once the worker has said how the process ended, or is lost.
	ended chan struct{}
	cause *wire.Failure

	// These are used for one message after another, the last by whoever is reading.
	out    wire.ToActor
	invoke wire.ToActor_Invoke
	in     answer
}

// answer is read into the outcome of the one before, since collecting garbage takes a quarter of a pipelined call.
type answer struct{ wire.FromActor }

func (a *answer) Reset() {
	if outcome := a.GetOutcome(); outcome != nil {
		outcome.Reset()
	}
}

func (s *session) askForLine(l *lane, actor *rpc.ActorID) {
	id := s.lastID.Add(1)
	l.ended, s.asked[id] = make(chan struct{}), l
	s.waiting[id] = awaited{answer: func(reply *rpc.Reply) {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.asked, id)
		delete(s.lanes, l.key)
		l.cause = reply.Failure
		if close(l.ended); l.calls != nil {
			l.calls.EndReading() // a frozen worker's actor lives on
			s.readInBackground(l)
		}
	}}
	s.send(&rpc.Request{Id: id, Run: l.key.run, Order: &rpc.Request_OpenLine{OpenLine: actor}}, false)
}

// takeLine takes the sockets that the worker has just passed.
func (s *session) takeLine(worker *socket.Conn, id uint64) error {
	calls, err := worker.TakeBlockingConn(readAfter)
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
	s.asked[id].calls, s.asked[id].cancels = calls, cancels
	return nil
}

// sendDirect puts a call on the line, and sees to it that its answer will be read. The caller holds mu.
func (s *session) sendDirect(l *lane, id uint64, invocation *wire.Invocation) {
	l.direct++
	invocation.Id, l.invoke.Invoke, l.out.Message = id, invocation, &l.invoke
	s.sendOn(l.calls, id, &l.out, l.direct == 1)
	if l.direct > 1 {
		s.readInBackground(l)
	} else if !s.sweeping {
		s.sweeping = true
		time.AfterFunc(readAfter, s.sweep)
	}
}

func (s *session) sweep() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sweeping = false
	for _, l := range s.asked {
		s.readInBackground(l)
	}
}

// attend has the answer to a call read, if that is on a line: by this goroutine if it may wait a moment.
// It reports whether that is still so, which it is not after a wait in vain.
func (s *session) attend(call uint64, mayWait bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	sent := s.waiting[call]
	l := sent.lane
	if !sent.direct || l.reading {
		return mayWait
	}
	if mayWait {
		l.reading = true
		s.mu.Unlock()
		if mayWait = l.calls.Await(); mayWait {
			s.readOne(l)
		}
		s.mu.Lock()
		l.reading = false
	}
	s.readInBackground(l)
	return mayWait
}

func (l *lane) needsReading() bool { return l.direct > 0 || l.cause != nil }

// readInBackground reads until all calls are answered. The caller holds mu.
func (s *session) readInBackground(l *lane) {
	if l.reading || !l.needsReading() {
		return
	}
	l.reading = true
	go func() {
		for s.readOne(l) {
			s.mu.Lock()
			more := l.needsReading()
			l.reading = more
			s.mu.Unlock()
			if !more {
				return
			}
		}
		<-l.ended
		s.closeLine(l)
	}()
}

func (s *session) readOne(l *lane) bool {
	if l.calls.Receive(&l.in) != nil {
		return false
	}
	if outcome := l.in.GetOutcome(); outcome != nil {
		s.receive(replyOf(outcome, l.key.slot.Model))
	}
	return true
}

// closeLine fails the calls that the process has left unanswered.
func (s *session) closeLine(l *lane) {
	l.calls.Close()
	l.cancels.Close()
	var unanswered []uint64
	s.mu.Lock()
	for id, request := range s.waiting {
		if request.lane == l && request.direct {
			unanswered = append(unanswered, id)
		}
	}
	s.mu.Unlock()
	for _, id := range unanswered {
		s.receive(&rpc.Reply{Id: id, Failure: l.cause})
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
