package worker

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/worker/store"
)

const (
	// proposeAgainAfter is the pause while the first rank's worker cannot be reached. If that lasts, the head stops the group.
	proposeAgainAfter = 50 * time.Millisecond
)

// lane is one driver's calls to a rank that has peers. They join the process's queue one by one, so that
// a call which waits for its other ranks holds up only that driver. The session's lock guards it.
type lane struct {
	// queued is closed once the latest call is in the process's queue, or has failed.
	queued chan struct{}
	// slots keeps calls here while the actor has enough to do, since here they can be called off on all ranks alike.
	slots chan struct{}
	calls int
}

// enterLane is [execution.start] for a rank that has peers.
func (s *session) enterLane(ctx context.Context, e *execution, p *process, done func(*rpc.Result, []*store.Object, *wire.Failure)) {
	s.mu.Lock()
	l, party := s.lanes[p], e.call.Party
	if l == nil {
		l = &lane{}
		s.lanes[p] = l
	}
	if l.slots == nil && party != nil {
		l.slots = make(chan struct{}, max(party.Concurrency, 1))
	}
	before, queued, slots := l.queued, make(chan struct{}), l.slots
	l.queued = queued
	l.calls++
	s.mu.Unlock()

	hasSlot := false
	call := e.invocation(ctx, func(result *rpc.Result, outputs []*store.Object, failure *wire.Failure) {
		if hasSlot {
			<-slots
		}
		<-queued
		s.mu.Lock()
		if l.calls--; l.calls == 0 {
			delete(s.lanes, p)
		}
		s.mu.Unlock()
		done(result, outputs, failure)
	})
	e.withInputs(ctx, func(inputs []*store.Object, failure *wire.Failure) {
		go func() {
			defer close(queued)
			if before != nil {
				<-before
			}
			var place uint64
			if failure == nil && party != nil {
				select {
				case slots <- struct{}{}:
					hasSlot = true
				case <-ctx.Done():
				}
				place, failure = p.agree(ctx, party)
			} else if failure == nil {
				failure = wire.AsFailure(ctx.Err(), wire.Cancelled)
			}
			if place > 0 {
				call.message.Together = true
				p.enqueueAt(place, call)
			} else {
				p.enqueue(call)
			}
			p.dispatch(call, inputs, failure)
		}()
	})
}

// agree returns the call's place once all of its ranks have it. Only the sequencer can
// call it off, since the other ranks may have been told to go ahead.
func (p *process) agree(ctx context.Context, party *rpc.Party) (uint64, *wire.Failure) {
	actor, id := p.start.Actor, p.start.Identity
	leader := &rpc.ActorID{Model: actor.Model, Replica: actor.Replica - id.Rank/id.RanksPerReplica, Generation: actor.Generation}
	for {
		proposal := &rpc.Proposal{Run: p.run, Leader: leader, Party: party, Rank: id.Rank, Withdraw: ctx.Err() != nil}
		verdict, err := p.propose(ctx, proposal)
		switch {
		case err == nil:
			return verdict.Place, verdict.Failure
		case status.Code(err) == codes.Unimplemented:
			return 0, wire.Failf(wire.Invalid, "the worker at %s cannot order a group's calls; upgrade it", p.start.Peers[0])
		case p.alive.Err() != nil:
			<-p.dead
			return 0, p.cause
		case proposal.Withdraw || ctx.Err() == nil:
			time.Sleep(proposeAgainAfter)
		}
	}
}

func (p *process) propose(ctx context.Context, proposal *rpc.Proposal) (*rpc.Verdict, error) {
	wait, cancel := context.WithCancel(p.alive)
	defer cancel()
	if !proposal.Withdraw {
		defer context.AfterFunc(ctx, cancel)()
	}
	if p.start.Peers[0] == p.life.address {
		return p.life.Propose(wait, proposal)
	}
	return rpc.NewWorkerClient(p.life.peers.Conn(p.start.Peers[0])).Propose(wait, proposal)
}

// Propose implements the gRPC service.
func (w *Worker) Propose(ctx context.Context, proposal *rpc.Proposal) (*rpc.Verdict, error) {
	leader, failure := w.life.Load().processFor(proposal.Run, proposal.Leader)
	if failure != nil {
		return &rpc.Verdict{Failure: failure}, nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(leader.alive, cancel)()
	return leader.sequencer.Propose(ctx, proposal)
}

// enqueueAt waits for the calls with earlier places, whose verdicts are on their way.
func (p *process) enqueueAt(place uint64, call *invocation) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.lastPlace+1 < place && p.cause == nil {
		p.placed.Wait()
	}
	p.lastPlace, p.queue = place, append(p.queue, call)
	p.placed.Broadcast()
}
