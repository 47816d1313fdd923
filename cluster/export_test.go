package cluster

import (
	"context"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

// SendToOneRank leaves a call to the whole group as a client does that stops halfway through sending it.
func (g *Group) SendToOneRank(ctx context.Context, rank int, method, values string) error {
	s := g.shared
	actor := s.actors[rank]
	session, err := s.client.session(actor.Worker)
	if err != nil {
		return err
	}
	tag := uint64(rank + 1)
	session.call(session.lastID.Add(1), s.run, &rpc.Call{
		Actor: actor.Id, GroupTag: tag, Party: &rpc.Party{Tag: tag, Ranks: int32(len(s.actors))},
		Invocation: &wire.Invocation{Method: method, Values: []byte(values)},
	}, false, func(*rpc.Reply) {})
	arrived := make(chan struct{})
	session.ask(&rpc.Request{Run: s.run, Order: &rpc.Request_Hold{Hold: actor.Id}}, func(*rpc.Reply) { close(arrived) })
	select {
	case <-arrived:
	case <-ctx.Done():
	}
	return ctx.Err()
}

// Leaving reports whether a drain has asked the client for the first replica.
func (g *Group) Leaving() bool {
	g.shared.mu.Lock()
	defer g.shared.mu.Unlock()
	return g.shared.holds[0].drained != ""
}

// HoldUpUntil keeps the group's later calls in the client, as a call does whose input is not there yet.
func (g *Group) HoldUpUntil(ctx context.Context, f *Future[int]) {
	g.start(ctx, false, f.operations(), func() ([]*part, error) { return nil, context.Canceled })
}
