package worker

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/callboard/callboard/internal/base/transport/link"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/base/wire/socket"
	"github.com/callboard/callboard/internal/worker/store"
)

// session is one stream of requests. A head's outlive it in their run's ledger.
// A driver's belong to it, and are cancelled and freed when it ends.
type session struct {
	life *life
	ctx  context.Context
	// Replies go to the socket of a nearby driver, and else to the outbox.
	nearby *socket.Conn
	outbox *link.Queue[*rpc.Reply]

	mu sync.Mutex
	// calls is nil once the session has ended.
	calls   map[uint64]*driverCall
	running int
	lanes   map[*process]*lane
}

type driverCall struct {
	uploads    map[uint32]*store.Object
	assembling *link.Assembly
	failure    *wire.Failure
	cancel     context.CancelFunc
	outputs    []*store.Object
}

// newSession returns a session that ends with its stream, with the worker's life, or when end is called.
func (w *Worker) newSession(stream context.Context) (_ *session, end context.CancelCauseFunc) {
	life := w.life.Load()
	ctx, cancel := context.WithCancelCause(stream)
	stop := context.AfterFunc(life.ctx, func() { cancel(status.Error(codes.Unavailable, "the worker has dropped all that it held")) })
	return &session{life: life, ctx: ctx, calls: map[uint64]*driverCall{}, lanes: map[*process]*lane{}}, func(cause error) {
		stop()
		cancel(cause)
	}
}

func (w *Worker) serveSession(ctx context.Context, conn net.Conn) {
	s, end := w.newSession(ctx)
	defer s.close()
	s.outbox = link.NewQueue[*rpc.Reply]()
	err := link.Answer(s.ctx, conn, s.outbox, func(requests []*rpc.Request) {
		for _, request := range requests {
			s.handle(request)
		}
	})
	if s.ctx.Err() == nil && !errors.Is(err, link.ErrClosed) { // the caller learns only that it has ended
		w.log.Warn("a session has broken", zap.Stringer("caller", conn.RemoteAddr()), zap.Error(err))
	}
	end(err)
}

// reply sends a reply, which is alone if no other is likely to follow at once.
func (s *session) reply(reply *rpc.Reply, alone bool) {
	if s.nearby == nil {
		s.outbox.Add(reply)
	} else if err := s.nearby.SendIf(alone, reply); err != nil {
		_ = s.nearby.Send(&rpc.Reply{Id: reply.Id, Failure: wire.AsFailure(err, wire.Exhausted)}) // fails only if the driver is gone
	}
}

func (s *session) handle(request *rpc.Request) {
	id := request.Id
	answer := func(reply *rpc.Reply) {
		reply.Id = id
		s.reply(reply, true)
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
		s.call(request)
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
	case *rpc.Request_Hold:
		answer(s.hold(request.Run, order.Hold))
	case *rpc.Request_AwaitDeparture:
		go func() { answer(s.awaitDeparture(request.Run, order.AwaitDeparture)) }()
	case *rpc.Request_LetGo:
		if p, failure := s.life.processFor(request.Run, order.LetGo); failure == nil {
			p.holds.remove(s)
		}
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

func (s *session) call(request *rpc.Request) {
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
		s.running--
		s.reply(&rpc.Reply{Id: id, Failure: failure, Answer: &rpc.Reply_Result{Result: result}}, s.running == 0)
	}
	s.mu.Lock()
	e := &execution{life: s.life, run: request.Run, call: request.GetCall(), uploads: call.uploads, inline: true}
	call.cancel, call.uploads = cancel, nil
	s.running++
	s.mu.Unlock()
	if failure = cmp.Or(call.failure, failure); failure != nil {
		store.Release(slices.Collect(maps.Values(e.uploads))...)
		done(nil, nil, failure)
		return
	}
	if e.call.Mutates {
		p.changed.Store(true)
	}
	if len(p.start.Peers) > 1 {
		s.enterLane(ctx, e, p, done)
	} else {
		e.start(ctx, p, done)
	}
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
			upload.Abandon() // a nearby driver may be halfway through writing it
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
