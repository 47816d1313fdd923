package actor

import (
	"context"
	"fmt"
	"slices"
	"unsafe"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/callctx"
	"github.com/callboard/callboard/internal/base/wire"
)

const (
	// leastPlacedBytes is the size from which a copy costs more than the room that is set aside to avoid it.
	leastPlacedBytes = 64 << 10
	// Before a tensor, its frame has a header, and two ids for each row.
	headerRoom, roomPerRow = 512, 16
	// maxElements keeps a size in bytes from overflowing.
	maxElements = 1 << 48
)

// NewOutput returns a tensor for a method to fill and return, whose first dimension counts rows. A large
// one lies in the worker's store, and is not copied again if it is the method's only output.
//
// It is not zeroed, so set every element. Do not touch it after the call: its memory is reused.
func NewOutput[T batching.Element](ctx context.Context, rows int, rowShape ...int) (batching.Tensor[T], error) {
	tensor, elements := batching.Tensor[T]{Shape: append([]int{rows}, rowShape...)}, 1
	for _, dim := range tensor.Shape {
		if dim < 0 || dim > 0 && elements > maxElements/dim {
			return tensor, fmt.Errorf("an output cannot have the shape %v", tensor.Shape)
		}
		elements *= dim
	}
	memory, err := callctx.From(ctx).Host.Place(ctx, rows, elements*batching.DTypeOf[T]().Size())
	if memory != nil {
		tensor.Data = unsafe.Slice((*T)(unsafe.Pointer(&memory[0])), elements)
	} else if err == nil {
		tensor.Data = make([]T, elements)
	}
	return tensor, err
}

// segment is memory that the worker has granted to a call.
type segment struct {
	name   *wire.Segment
	memory []byte
}

func (c *hostedCall) Place(ctx context.Context, rows, size int) ([]byte, error) {
	// The worker knows nothing of a call on a line.
	if size < leastPlacedBytes || c.caller != c.conn || c.invocation.Operation != wire.Operation_OPERATION_METHOD {
		return nil, nil
	}
	room := headerRoom + rows*roomPerRow
	granted, err := c.allocate(ctx, room+size)
	if err != nil {
		return nil, err
	}
	c.leaseMu.Lock()
	defer c.leaseMu.Unlock()
	c.placed = append(c.placed, granted)
	return granted.memory[room:], nil
}

func (c *hostedCall) allocate(ctx context.Context, size int) (segment, error) {
	g, err := c.ask(ctx, &wire.Ask{Invocation: c.invocation.Id, What: &wire.Ask_Allocate{Allocate: uint64(size)}})
	if err != nil {
		return segment{}, err
	}
	memory, err := c.segments.Memory(g.Segment.GetId(), size, true)
	return segment{g.Segment, memory}, wire.AsFailure(err, wire.Internal).Err()
}

// store adds a batch to the outcome, written straight into the worker's store unless it is small.
func (c *hostedCall) store(ctx context.Context, batch *batching.Batch) error {
	frame, err := batch.Frame()
	if err != nil {
		return err
	}
	if frame.Size() <= wire.MaxInline {
		c.outcome.Frames = append(c.outcome.Frames, &wire.Frame{Size: uint64(frame.Size()), Inline: frame.AppendTo(nil)})
		return nil
	}
	var stored segment
	if at := slices.IndexFunc(c.placed, func(s segment) bool { return frame.Complete(s.memory) }); at >= 0 {
		stored = c.placed[at]
	} else if stored, err = c.allocate(ctx, frame.Size()); err == nil {
		frame.AppendTo(stored.memory[:0])
	}
	c.outcome.Frames = append(c.outcome.Frames, &wire.Frame{Size: uint64(len(stored.memory)), Segment: stored.name})
	return err
}
