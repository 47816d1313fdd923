package cluster

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/status"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/link"
	"github.com/callboard/callboard/internal/queue"
	"github.com/callboard/callboard/internal/wire"
	"github.com/callboard/callboard/internal/wire/rpc"
)

// uploadWindow is how many chunks may be on their way to one worker.
const uploadWindow = 16

// session is the stream to one worker. The worker keeps a call's results until they are released or it ends.
type session struct {
	outbox *queue.Queue[*rpc.Request]
	window chan struct{}
	broken chan struct{}
	lastID atomic.Uint64

	mu      sync.Mutex
	waiting map[uint64]func(*rpc.Reply)
	failure *wire.Failure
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
	s := &session{outbox: queue.New[*rpc.Request](), window: make(chan struct{}, uploadWindow), broken: make(chan struct{}), waiting: map[uint64]func(*rpc.Reply){}}
	c.sessions[worker] = s
	c.running.Go(func() {
		err := link.Run(c.ctx, c.pool.Conn(worker), s.outbox, s.receive)
		s.end(wire.Failf(wire.PeerLost, "lost the worker at %s: %s", worker, status.Convert(err).Message()))
	})
	return s, nil
}

func (s *session) receive(reply *rpc.Reply) {
	if reply.GetTaken() {
		<-s.window
		return
	}
	s.mu.Lock()
	answer := s.waiting[reply.Id]
	delete(s.waiting, reply.Id)
	s.mu.Unlock()
	if answer != nil {
		answer(reply)
	}
}

func (s *session) end(failure *wire.Failure) {
	s.mu.Lock()
	waiting := s.waiting
	s.waiting, s.failure = nil, failure
	close(s.broken)
	s.mu.Unlock()
	for _, answer := range waiting {
		answer(&rpc.Reply{Failure: failure})
	}
}

// call sends a request. Its reply, or the session's end, goes to answer.
func (s *session) call(request *rpc.Request, answer func(*rpc.Reply)) {
	s.mu.Lock()
	failure := s.failure
	if failure == nil {
		s.waiting[request.Id] = answer
		s.outbox.Add(request)
	}
	s.mu.Unlock()
	if failure != nil {
		answer(&rpc.Reply{Failure: failure})
	}
}

// upload sends one of a call's frames ahead of it, as fast as the worker takes it.
func (s *session) upload(ctx context.Context, call uint64, index int, frame batching.Frame) error {
	_, err := frame.WriteTo(link.ChunkWriter{Total: frame.Size(), Send: func(chunk *rpc.Chunk) error {
		select {
		case s.window <- struct{}{}:
			s.outbox.Add(&rpc.Request{Id: call, Order: &rpc.Request_Put{Put: &rpc.Put{Frame: uint32(index), Chunk: chunk}}})
			return nil
		case <-s.broken:
			return nil // the call that follows reports it
		case <-ctx.Done():
			return ctx.Err()
		}
	}})
	return err
}

func (s *session) cancel(call uint64) {
	s.outbox.Add(&rpc.Request{Order: &rpc.Request_Cancel{Cancel: call}})
}

func (s *session) release(call uint64) {
	s.outbox.Add(&rpc.Request{Order: &rpc.Request_Release{Release: call}})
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
