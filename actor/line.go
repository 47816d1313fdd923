package actor

import (
	"context"
	"runtime"
	"sync"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/socket"
)

// line is a driver's own pair of sockets to this process. The goroutine that reads
// a call also runs it, so cancellations need the second socket to reach it meanwhile.
type line struct {
	host           *host
	calls, cancels *socket.Conn

	mu sync.Mutex
	// latest is the id of the call that runs or ran last. Ids rise.
	latest       uint64
	cancelLatest context.CancelFunc
	// unwanted are cancelled calls that have yet to be read.
	unwanted map[uint64]bool
}

func (h *host) openLine() (err error) {
	l := &line{host: h, cancelLatest: func() {}, unwanted: map[uint64]bool{}}
	if l.calls, err = h.conn.TakeBlockingConn(0); err != nil {
		return err
	}
	if l.cancels, err = h.conn.TakeConn(); err != nil {
		return err
	}
	// Its reader keeps a processor while it waits in the kernel, and the writer must not wait for that one.
	if runtime.GOMAXPROCS(0) == 1 {
		runtime.GOMAXPROCS(2)
	}
	ctx, driverGone := context.WithCancel(context.Background())
	go l.serve(ctx)
	go func() {
		defer driverGone()
		defer l.cancels.Close()
		for message := new(wire.ToActor); l.cancels.Receive(message) == nil; {
			l.cancel(message.GetCancel())
		}
	}()
	return nil
}

func (l *line) serve(ctx context.Context) {
	defer l.calls.Close()
	for message := new(wire.ToActor); l.calls.Receive(message) == nil && message.GetInvoke() != nil; {
		call := l.host.newCall(l.calls, message.GetInvoke())
		callCtx, cancel := l.begin(ctx, call.invocation.Id)
		l.host.turn.Lock()
		failure := call.run(callCtx)
		l.host.turn.Unlock()
		call.answer(failure, l.calls.Drained())
		cancel()
	}
}

func (l *line) begin(ctx context.Context, id uint64) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.latest, l.cancelLatest = id, cancel
	if l.unwanted[id] {
		delete(l.unwanted, id)
		cancel()
	}
	return ctx, cancel
}

func (l *line) cancel(id uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if id == l.latest {
		l.cancelLatest()
	} else if id > l.latest {
		l.unwanted[id] = true
	}
}
