package link

import (
	"context"
	"net"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/callboard/callboard/internal/base/transport"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

// listen returns a way to dial a real port, whose sessions go to handle.
func listen(t *testing.T, handle func(context.Context, net.Conn)) func(context.Context) (net.Conn, error) {
	t.Helper()
	credentials, err := transport.FromToken(transport.NewToken())
	if err != nil {
		t.Fatal(err)
	}
	port, err := transport.Listen("127.0.0.1:0", credentials, false)
	if err != nil {
		t.Fatal(err)
	}
	var serving conc.WaitGroup
	serving.Go(func() { Serve(port.Sessions(), handle) })
	t.Cleanup(serving.Wait)
	t.Cleanup(port.Close)
	return func(ctx context.Context) (net.Conn, error) { return credentials.DialSession(ctx, port.Addr().String()) }
}

func echo(ctx context.Context, conn net.Conn, each func(*rpc.Request)) error {
	outbox := NewQueue[*rpc.Reply]()
	return Answer(ctx, conn, outbox, func(requests []*rpc.Request) {
		for _, request := range requests {
			each(request)
			outbox.Add(&rpc.Reply{Id: request.Id})
		}
	})
}

func TestAPeerThatDoesNotReadHoldsNobodyUpAndMissesNothing(t *testing.T) {
	const count, size = 500, 100_000 // far more than the sockets hold
	stopped, resume := make(chan struct{}), make(chan struct{})
	dial := listen(t, func(ctx context.Context, conn net.Conn) {
		_ = echo(ctx, conn, func(request *rpc.Request) {
			if request.Id == 0 {
				close(stopped)
				<-resume
			} else if request.Run != strings.Repeat(string(rune('a'+request.Id%26)), size) {
				t.Errorf("request %d has changed on its way", request.Id)
			}
		})
	})
	answered := make(chan uint64, count+1)
	link := Open(dial, func(replies []*rpc.Reply) {
		for _, reply := range replies {
			answered <- reply.Id
		}
	})
	defer link.Close()
	link.Send(&rpc.Request{Term: 1})
	<-stopped
	for id := uint64(1); id <= count; id++ {
		link.Send(&rpc.Request{Id: id, Run: strings.Repeat(string(rune('a'+id%26)), size)})
	}
	close(resume)
	for id := range uint64(count + 1) {
		if got := <-answered; got != id {
			t.Fatalf("reply %d came in place of %d", got, id)
		}
	}
}

func TestEachRequestIsAnsweredOnceThoughSessionsBreak(t *testing.T) {
	const count, perSession = 200, 7
	var mu sync.Mutex
	broken := make(map[uint64]bool)
	dial := listen(t, func(ctx context.Context, conn net.Conn) {
		_ = echo(ctx, conn, func(request *rpc.Request) {
			mu.Lock()
			defer mu.Unlock()
			if request.Id%perSession == 0 && !broken[request.Id] {
				broken[request.Id] = true
				_ = conn.Close()
			}
		})
	})
	answered := make(chan uint64, 2*count)
	link := Open(dial, func(replies []*rpc.Reply) {
		for _, reply := range replies {
			answered <- reply.Id
		}
	})
	for id := range uint64(count) {
		link.Send(&rpc.Request{Id: id + 1})
	}
	seen := make(map[uint64]bool)
	for range count {
		seen[<-answered] = true
	}
	if link.Close(); len(seen) != count || len(answered) > 0 {
		t.Errorf("%d of %d requests were answered, and %d more replies came", len(seen), count, len(answered))
	}
}

func TestOnlyAFrozenPeerEndsAnIdleSession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // whose clock is its own
		ours, theirs := net.Pipe()
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		go func() { _ = echo(t.Context(), theirs, nil) }()
		if err := Run(ctx, ours, NewQueue[*rpc.Request](), nil); ctx.Err() == nil {
			t.Errorf("an idle session has ended: %v", err)
		}

		ours, frozen := net.Pipe()
		defer frozen.Close()
		began := time.Now()
		if err := Run(t.Context(), ours, NewQueue[*rpc.Request](), nil); !strings.Contains(err.Error(), "silent for 20s") || time.Since(began) != maxSilence {
			t.Errorf("after %s: %v", time.Since(began), err)
		}
	})
}

func FuzzAnswer(f *testing.F) {
	f.Add([]byte{0, 0, 0, 0, 4, 0, 0, 0, 0x0a, 2, 0x08, 1})
	f.Add([]byte{0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, data []byte) {
		ours, theirs := net.Pipe()
		go func() {
			defer theirs.Close()
			_, _ = theirs.Write(data)
		}()
		err := Answer(t.Context(), ours, NewQueue[*rpc.Reply](), func([]*rpc.Request) {})
		if err == nil || len(data) >= 4 && data[3] > 0x10 && !strings.Contains(err.Error(), "over the limit") {
			t.Errorf("the session ended with %v", err)
		}
	})
}
