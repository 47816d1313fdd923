package worker

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/seed"
	"github.com/callboard/callboard/internal/base/transport/link"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/worker/store"
)

// copies holds what this node has fetched from others, so that it fetches each thing once.
type copies struct {
	life    *life
	mu      sync.Mutex
	entries map[copyKey]*frameCopy
}

type copyKey struct {
	segment   batching.Segment
	selection uint64
}

type frameCopy struct {
	run string
	// keepUntil is the step whose commit frees the copy. At 0 it goes with its last waiter.
	keepUntil int64
	waiters   int
	cancel    context.CancelFunc
	done      chan struct{}
	object    *store.Object
	err       error
}

// get returns a lease on a local copy of what the request names.
func (c *copies) get(ctx context.Context, request *rpc.FetchRequest) (*store.Object, error) {
	key := copyKey{segment: request.Frame.GetSegment().Decode(), selection: seed.Text(fmt.Sprintf("%q", request.Columns))}
	for _, row := range request.Rows {
		key.selection = seed.Mix(key.selection, uint64(row))
	}
	c.mu.Lock()
	entry := c.entries[key]
	if entry == nil {
		entry = c.begin(request)
		c.entries[key] = entry
	}
	entry.keepUntil = max(entry.keepUntil, request.KeepUntil)
	entry.waiters++
	c.mu.Unlock()

	var object *store.Object
	var err error
	select {
	case <-entry.done:
		if err = entry.err; err == nil {
			object = entry.object.Retain()
		}
	case <-ctx.Done():
		err = ctx.Err()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if entry.waiters--; err != nil {
		entry.keepUntil = 0
	}
	c.dropIfUnwanted(key, entry)
	return object, err
}

func (c *copies) begin(request *rpc.FetchRequest) *frameCopy {
	ctx, cancel := context.WithCancel(c.life.ctx)
	entry := &frameCopy{run: request.Run, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(entry.done)
		if len(request.Via) > 0 {
			if entry.object, entry.err = c.life.download(ctx, request.Via[0], request, request.Via[1:]); entry.err == nil {
				return
			}
		}
		// A relay only spares the origin, so without one the origin will do.
		entry.object, entry.err = c.life.download(ctx, request.Frame.GetSegment().GetNode(), request, nil)
	}()
	return entry
}

func (c *copies) dropIfUnwanted(key copyKey, entry *frameCopy) {
	if entry.waiters > 0 || entry.keepUntil > 0 {
		return
	}
	delete(c.entries, key)
	entry.cancel()
	select {
	case <-entry.done: // the request that follows may need the room
		store.Release(entry.object)
	default:
		go func() {
			<-entry.done
			store.Release(entry.object)
		}()
	}
}

// expire frees the run's copies that were kept for steps up to this one.
func (c *copies) expire(run string, step int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, entry := range c.entries {
		if entry.run == run && entry.keepUntil <= step {
			entry.keepUntil = 0
			c.dropIfUnwanted(key, entry)
		}
	}
}

func (l *life) download(ctx context.Context, from string, request *rpc.FetchRequest, via []string) (*store.Object, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var object *store.Object
	var full error
	allocate := func(size int) ([]byte, error) {
		if object, full = l.store.Allocate(size); full != nil {
			return nil, full
		}
		return object.Bytes(), nil
	}
	stream, err := rpc.NewWorkerClient(l.peers.Conn(from)).Fetch(ctx, &rpc.FetchRequest{
		Frame: request.Frame, Columns: request.Columns, Rows: request.Rows, Via: via, Run: request.Run, KeepUntil: request.KeepUntil, Bulk: true,
	})
	if err == nil {
		err = (&link.Assembly{Allocate: allocate, Redeem: func(ticket uint64, memory []byte) error {
			go func() {
				if _, err := stream.Recv(); !errors.Is(err, io.EOF) { // the peer is lost, or was dropped
					cancel(err)
				}
			}()
			return l.collector.Collect(ctx, from, ticket, memory)
		}}).Receive(stream.Recv)
	}
	if err == nil {
		l.totals.fetchedBytes.Add(int64(len(object.Bytes())))
		return object, nil
	}
	store.Release(object)
	switch {
	case full != nil:
		return nil, full
	case status.Code(err) == codes.NotFound:
		return nil, wire.Failf(wire.InputLost, "%s", status.Convert(err).Message())
	}
	return nil, wire.Failf(wire.PeerLost, "fetching an input from %s: %s", from, status.Convert(err).Message())
}

// Fetch implements the gRPC service.
func (w *Worker) Fetch(request *rpc.FetchRequest, stream rpc.Worker_FetchServer) (err error) {
	life := w.life.Load()
	var object *store.Object
	segment := request.Frame.GetSegment().Decode()
	if segment.Node == w.address {
		object, err = life.store.Acquire(segment)
	} else {
		object, err = life.copies.get(stream.Context(), request)
	}
	if err != nil {
		return status.Error(codes.NotFound, err.Error())
	}
	defer store.Release(object)
	var frame io.WriterTo = bytes.NewReader(object.Bytes())
	size := len(object.Bytes())
	if segment.Node == w.address && len(request.Columns) > 0 {
		selected, err := selection(object, request)
		if err != nil {
			return status.Error(codes.InvalidArgument, err.Error())
		}
		frame, size = selected, selected.Size()
	}
	w.totals.servedBytes.Add(int64(size))
	if request.Bulk && size >= link.BulkBytes {
		return w.depot.Send(stream.Context(), frame, size, func(ticket uint64) error {
			return stream.Send(&rpc.Chunk{TotalSize: uint64(size), Ticket: ticket})
		})
	}
	buffered := bufio.NewWriterSize(link.ChunkWriter{Total: size, Send: stream.Send}, min(size, 64<<10))
	if _, err := frame.WriteTo(buffered); err != nil {
		return err
	}
	return buffered.Flush()
}

func selection(object *store.Object, request *rpc.FetchRequest) (batching.Frame, error) {
	batch, err := object.Batch()
	if err != nil {
		return batching.Frame{}, err
	}
	return wire.Selection{Columns: request.Columns, Rows: request.Rows}.Of(batch)
}
