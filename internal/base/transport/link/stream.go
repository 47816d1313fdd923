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

// carry sends the outbox, and has receive read each message, until the connection breaks or ctx ends. It closes conn.
func carry[T wire.Message](ctx context.Context, conn net.Conn, outbox *Queue[T], batch func([]T) wire.Message, receive func(*bufio.Reader) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	var sending conc.WaitGroup
	defer sending.Wait()
	defer conn.Close()
	sending.Go(func() { cancel(send(ctx, conn, outbox, batch)) })
	for from := bufio.NewReader(&watchedReader{conn: conn}); ctx.Err() == nil; {
		if err := receive(from); err != nil {
			cancel(err)
		}
	}
	return context.Cause(ctx)
}

// buffers are shared, since a head has a session with each worker.
var buffers = sync.Pool{New: func() any { return new([]byte) }}

// send puts what is added in one message with all that follows it closely.
func send[T wire.Message](ctx context.Context, conn net.Conn, outbox *Queue[T], batch func([]T) wire.Message) (err error) {
	pings := time.NewTicker(pingEvery)
	defer pings.Stop()
	for queued := outbox.Take(); err == nil; {
		if len(queued) == 0 {
			select {
			case <-ctx.Done():
				return nil
			case <-outbox.Ready():
				queued = outbox.Take()
				continue
			case <-pings.C: // an empty message
			}
		}
		n := 0
		for size := 0; n < len(queued) && size < batchBytes; n++ {
			size += queued[n].SizeVT()
		}
		message := buffers.Get().(*[]byte)
		if *message, err = wire.AppendMessage((*message)[:0], batch(queued[:n])); err == nil {
			_, err = conn.Write(*message)
		}
		buffers.Put(message)
		queued = queued[n:]
	}
	return err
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
