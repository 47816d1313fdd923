package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/transport/headclient"
	"github.com/callboard/callboard/internal/base/transport/link"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

// gather joins the parts' outputs in the order of the input. For a method that
// expands, it also returns each row's parent there.
func (c *methodCall) gather(parts []*part) (output *source, parents []int, err error) {
	if c.method == nil || c.method.Returns == spec.Values {
		return nil, nil, errors.New("the call returns no batch")
	}
	output = &source{local: map[uint64]*batching.Batch{}, lineage: c.lineage}
	var views []*batching.View
	var positions []int
	for _, p := range parts {
		result := p.results[0]
		if len(result.GetFrames()) != 1 {
			return nil, nil, fmt.Errorf("%s returned no batch", c.method.Name)
		}
		rows := p.rows
		positions = append(positions, p.positions...)
		if c.method.Expands {
			rows = rows.Expand(wire.Ints(result.Parents))
			for _, parent := range result.Parents {
				parents = append(parents, p.positions[parent])
			}
		} else if c.method.Takes == spec.Values {
			rows = batching.NumberedRows(int(result.Frames[0].Rows))
		}
		view, err := output.add(result.Frames[0], c.rescued(result.Frames[0]), rows)
		if err != nil {
			return nil, nil, err
		}
		views = append(views, view)
	}
	order := views[0].Rows()
	if c.method.Expands {
		slices.Sort(parents)
		order, output.lineage = c.rows.Expand(parents), &lineage{rows: c.rows, parents: parents, up: c.lineage}
	} else if len(parts) > 1 {
		slices.Sort(positions)
		order = c.rows.Take(positions)
	}
	output.view, err = batching.Gather(order, views...)
	return output, parents, err
}

// add returns the view of a result's frame, which is on a worker, was rescued from one, or came with the reply.
func (s *source) add(stored *rpc.StoredFrame, rescued *batching.Batch, rows batching.Rows) (*batching.View, error) {
	if rescued != nil {
		return stored.View(s.hold(rescued), rows)
	}
	if stored.Frame.GetSegment() != nil {
		return stored.View(stored.Frame.Segment.Decode(), rows)
	}
	batch, err := batching.Decode(stored.Frame.GetInline())
	if err != nil {
		return nil, err
	}
	return stored.View(s.hold(batch), rows)
}

// fetch brings a source's rows into this process.
func (c *Client) fetch(ctx context.Context, from *source) (*batching.Batch, error) {
	fetched := make(map[batching.Segment]*batching.Batch)
	return from.view.Materialize(func(segment batching.Segment) (batch *batching.Batch, err error) {
		if segment.Node == "" {
			return from.local[segment.ID], nil
		}
		if fetched[segment] == nil {
			fetched[segment], err = c.download(ctx, segment)
		}
		return fetched[segment], err
	})
}

func (c *Client) download(ctx context.Context, segment batching.Segment) (*batching.Batch, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var frame []byte
	stream, err := rpc.NewWorkerClient(c.pool.Conn(segment.Node)).Fetch(ctx, &rpc.FetchRequest{Frame: &wire.Frame{Segment: wire.EncodeSegment(segment)}})
	if err == nil {
		err = (&link.Assembly{Allocate: func(size int) ([]byte, error) {
			frame = make([]byte, size)
			return frame, nil
		}}).Receive(stream.Recv)
	}
	if err != nil {
		return nil, fmt.Errorf("fetching a result from %s: %w", segment.Node, headclient.Plain(err))
	}
	return batching.Decode(frame)
}
