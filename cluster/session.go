package cluster

import (
	"context"
	"errors"
	"net"
	"runtime"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/transport/link"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/base/wire/socket"
)

// uploadWindow is how many chunks may be on their way to one worker.
const uploadWindow = 16

// session is the stream to one worker. The worker keeps a call's results until they are released or it ends.
type session struct {
	client *Client
	outbox *link.Queue[*rpc.Request]
	window chan struct{}
	// settled is closed once it is known whether the worker is nearby.
	settled, broken chan struct{}
	lastID          atomic.Uint64
	shared          sharedMemory
	// rescuing is held while results are copied off the worker.
	rescuing sync.Mutex

	mu sync.Mutex
	// nearby, if the worker is on this node, takes the place of the outbox.
	nearby  *socket.Conn
	waiting map[uint64]awaited
	lanes   map[laneKey]*lane
	// asked has the lanes that want a line, by the id of that request.
	asked map[uint64]*lane
	// stored has the results that the worker keeps, by call.
	stored map[uint64]storedResult
	// sweeping is set while a look for unread lines is due.
	sweeping bool
	failure  *wire.Failure
}

// awaited is a request that has had no reply.
type awaited struct {
	answer func(*rpc.Reply)
	// lane is set for a call, and direct says that it went on the lane's line.
	lane   *lane
	direct bool
}

func (c *Client) session(worker string) (*session, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return nil, ErrClosed
	}
	if s := c.sessions[worker]; s != nil && !isClosed(s.broken) {
		return s, nil
	}
	s := &session{
		client: c, outbox: link.NewQueue[*rpc.Request](), window: make(chan struct{}, uploadWindow),
		settled: make(chan struct{}), broken: make(chan struct{}), waiting: map[uint64]awaited{}, lanes: map[laneKey]*lane{}, asked: map[uint64]*lane{},
		stored: map[uint64]storedResult{},
	}
	c.sessions[worker] = s
	c.running.Go(func() {
		err := s.run(c.ctx, worker)
		s.end(wire.Failf(wire.PeerLost, "lost the worker at %s: %s", worker, status.Convert(err).Message()))
	})
	return s, nil
}

func (s *session) run(ctx context.Context, worker string) error {
	nearby, err := s.runNearby(ctx, rpc.NewWorkerClient(s.client.pool.Conn(worker)))
	if nearby {
		return err
	}
	close(s.settled)
	if status.Code(err) == codes.Unavailable {
		return err
	}
	conn, err := s.client.dialSession(ctx, worker)
	if err != nil {
		return err
	}
	return link.Run(ctx, conn, s.outbox, func(replies []*rpc.Reply) {
		for _, reply := range replies {
			s.receive(reply)
		}
	})
}

func (s *session) receive(reply *rpc.Reply) {
	if reply.GetTaken() {
		<-s.window
		return
	}
	s.mu.Lock()
	request, found := s.waiting[reply.Id]
	delete(s.waiting, reply.Id)
	if request.lane != nil {
		s.leave(request.lane, request.direct)
	}
	s.mu.Unlock()
	if found {
		request.answer(reply)
	}
}

func (s *session) end(failure *wire.Failure) {
	s.mu.Lock()
	waiting := s.waiting
	s.waiting, s.failure = nil, failure
	close(s.broken)
	s.mu.Unlock()
	for _, request := range waiting {
		request.answer(&rpc.Reply{Failure: failure})
	}
	s.shared.clear()
}

// send passes a request to the worker. It is alone if no other is likely to follow at once. The caller holds mu.
func (s *session) send(request *rpc.Request, alone bool) {
	if s.nearby == nil {
		s.outbox.Add(request)
	} else {
		s.sendOn(s.nearby, request.Id, request, alone)
	}
}

// sendOn answers a request that cannot be sent, unless the session's end will.
func (s *session) sendOn(conn *socket.Conn, id uint64, message wire.Message, alone bool) {
	if err := conn.SendIf(alone, message); err != nil && !errors.Is(err, net.ErrClosed) {
		go s.receive(&rpc.Reply{Id: id, Failure: wire.AsFailure(err, wire.Invalid)})
	}
}

// call sends a call, which may go on a line if it is plain. Its reply, or the session's end, goes to answer.
func (s *session) call(id uint64, run string, call *rpc.Call, plain bool, answer func(*rpc.Reply)) {
	s.mu.Lock()
	failure := s.failure
	if failure == nil {
		s.enter(id, run, call, plain, answer)
	}
	s.mu.Unlock()
	if failure != nil {
		answer(&rpc.Reply{Failure: failure})
	}
}

// ask sends a request that is no call. Its reply, or the session's end, goes to answer, unless that is nil.
func (s *session) ask(request *rpc.Request, answer func(*rpc.Reply)) {
	s.mu.Lock()
	failure := s.failure
	if request.Id = s.lastID.Add(1); failure == nil {
		if answer != nil {
			s.waiting[request.Id] = awaited{answer: answer}
		}
		s.send(request, false)
	}
	s.mu.Unlock()
	if failure != nil && answer != nil {
		answer(&rpc.Reply{Failure: failure})
	}
}

// upload sends one of a call's frames ahead of it, as fast as the worker takes it.
// If the session breaks, the call that follows reports that.
func (s *session) upload(ctx context.Context, call uint64, index int, frame batching.Frame) error {
	select {
	case <-s.settled:
	case <-ctx.Done():
		return ctx.Err()
	}
	if s.nearby != nil {
		return s.writeInPlace(ctx, call, index, frame)
	}
	_, err := frame.WriteTo(link.ChunkWriter{Total: frame.Size(), Send: func(chunk *rpc.Chunk) error {
		select {
		case s.window <- struct{}{}:
			s.outbox.Add(&rpc.Request{Id: call, Order: &rpc.Request_Put{Put: &rpc.Put{Frame: uint32(index), Chunk: chunk}}})
			return nil
		case <-s.broken:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}})
	return err
}

func (s *session) cancel(call uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	request := &rpc.Request{Order: &rpc.Request_Cancel{Cancel: call}}
	switch sent := s.waiting[call]; {
	case sent.lane == nil:
	case sent.direct:
		_ = sent.lane.cancels.Send(&wire.ToActor{Message: &wire.ToActor_Cancel{Cancel: call}}) // fails only if the call has too
	case len(sent.lane.held) > 0:
		sent.lane.held = append(sent.lane.held, request)
	default:
		s.send(request, false)
	}
}

func (s *session) release(call uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.stored, call)
	s.send(&rpc.Request{Order: &rpc.Request_Release{Release: call}}, false)
}

// heldBytes makes the garbage collector feel the results that are held on
// workers. They weigh nothing here, so it would not otherwise run in time to free them.
type heldBytes struct{ sinceCollection atomic.Int64 }

func (h *heldBytes) add(size int64) {
	const collectEvery = 256 << 20
	if h.sinceCollection.Add(size) >= collectEvery {
		h.sinceCollection.Store(0)
		go runtime.GC()
	}
}
