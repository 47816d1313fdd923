// Package link carries requests to a worker, and its replies, over one
// long-lived connection with many in flight.
package link

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/sourcegraph/conc"
	"google.golang.org/protobuf/proto"

	"github.com/callboard/callboard/internal/queue"
	"github.com/callboard/callboard/internal/wire/codec"
)

// A session is length-prefixed messages on a bare TLS connection. A gRPC stream hands each
// one through three goroutines at either end, which would add a tenth to a small step.

const (
	// batchBytes is the size at which a message takes no more.
	batchBytes      = 1 << 20
	maxMessageBytes = 256 << 20
	// Each end sends an empty message this often, so that the other can tell when it has frozen.
	pingEvery  = 5 * time.Second
	maxSilence = 20 * time.Second
)

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// ErrClosed is how a session ends when its peer is done with it.
var ErrClosed = errors.New("it has closed the connection")

func recycle(buffer *[]byte) {
	if cap(*buffer) <= 4*batchBytes { // or steady small messages would keep a huge one alive
		buffers.Put(buffer)
	}
}

// Outbox is what waits to be sent on a session. What is added goes in one message with all that follows it closely.
type Outbox[T proto.Message] struct {
	*queue.Queue[T]

	mu sync.Mutex
	// send is nil while there is no connection.
	send func([]T)
}

// NewOutbox returns an empty outbox.
func NewOutbox[T proto.Message]() *Outbox[T] { return &Outbox[T]{Queue: queue.New[T]()} }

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
			size += codec.Size(queued[i])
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

// carry sends the outbox, and calls receive with each message that arrives, until the connection breaks or ctx ends. It closes conn.
func carry[T proto.Message](ctx context.Context, conn net.Conn, outbox *Outbox[T], batch func([]T) proto.Message, receive func([]byte) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	outbox.connect(func(items []T) {
		if err := writeMessage(conn, batch(items)); err != nil {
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
	for from := (&watchedReader{conn: conn}); ctx.Err() == nil; {
		if err := readMessage(from, receive); err != nil {
			cancel(err)
		}
	}
	return context.Cause(ctx)
}

func checkSize(size int) error {
	if size > maxMessageBytes {
		return fmt.Errorf("a message of %d bytes is over the limit of %d; send large data as a batch", size, maxMessageBytes)
	}
	return nil
}

func writeMessage(conn net.Conn, message proto.Message) error {
	size, buffer := codec.Size(message), buffers.Get().(*[]byte)
	defer recycle(buffer)
	err := checkSize(size)
	if err == nil {
		*buffer, err = codec.Append(binary.LittleEndian.AppendUint32(slices.Grow((*buffer)[:0], 4+size), uint32(size)), message, size)
	}
	if err == nil {
		_, err = conn.Write(*buffer)
	}
	return err
}

// readMessage takes a buffer only once a message has begun, as most sessions are idle.
func readMessage(from *watchedReader, receive func([]byte) error) error {
	if _, err := io.ReadFull(from, from.prefix[:]); err != nil {
		return err
	}
	size := int(binary.LittleEndian.Uint32(from.prefix[:]))
	if err := checkSize(size); err != nil || size == 0 {
		return err
	}
	buffer := buffers.Get().(*[]byte)
	defer recycle(buffer)
	*buffer = slices.Grow((*buffer)[:0], size)[:size]
	if _, err := io.ReadFull(from, *buffer); err != nil {
		return err
	}
	return receive(*buffer)
}

// watchedReader fails once the peer has been silent for too long.
type watchedReader struct {
	conn    net.Conn
	renewed time.Time
	prefix  [4]byte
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
