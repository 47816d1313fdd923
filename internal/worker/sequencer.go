package worker

import (
	"context"
	"sync"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

// rememberedVerdicts is how many are kept for ranks that ask late, or again.
const rememberedVerdicts = 4096

// sequencer gives one group's calls one order on all ranks, whoever has made them. A call gets its
// place only once all of its ranks have it ready, so one that reaches only some holds nobody up. Its zero value is ready.
type sequencer struct {
	mu      sync.Mutex
	ballots map[uint64]*ballot
	decided []uint64
	// last is the latest place on each rank.
	last map[int32]uint64
}

type ballot struct {
	// places has the ranks that are ready, and is nil if the call is off.
	places  map[int32]uint64
	decided bool
	done    chan struct{}
}

// Propose waits until all of the call's ranks have proposed it, or one has withdrawn it.
func (s *sequencer) Propose(ctx context.Context, proposal *rpc.Proposal) (*rpc.Verdict, error) {
	b := s.count(proposal)
	select {
	case <-b.done:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if b.places == nil {
		return &rpc.Verdict{Failure: wire.Failf(wire.Cancelled, "the call was given up before it had reached all of its ranks")}, nil
	}
	return &rpc.Verdict{Place: b.places[proposal.Rank]}, nil
}

func (s *sequencer) count(proposal *rpc.Proposal) *ballot {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ballots == nil {
		s.ballots, s.last = map[uint64]*ballot{}, map[int32]uint64{}
	}
	tag := proposal.Party.GetTag()
	b := s.ballots[tag]
	if b == nil {
		b = &ballot{places: map[int32]uint64{}, done: make(chan struct{})}
		s.ballots[tag] = b
	}
	if b.decided {
		return b
	}
	if b.places[proposal.Rank] = 0; proposal.Withdraw {
		b.places = nil
	} else if len(b.places) < int(proposal.Party.GetRanks()) {
		return b
	}
	for rank := range b.places {
		s.last[rank]++
		b.places[rank] = s.last[rank]
	}
	b.decided = true
	close(b.done)
	if s.decided = append(s.decided, tag); len(s.decided) > rememberedVerdicts {
		delete(s.ballots, s.decided[0])
		s.decided = s.decided[1:]
	}
	return b
}
