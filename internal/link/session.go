package link

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sourcegraph/conc"
	"google.golang.org/grpc"

	"github.com/callboard/callboard/internal/queue"
	"github.com/callboard/callboard/internal/retry"
	"github.com/callboard/callboard/internal/wire/rpc"
)

// Run sends the outbox's requests on one session and passes on the replies,
// until the session breaks or ctx ends.
func Run(ctx context.Context, conn grpc.ClientConnInterface, outbox *queue.Queue[*rpc.Request], onReply func(*rpc.Reply)) error {
	ctx, cancel := context.WithCancel(ctx)
	var sending conc.WaitGroup
	defer sending.Wait()
	defer cancel()
	stream, err := rpc.NewWorkerClient(conn).Session(ctx)
	if err != nil {
		return err
	}
	sending.Go(func() {
		// A failed send ends the stream, and Recv then has the reason.
		_ = Drain(ctx, outbox, func(requests []*rpc.Request) error { return stream.Send(&rpc.Requests{Requests: requests}) })
	})
	for {
		replies, err := stream.Recv()
		if err != nil {
			return err
		}
		for _, reply := range replies.Replies {
			onReply(reply)
		}
	}
}

// Reliable delivers each request at least once: after a broken session it
// sends again all that were not answered. Each reply is passed on once.
type Reliable struct {
	cancel  context.CancelFunc
	running conc.WaitGroup

	mu      sync.Mutex
	outbox  *queue.Queue[*rpc.Request]
	pending map[uint64]*rpc.Request
}

// Open starts a reliable link over the connections that connect returns.
func Open(connect func() grpc.ClientConnInterface, onReply func(*rpc.Reply)) *Reliable {
	ctx, cancel := context.WithCancel(context.Background())
	r := &Reliable{cancel: cancel, outbox: queue.New[*rpc.Request](), pending: map[uint64]*rpc.Request{}}
	r.running.Go(func() {
		// The head decides when a worker is lost, and then closes the link.
		_ = retry.Policy{Delay: 10 * time.Millisecond, MaxDelay: 250 * time.Millisecond}.Do(ctx, func() error {
			return Run(ctx, connect(), r.requeue(), func(reply *rpc.Reply) {
				if r.settle(reply.Id) {
					onReply(reply)
				}
			})
		})
	})
	return r
}

// Send queues a request, whose id must be new.
func (r *Reliable) Send(request *rpc.Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pending[request.Id] = request
	r.outbox.Add(request)
}

func (r *Reliable) requeue() *queue.Queue[*rpc.Request] {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.outbox = queue.New[*rpc.Request]()
	for _, request := range slices.SortedFunc(maps.Values(r.pending), func(a, b *rpc.Request) int { return cmp.Compare(a.Id, b.Id) }) {
		r.outbox.Add(request)
	}
	return r.outbox
}

func (r *Reliable) settle(id uint64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, pending := r.pending[id]
	delete(r.pending, id)
	return pending
}

// Close abandons what is pending. No reply is passed on after it returns.
func (r *Reliable) Close() {
	r.cancel()
	r.running.Wait()
}
