// Package link carries requests to a worker, and its replies, over one
// long-lived stream with many in flight.
package link

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/callboard/callboard/internal/queue"
	"github.com/callboard/callboard/internal/wire/codec"
)

// batchBytes is the size at which a stream message takes no more.
const batchBytes = 1 << 20

// Drain passes queued messages to send, in order, until that fails or ctx ends.
// It coalesces without a timer: whatever was added during one send goes in the next.
func Drain[T proto.Message](ctx context.Context, outbox *queue.Queue[T], send func([]T) error) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-outbox.Ready():
		}
		queued := outbox.Take()
		for start, size, i := 0, 0, 0; i < len(queued); i++ {
			if i+1 < len(queued) {
				size += codec.Size(queued[i])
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
