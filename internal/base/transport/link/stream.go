// Package link carries requests to a worker, and its replies, over one
// long-lived connection with many in flight.
package link

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/callboard/callboard/internal/base/wire"
)

// A session is messages on a bare TLS connection. A gRPC stream hands each
// one through three goroutines at either end, which would add a tenth to a small step.

const (
	// batchBytes is the size at which a message takes no more.
	batchBytes = 1 << 20
	// Each end sends an empty message this often, so that the other can tell when it has frozen.
	pingEvery  = 5 * time.Second
	maxSilence = 20 * time.Second
)

// ErrClosed is how a session ends when its peer is done with it.
var ErrClosed = errors.New("it has closed the connection")

// Outbox is what waits to be sent on a session. What is added goes in one message with all that follows it closely.
type Outbox[T wire.Message] struct {
	*Queue[T]

	mu sync.Mutex
	// send is nil while there is no connection.
	send func([]T)
}

// NewOutbox returns an empty outbox.
func NewOutbox[T wire.Message]() *Outbox[T] { return &Outbox[T]{Queue: NewQueue[T]()} }

// Flush is Wake, but the caller does the sending, which takes less time than waking the sender.
// It does not wait for the peer if the connection is from package transport.
func (o *Outbox[T]) Flush() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.send == nil {
		return
	}
	queued := o.Take()
	for start, size, i := 0, 0, 0; i < len(queued); i++ {
		if i+1 < len(queued) {
			size += queued[i].SizeVT()
		}
		if size >= batchBytes || i+1 == len(queued) {
			o.send(queued[start : i+1])
			start, size = i+1, 0
		}
	}
}

func (o *Outbox[T]) connect(send func([]T)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.send = send
}

func (o *Outbox[T]) ping() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.send(nil)
}

// carry sends the outbox, and has receive read each message, until the connection breaks or ctx ends. It closes conn.
func carry[T wire.Message](ctx context.Context, conn net.Conn, outbox *Outbox[T], batch func([]T) wire.Message, receive func(*bufio.Reader) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	outbox.connect(func(items []T) {
		if err := wire.WriteMessage(conn, batch(items)); err != nil {
			cancel(err)
		}
	})
	defer outbox.connect(nil)
	var sending conc.WaitGroup
	defer sending.Wait()
	defer conn.Close()
	sending.Go(func() {
		pings := time.NewTicker(pingEvery)
		defer pings.Stop()
		for {
			outbox.Flush()
			select {
			case <-ctx.Done():
				return
			case <-outbox.Ready():
			case <-pings.C:
				outbox.ping()
			}
		}
	})
	for from := bufio.NewReader(&watchedReader{conn: conn}); ctx.Err() == nil; {
		if err := receive(from); err != nil {
			cancel(err)
		}
	}
	return context.Cause(ctx)
}

// watchedReader fails once the peer has been silent for too long.
type watchedReader struct {
	conn    net.Conn
	renewed time.Time
}

func (r *watchedReader) Read(data []byte) (int, error) {
	if time.Since(r.renewed) > time.Second {
		r.renewed = time.Now()
		_ = r.conn.SetReadDeadline(r.renewed.Add(maxSilence)) // the read fails too if this does
	}
	n, err := r.conn.Read(data)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = fmt.Errorf("it has been silent for %s", maxSilence)
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
		err = ErrClosed
	}
	return n, err
}
