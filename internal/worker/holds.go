package worker

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

const (
	defaultDrainTimeout = 10 * time.Minute
	// timeToMove is the end of a leaving worker's time, which is kept for the heads to move its actors.
	timeToMove = 5 * time.Second
)

// holds are the drivers that may have calls under way to an actor. The worker does not see
// all of those, so a drain asks the drivers to finish them, and waits until each has let go.
type holds struct {
	mu sync.Mutex
	// sessions has, for each, what stops watching for its end.
	sessions map[*session]func() bool
	// drained is set, and asked closed, by the first drain. From then on free is closed once no hold is left.
	drained     string
	deadline    time.Time
	asked, free chan struct{}
}

func newHolds() *holds {
	return &holds{sessions: map[*session]func() bool{}, asked: make(chan struct{}), free: make(chan struct{})}
}

func (h *holds) add(s *session) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.drained == "" && h.sessions[s] == nil {
		h.sessions[s] = context.AfterFunc(s.ctx, func() { h.remove(s) })
	}
	return h.drained == ""
}

func (h *holds) remove(s *session) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if stop := h.sessions[s]; stop != nil {
		stop()
		if delete(h.sessions, s); h.drained != "" && len(h.sessions) == 0 {
			close(h.free)
		}
	}
}

func (h *holds) ask(drained string, timeout time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.drained == "" {
		h.drained, h.deadline = drained, time.Now().Add(timeout)
		if close(h.asked); len(h.sessions) == 0 {
			close(h.free)
		}
	}
}

// clear keeps long sessions from remembering an actor that has ended.
func (h *holds) clear() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, stop := range h.sessions {
		stop()
	}
}

func (p *process) departure() *rpc.Reply {
	return &rpc.Reply{Answer: &rpc.Reply_Departure{Departure: &rpc.Departure{Drained: p.holds.drained, Changed: p.changed.Load()}}}
}

func (s *session) hold(run string, actor *rpc.ActorID) *rpc.Reply {
	p, failure := s.life.processFor(run, actor)
	if failure != nil || p.holds.add(s) {
		return &rpc.Reply{Failure: failure}
	}
	return p.departure()
}

func (s *session) awaitDeparture(run string, actor *rpc.ActorID) *rpc.Reply {
	p, failure := s.life.processFor(run, actor)
	if failure != nil {
		return &rpc.Reply{Failure: failure}
	}
	select {
	case <-p.holds.asked:
		return p.departure()
	case <-p.dead:
		return &rpc.Reply{Failure: p.cause}
	case <-s.ctx.Done():
		return &rpc.Reply{Failure: wire.Failf(wire.PeerLost, "the session has ended")}
	}
}

// retire returns once the actor can be stopped.
func (p *process) retire(drained string) *rpc.Reply {
	p.holds.ask(drained, p.life.config.DrainTimeout)
	wait, cancel := context.WithDeadline(p.life.lastCall, p.holds.deadline)
	defer cancel()
	select {
	case <-p.holds.free:
	case <-p.dead:
	case <-wait.Done():
		p.life.log.Warn("the drain can wait no longer for a driver's calls", zap.String("run", p.run), zap.Stringer("actor", p.start.Actor.Slot()))
	}
	return p.departure()
}
