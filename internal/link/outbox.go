// Package link carries requests to a worker, and its replies, over one
// long-lived stream with many in flight.
package link

import (
	"context"
	"sync"

	"google.golang.org/protobuf/proto"
)

// batchBytes is the size at which a stream message takes no more.
const batchBytes = 1 << 20

// Outbox coalesces without a timer: whatever was added during one send goes in the next.
type Outbox[T proto.Message] struct {
	mu     sync.Mutex
	queued []T
	ready  chan struct{}
}

// NewOutbox returns an empty outbox.
func NewOutbox[T proto.Message]() *Outbox[T] { return &Outbox[T]{ready: make(chan struct{}, 1)} }

// Add queues a message. It never blocks, so callers bound what they have in flight.
func (o *Outbox[T]) Add(message T) {
	o.mu.Lock()
	o.queued = append(o.queued, message)
	o.mu.Unlock()
	select {
	case o.ready <- struct{}{}:
	default:
	}
}

// Drain passes queued messages to send, in order, until that fails or ctx ends.
func (o *Outbox[T]) Drain(ctx context.Context, send func([]T) error) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-o.ready:
		}
		o.mu.Lock()
		queued := o.queued
		o.queued = nil
		o.mu.Unlock()
		for start, size, i := 0, 0, 0; i < len(queued); i++ {
			if i+1 < len(queued) {
				size += proto.Size(queued[i])
			}
			if size >= batchBytes || i+1 == len(queued) {
				if err := send(queued[start : i+1]); err != nil {
					return err
				}
				start, size = i+1, 0
			}
		}
	}
}
