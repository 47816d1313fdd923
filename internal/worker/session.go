package worker

import (
	"context"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/callboard/callboard/internal/link"
	"github.com/callboard/callboard/internal/queue"
	"github.com/callboard/callboard/internal/store"
	"github.com/callboard/callboard/internal/wire"
	"github.com/callboard/callboard/internal/wire/rpc"
)

// session is one stream of requests. A head's outlive it in their run's ledger.
// A driver's belong to it, and are cancelled and freed when it ends.
type session struct {
	life   *life
	ctx    context.Context
	outbox *queue.Queue[*rpc.Reply]

	mu sync.Mutex
	// calls is nil once the session has ended.
	calls map[uint64]*driverCall
}

type driverCall struct {
	uploads    map[uint32]*store.Object
	assembling *link.Assembly
	failure    *wire.Failure
	cancel     context.CancelFunc
	outputs    []*store.Object
}

// Session implements the gRPC service.
func (w *Worker) Session(stream rpc.Worker_SessionServer) error {
	life := w.life.Load()
	ctx, cancel := context.WithCancelCause(stream.Context())
	defer cancel(nil)
	defer context.AfterFunc(life.ctx, func() { cancel(status.Error(codes.Unavailable, "the worker has dropped all that it held")) })()
	s := &session{life: life, ctx: ctx, outbox: queue.New[*rpc.Reply](), calls: map[uint64]*driverCall{}}
	go func() {
		defer s.close()
		for {
			requests, err := stream.Recv()
			if err != nil {
				cancel(err)
				return
			}
			for _, request := range requests.Requests {
				s.handle(request)
			}
		}
	}()
	cancel(link.Drain(ctx, s.outbox, func(replies []*rpc.Reply) error { return stream.Send(&rpc.Replies{Replies: replies}) }))
	return context.Cause(ctx)
}

func (s *session) handle(request *rpc.Request) {
	id := request.Id
	answer := func(reply *rpc.Reply) {
		reply.Id = id
		s.outbox.Add(reply)
	}
	if call := request.GetCall(); call != nil && call.Invocation == nil {
		call.Invocation = &wire.Invocation{}
	}
	if request.Term != 0 {
		s.life.handle(request, answer)
		return
	}
	switch order := request.Order.(type) {
	case *rpc.Request_Put:
		s.put(s.callFor(id), order.Put)
		answer(&rpc.Reply{Answer: &rpc.Reply_Taken{Taken: true}})
	case *rpc.Request_Call:
		s.call(request, answer)
	case *rpc.Request_Cancel:
		s.mu.Lock()
		defer s.mu.Unlock()
		if call := s.calls[order.Cancel]; call != nil && call.cancel != nil {
			call.cancel()
		}
	case *rpc.Request_Release:
		s.mu.Lock()
		defer s.mu.Unlock()
		s.release(order.Release)
	default:
		answer(&rpc.Reply{Failure: wire.Failf(wire.Invalid, "only a head may ask that")})
	}
}

func (s *session) callFor(id uint64) *driverCall {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.calls[id] == nil {
		s.calls[id] = &driverCall{}
	}
	return s.calls[id]
}

// put adds a chunk to one of the call's frames, which arrive one after another.
func (s *session) put(call *driverCall, put *rpc.Put) {
	if call.failure != nil {
		return
	}
	if call.uploads == nil {
		call.uploads = make(map[uint32]*store.Object)
	}
	if call.uploads[put.Frame] == nil {
		call.assembling = &link.Assembly{Allocate: func(size int) ([]byte, error) {
			object, err := s.life.store.Allocate(size)
			if err != nil {
				return nil, err
			}
			call.uploads[put.Frame] = object
			return object.Bytes(), nil
		}}
	}
	_, err := call.assembling.Add(put.Chunk)
	call.failure = wire.AsFailure(err, wire.Internal)
}

func (s *session) call(request *rpc.Request, answer func(*rpc.Reply)) {
	id, call := request.Id, s.callFor(request.Id)
	p, failure := s.life.processFor(request.Run, request.GetCall().Actor)
	ctx, cancel := context.WithCancel(s.ctx)
	done := func(result *rpc.Result, outputs []*store.Object, failure *wire.Failure) {
		cancel()
		s.mu.Lock()
		defer s.mu.Unlock()
		call.outputs = outputs
		if s.calls[id] == nil {
			store.Release(outputs...)
		} else if !result.HoldsSegments() {
			s.release(id)
		}
		answer(&rpc.Reply{Failure: failure, Answer: &rpc.Reply_Result{Result: result}})
	}
	if call.failure != nil {
		failure = call.failure
	}
	if failure != nil {
		done(nil, nil, failure)
		return
	}
	s.mu.Lock()
	e := &execution{life: s.life, run: request.Run, call: request.GetCall(), uploads: call.uploads, inline: true}
	call.cancel, call.uploads = cancel, nil
	s.mu.Unlock()
	e.start(ctx, p, done)
}

func (l *life) processFor(run string, actor *rpc.ActorID) (*process, *wire.Failure) {
	r := l.run(run)
	if r == nil {
		return nil, wire.Failf(wire.ActorDied, "%s has been stopped", actor.Slot())
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.process(actor)
}

func (s *session) release(id uint64) {
	if call := s.calls[id]; call != nil {
		delete(s.calls, id)
		store.Release(call.outputs...)
		for _, upload := range call.uploads {
			store.Release(upload)
		}
	}
}

func (s *session) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id := range s.calls {
		s.release(id)
	}
	s.calls = nil
}
