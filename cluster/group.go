package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"sync"

	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/internal/wire/rpc"
)

// maxInFlight bounds a client's unfinished calls to one group. A further call waits for a free place.
const maxInFlight = 2048

// Group is replicas of one actor. A batch is dealt out among them, and plain
// values go to each. A client's calls to a group run in the order in which they
// were made. Those of two clients may reach its ranks in different orders, so
// only one may make calls in which the ranks wait for each other.
type Group struct {
	shared *spawned
	// first and count are the replicas that this handle calls.
	first, count int
}

// spawned is what all handles on a group share.
type spawned struct {
	client   *Client
	run      string
	model    planner.Model
	seed     uint64
	inFlight chan struct{}

	mu     sync.Mutex
	actors []*rpc.ActorStatus
	// relocate is set when the actors must be looked up again before the next call.
	relocate *rpc.LocateRequest
	// turns has, for each replica, that of its latest call until that has been sent.
	turns []*turn
	calls map[string]int64
}

func (c *Client) locate(ctx context.Context, request *rpc.LocateRequest) (*Group, error) {
	s := &spawned{client: c, inFlight: make(chan struct{}, maxInFlight), calls: map[string]int64{}}
	response, err := s.ask(ctx, request)
	if err == nil {
		err = json.Unmarshal(response.Model, &s.model)
	}
	if err != nil {
		return nil, err
	}
	s.run, s.seed, s.actors, s.turns = response.Run, response.Seed, response.Actors, make([]*turn, s.model.Replicas)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.groups[s.run] = cmp.Or(c.groups[s.run], s)
	return &Group{shared: c.groups[s.run], count: s.model.Replicas}, nil
}

func (s *spawned) ask(ctx context.Context, request *rpc.LocateRequest) (response *rpc.LocateResponse, err error) {
	err = s.client.onLeader(ctx, func(head rpc.HeadClient) (err error) {
		response, err = head.Locate(ctx, request)
		return err
	})
	return response, err
}

// current returns the group's ranks, after waiting for the successor of one that has died.
func (s *spawned) current(ctx context.Context) ([]*rpc.ActorStatus, error) {
	s.mu.Lock()
	actors, request := s.actors, s.relocate
	s.mu.Unlock()
	if request == nil {
		return actors, nil
	}
	response, err := s.ask(ctx, request)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	} else if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrActorDied, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.relocate == request {
		s.actors, s.relocate = response.Actors, nil
	}
	return response.Actors, nil
}

// Replicas returns how many replicas the handle calls.
func (g *Group) Replicas() int { return g.count }

// Replica returns a handle that calls only the i-th replica. It panics if there is none.
func (g *Group) Replica(i int) *Group {
	if i < 0 || i >= g.count {
		panic(fmt.Sprintf("%s has %d replicas, so there is no replica %d", g.shared.model.Name, g.count, i))
	}
	return &Group{shared: g.shared, first: g.first + i, count: 1}
}

// Kill stops all of the group's replicas, and returns once their processes are gone.
func (g *Group) Kill(ctx context.Context) error { return g.shared.client.stopRun(ctx, g.shared.run) }

// turn is a call's right to be sent. The group's lock guards it.
type turn struct {
	// over is made by the first who must wait for it.
	over chan struct{}
}

// takeTurn returns what to wait for before sending a call, and whether the actors are where they were.
func (g *Group) takeTurn(mine *turn) (earlier []chan struct{}, intact bool) {
	s := g.shared
	s.mu.Lock()
	defer s.mu.Unlock()
	for replica := g.first; replica < g.first+g.count; replica++ {
		if before := s.turns[replica]; before != nil {
			if before.over == nil {
				before.over = make(chan struct{})
			}
			earlier = append(earlier, before.over)
		}
		s.turns[replica] = mine
	}
	return earlier, s.relocate == nil
}

func (g *Group) endTurn(mine *turn) {
	s := g.shared
	s.mu.Lock()
	defer s.mu.Unlock()
	for replica := g.first; replica < g.first+g.count; replica++ {
		if s.turns[replica] == mine {
			s.turns[replica] = nil
		}
	}
	if mine.over != nil {
		close(mine.over)
	}
}

// nextStep numbers a method's calls, so that each has other random streams.
func (s *spawned) nextStep(method string) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls[method]++
	return s.calls[method]
}

// markDead notes a death. If only the connection is known to be lost, the actor may live on.
func (s *spawned) markDead(actor *rpc.ActorStatus, certain bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.actors[int(actor.Id.Replica)*s.model.Ranks+int(actor.Id.Rank)].Id.Generation != actor.Id.Generation {
		return
	}
	if s.relocate = (&rpc.LocateRequest{Run: s.run}); certain {
		s.relocate.Dead = actor.Id
	}
}

func isClosed(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}
