package worker

import (
	"context"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/worker/store"
)

// A worker that has no heads takes its requests from the program that it runs in.

// Do carries out a request as a head's.
func (w *Worker) Do(ctx context.Context, request *rpc.Request) (*rpc.Reply, error) {
	life, replies := w.life.Load(), make(chan *rpc.Reply, 1)
	request.Incarnation = life.incarnation
	life.handle(request, func(reply *rpc.Reply) { replies <- reply })
	select {
	case reply := <-replies:
		return reply, reply.Failure.Err()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// GPUs returns how many the worker has.
func (w *Worker) GPUs() int { return len(w.gpus.monitor.Devices()) }

// Put stores a frame for as long as the worker lives.
func (w *Worker) Put(frame []byte) (*wire.Frame, error) {
	object, err := w.life.Load().store.Adopt(frame)
	if err != nil {
		return nil, err
	}
	return object.Frame(), nil
}

// Read hands a stored frame to use.
func (w *Worker) Read(frame *wire.Frame, use func(*batching.Batch) error) error {
	object, err := w.life.Load().store.Acquire(frame.Segment.Decode())
	if err != nil {
		return err
	}
	defer store.Release(object)
	batch, err := object.Batch()
	if err != nil {
		return err
	}
	return use(batch)
}
