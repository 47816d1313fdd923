package cluster

import (
	"context"
	"fmt"

	"github.com/callboard/callboard/internal/base/wire/rpc"
)

// enter waits until the operation's ranks can be called, and returns all of the group's.
func (op *operation) enter(ctx context.Context) ([]*rpc.ActorStatus, error) {
	for {
		actors, obstacle := op.tryToEnter()
		if obstacle == nil {
			return actors, nil
		}
		if err := obstacle(ctx); err != nil {
			return nil, err
		}
	}
}

// tryToEnter counts the operation among the calls of its holds, or else returns what must be done first.
func (op *operation) tryToEnter() (_ []*rpc.ActorStatus, obstacle func(context.Context) error) {
	g, s := op.group, op.group.shared
	op.mu.Lock()
	defer op.mu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := op.err; op.over {
		return nil, func(context.Context) error { return err }
	}
	if request := s.relocate; request != nil {
		return nil, func(ctx context.Context) error { return s.find(ctx, request) }
	}
	holds := s.holds[s.holdOf(g.first) : s.holdOf(g.first+g.count-1)+1]
	for _, h := range holds {
		if obstacle := op.obstacleIn(h); obstacle != nil {
			return nil, obstacle
		}
	}
	for _, h := range holds {
		h.calls++
		h.used, h.changed = true, h.changed || op.mutates
	}
	op.holds = holds
	return s.actors, nil
}

// obstacleIn needs the group's lock, and what it returns must run without.
func (op *operation) obstacleIn(h *hold) func(context.Context) error {
	s, first := op.group.shared, h.actors[0].Id
	switch gone, answered := h.gone, h.answered; {
	case gone != nil:
		return func(ctx context.Context) error {
			if err := op.await(ctx, gone); err != nil {
				return err
			}
			return s.find(ctx, &rpc.LocateRequest{Run: s.run, Dead: first})
		}
	case h.unanswered > 0:
		return func(ctx context.Context) error { return op.await(ctx, answered) }
	case h.broken && !op.renewed:
		return func(context.Context) error {
			op.renewed = true
			s.renew()
			return nil
		}
	case h.loss != nil && (h.loss.seenAt == 0 || op.turn.number <= h.loss.seenAt):
		return func(context.Context) error {
			return &ActorError{Model: first.Model, Replica: int(first.Replica), died: true, loss: h.loss, Message: fmt.Sprintf(
				"it has lost its state, since the worker %s was drained; this call was not run, and those made from now on go to a fresh actor", h.loss.drained)}
		}
	}
	return nil
}

// renew takes the holds again that have ended with a session. If their worker is still lost, a call will say so.
func (s *spawned) renew() {
	var broken []*hold
	s.mu.Lock()
	for _, h := range s.holds {
		if h.broken && h.unanswered == 0 && h.gone == nil {
			h.broken, h.unanswered, h.answered = false, len(h.actors), make(chan struct{})
			broken = append(broken, h)
		}
	}
	s.mu.Unlock()
	for _, h := range broken {
		s.take(h)
	}
}

func (op *operation) await(ctx context.Context, event <-chan struct{}) error {
	select {
	case <-event:
	case <-op.done:
		return op.err
	case <-ctx.Done():
		return ctx.Err()
	case <-op.group.shared.client.ctx.Done():
		return ErrClosed
	}
	return nil
}

// leave notes that a call is done.
func (s *spawned) leave(holds []*hold) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, h := range holds {
		if h.calls--; h.calls == 0 && h.drained != "" {
			go s.letGo(h)
		}
	}
}
