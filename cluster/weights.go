package cluster

import (
	"context"
	"slices"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

// ImportWeights has from export its weights, and g import them. Each step takes
// its turn among that group's calls, so it can follow a training call and
// precede a sampling call without a wait.
func (g *Group) ImportWeights(ctx context.Context, from *Group) *Future[struct{}] {
	if !from.shared.model.Collective {
		from = from.Replica(0)
	}
	export := from.start(ctx, false, nil, func() ([]*part, error) {
		return from.toEveryReplica(func(*rpc.ActorStatus) *rpc.Call {
			return &rpc.Call{Invocation: &wire.Invocation{Operation: wire.Operation_OPERATION_EXPORT_WEIGHTS}}
		}), nil
	})
	defer export.unclaim()
	load := g.start(ctx, true, []*operation{export}, func() ([]*part, error) {
		var frames []*wire.Frame
		uploads := make(map[int]batching.Frame)
		for _, p := range export.parts {
			for _, result := range p.results {
				for _, stored := range result.GetFrames() {
					frame := stored.Frame
					if batch := export.rescued(stored); batch != nil {
						upload, err := batch.Frame()
						if err != nil {
							return nil, err
						}
						uploads[len(frames)], frame = upload, &wire.Frame{Size: uint64(upload.Size())}
					}
					frames = append(frames, frame)
				}
			}
		}
		tree := g.workers()
		parts := g.toEveryReplica(func(actor *rpc.ActorStatus) *rpc.Call {
			return &rpc.Call{Via: rpc.Relays(tree, actor.Worker), Invocation: &wire.Invocation{Operation: wire.Operation_OPERATION_IMPORT_WEIGHTS, Frames: frames}}
		})
		for _, p := range parts {
			p.uploads = uploads
		}
		return parts, nil
	})
	return newFuture(&methodCall{operation: load}, decodeValue[struct{}])
}

func (g *Group) workers() (addresses []string) {
	s := g.shared
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, actor := range s.actors[g.first*s.model.Ranks : (g.first+g.count)*s.model.Ranks] {
		addresses = append(addresses, actor.Worker)
	}
	slices.Sort(addresses)
	return slices.Compact(addresses)
}
