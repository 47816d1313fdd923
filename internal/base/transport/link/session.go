package link

import (
	"bufio"
	"cmp"
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/callboard/callboard/internal/base/retry"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

// Run is the caller's end of a session. It sends the outbox's requests and passes on the
// replies, until the session breaks or ctx ends. It closes conn.
func Run(ctx context.Context, conn net.Conn, outbox *Queue[*rpc.Request], onReplies func([]*rpc.Reply)) error {
	return carry(ctx, conn, outbox, func(requests []*rpc.Request) wire.Message { return &rpc.Requests{Requests: requests} }, func(from *bufio.Reader) error {
		var message rpc.Replies
		err := wire.ReadMessage(from, &message)
		if err == nil && len(message.Replies) > 0 {
			onReplies(message.Replies)
		}
		return err
	})
}

// Answer is [Run] for the worker's end.
func Answer(ctx context.Context, conn net.Conn, outbox *Queue[*rpc.Reply], onRequests func([]*rpc.Request)) error {
	return carry(ctx, conn, outbox, func(replies []*rpc.Reply) wire.Message { return &rpc.Replies{Replies: replies} }, func(from *bufio.Reader) error {
		var message rpc.Requests
		err := wire.ReadMessage(from, &message)
		if err == nil {
			onRequests(message.Requests)
		}
		return err
	})
}

// Serve handles each connection until the listener is closed. It then ends the handlers' context, and waits for them.
func Serve(listener net.Listener, handle func(context.Context, net.Conn)) {
	var serving conc.WaitGroup
	defer serving.Wait()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		serving.Go(func() { handle(ctx, conn) })
	}
}

// Reliable delivers each request at least once: after a broken session it
// sends again all that were not answered. Each reply is passed on once.
type Reliable struct {
	cancel  context.CancelFunc
	running conc.WaitGroup
	outbox  *Queue[*rpc.Request]

	mu      sync.Mutex
	pending map[uint64]*rpc.Request
}

// Open starts a reliable link over the connections that dial returns.
func Open(dial func(context.Context) (net.Conn, error), onReplies func([]*rpc.Reply)) *Reliable {
	ctx, cancel := context.WithCancel(context.Background())
	r := &Reliable{cancel: cancel, outbox: NewQueue[*rpc.Request](), pending: map[uint64]*rpc.Request{}}
	r.running.Go(func() {
		// The head decides when a worker is lost, and then closes the link.
		_ = retry.Policy{Delay: 10 * time.Millisecond, MaxDelay: 250 * time.Millisecond}.Do(ctx, func() error {
			conn, err := dial(ctx)
			if err != nil {
				return err
			}
			r.requeue()
			return Run(ctx, conn, r.outbox, func(replies []*rpc.Reply) { onReplies(r.settle(replies)) })
		})
	})
	return r
}

// Send queues requests, whose ids must be new.
func (r *Reliable) Send(requests ...*rpc.Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, request := range requests {
		r.pending[request.Id] = request
	}
	r.outbox.Add(requests...)
}

func (r *Reliable) requeue() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.outbox.Take()
	r.outbox.Add(slices.SortedFunc(maps.Values(r.pending), func(a, b *rpc.Request) int { return cmp.Compare(a.Id, b.Id) })...)
}

// settle keeps the replies that are the first to their requests.
func (r *Reliable) settle(replies []*rpc.Reply) []*rpc.Reply {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(replies, func(reply *rpc.Reply) bool {
		_, pending := r.pending[reply.Id]
		delete(r.pending, reply.Id)
		return !pending
	})
}

// Close abandons what is pending. No reply is passed on after it returns.
func (r *Reliable) Close() {
	r.cancel()
	r.running.Wait()
}
