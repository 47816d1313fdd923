package actor

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"

	"github.com/sourcegraph/conc"
	"go.uber.org/zap"

	"github.com/callboard/callboard/actor/dispatch"
	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/shm"
	"github.com/callboard/callboard/internal/base/wire/socket"
)

// maxQueued is the most invocations that a worker sends ahead.
const maxQueued = 4096

// host is the actor's end of the protocol: it receives invocations and runs them in order.
type host struct {
	conn     *socket.Conn
	profiler profiler
	segments shm.Table
	// turn is held by a call that runs alone, whether it came from the worker or on a line.
	turn sync.Mutex

	// Set by the first invocation, which describes the actor.
	identity *wire.Identity
	actor    *dispatch.Actor
	self     any
	logger   *zap.Logger
	setUp    bool

	mu      sync.Mutex
	cancels map[uint64]context.CancelFunc
	asks    map[uint64]chan grant
	lastAsk uint64
}

type grant struct {
	*wire.Grant
	socket *os.File
}

type job struct {
	ctx        context.Context
	invocation *wire.Invocation
}

func newHost(conn *socket.Conn) *host {
	return &host{conn: conn, cancels: map[uint64]context.CancelFunc{}, asks: map[uint64]chan grant{}}
}

// serve runs until the worker closes the socket.
func (h *host) serve() error {
	jobs := make(chan job, maxQueued)
	var receiveErr error
	go func() {
		ctx, cancel := context.WithCancel(context.Background())
		defer close(jobs)
		defer cancel()
		receiveErr = h.receive(ctx, jobs)
	}()
	h.runInOrder(jobs)
	if !errors.Is(receiveErr, io.EOF) && !errors.Is(receiveErr, syscall.ECONNRESET) {
		return receiveErr
	}
	h.profiler.stop(h.logger)
	// The worker kills an actor that is busy, but does not know of calls on lines.
	if !h.turn.TryLock() {
		return errors.New("the actor was stopped during a call")
	}
	if closer, ok := h.self.(Closer); ok && h.setUp {
		return closer.Close(h.newCall(h.conn, &wire.Invocation{}).context(context.Background()))
	}
	return nil
}

func (h *host) receive(ctx context.Context, jobs chan<- job) error {
	for {
		var message wire.ToActor
		if err := h.conn.Receive(&message); err != nil {
			return err
		}
		switch m := message.Message.(type) {
		case *wire.ToActor_Invoke:
			callCtx, cancel := context.WithCancel(ctx)
			h.mu.Lock()
			h.cancels[m.Invoke.Id] = cancel
			h.mu.Unlock()
			jobs <- job{callCtx, m.Invoke}
		case *wire.ToActor_Cancel:
			h.cancel(m.Cancel)
		case *wire.ToActor_Map:
			file, err := h.conn.TakeFile()
			if err != nil {
				return err
			}
			h.segments.Add(m.Map.Id, int(m.Map.Capacity), file)
		case *wire.ToActor_Unmap:
			h.segments.Remove(m.Unmap)
		case *wire.ToActor_Line:
			if err := h.openLine(); err != nil {
				return err
			}
		case *wire.ToActor_Grant:
			if err := h.deliver(m.Grant); err != nil {
				return err
			}
		}
	}
}

func (h *host) cancel(id uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if cancel := h.cancels[id]; cancel != nil {
		cancel()
		delete(h.cancels, id)
	}
}

// runInOrder starts jobs as they came. Hooks and mutating methods run alone.
func (h *host) runInOrder(jobs <-chan job) {
	var running conc.WaitGroup
	defer running.Wait()
	var slots chan struct{}
	for j := range jobs {
		method := h.methodOf(j.invocation)
		if method.Overlaps {
			running.Go(func() { h.run(j, jobs) })
			continue
		}
		if method.Name == "" || method.Mutates || h.actor.Concurrency <= 1 {
			running.Wait()
			h.turn.Lock()
			h.run(j, jobs)
			h.turn.Unlock()
			continue
		}
		if slots == nil {
			slots = make(chan struct{}, h.actor.Concurrency)
		}
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			h.run(j, jobs)
		})
	}
}

// methodOf returns one without a name for a hook, or for a method that the actor lacks.
func (h *host) methodOf(invocation *wire.Invocation) spec.Method {
	if invocation.Operation == wire.Operation_OPERATION_METHOD && h.actor != nil {
		if method, err := h.actor.Method(invocation.Method); err == nil {
			return method.Method
		}
	}
	return spec.Method{}
}

func (h *host) run(j job, waiting <-chan job) {
	call := h.newCall(h.conn, j.invocation)
	failure := call.run(j.ctx)
	call.answer(failure, len(waiting) == 0)
	h.cancel(j.invocation.Id)
}

// ask sends a request to the worker and waits for its grant.
func (h *host) ask(ctx context.Context, ask *wire.Ask) (grant, error) {
	answer := make(chan grant, 1)
	h.mu.Lock()
	h.lastAsk++
	ask.Id = h.lastAsk
	h.asks[ask.Id] = answer
	h.mu.Unlock()
	if err := h.conn.SendIf(true, &wire.FromActor{Message: &wire.FromActor_Ask{Ask: ask}}); err != nil {
		return grant{}, err
	}
	select {
	case g := <-answer:
		return g, g.Failure.Err()
	case <-ctx.Done():
		return grant{}, wire.AsFailure(ctx.Err(), wire.Cancelled)
	}
}

func (h *host) deliver(message *wire.Grant) (err error) {
	g := grant{Grant: message}
	if message.HasSocket {
		if g.socket, err = h.conn.TakeFile(); err != nil {
			return err
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if answer := h.asks[message.Id]; answer != nil {
		delete(h.asks, message.Id)
		answer <- g
	}
	return nil
}

func (h *host) LeasePort(ctx context.Context) (int, error) {
	g, err := h.ask(ctx, &wire.Ask{What: &wire.Ask_Port{Port: true}})
	return int(g.GetPort()), err
}

func (h *host) Heads(ctx context.Context) ([]string, error) {
	g, err := h.ask(ctx, &wire.Ask{What: &wire.Ask_Heads{Heads: true}})
	return g.GetHeads(), err
}

func (h *host) Dial(ctx context.Context, address string) (net.Conn, error) {
	return h.tunnel(ctx, &wire.Ask{What: &wire.Ask_Dial{Dial: address}})
}

func (h *host) DialSession(ctx context.Context, address string) (net.Conn, error) {
	return h.tunnel(ctx, &wire.Ask{What: &wire.Ask_DialSession{DialSession: address}})
}

func (h *host) tunnel(ctx context.Context, ask *wire.Ask) (net.Conn, error) {
	g, err := h.ask(ctx, ask)
	if err != nil {
		return nil, err
	}
	return socket.FromFile(g.socket)
}
