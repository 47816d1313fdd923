package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"sync"

	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

// maxInFlight bounds a client's unfinished calls to one group. A further call waits for a free place.
const maxInFlight = 2048

// Group is replicas of one actor. A batch is dealt out among them, and plain
// values go to each. A client's calls to a group run in the order in which they
// were made. Any number of clients may call it: all ranks see their calls in one order.
type Group struct {
	shared *spawned
	// first and count are the replicas that this handle calls.
	first, count int
}

// spawned is what all handles on a group share.
type spawned struct {
	client   *Client
	run      string
	model    pipefile.PlannedModel
	seed     uint64
	inFlight chan struct{}
	found    sync.Once

	mu     sync.Mutex
	actors []*rpc.ActorStatus
	// relocate is set when the actors must be looked up again before the next call.
	relocate *rpc.LocateRequest
	// turns has, for each replica, that of its latest call until that has been sent.
	turns []*turn
	calls map[string]int64
	// made counts the calls to all methods.
	made uint64
	// holds has one for each set of ranks that start and move together.
	holds []*hold
	// loss is the latest loss of state to a drain.
	loss *loss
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
	s.run, s.seed, s.turns = response.Run, response.Seed, make([]*turn, s.model.Replicas)
	c.mu.Lock()
	s = cmp.Or(c.groups[s.run], s)
	c.groups[s.run] = s
	c.mu.Unlock()
	s.found.Do(func() { s.adopt(response.Actors, nil) })
	return &Group{shared: s, count: s.model.Replicas}, nil
}

func (s *spawned) ask(ctx context.Context, request *rpc.LocateRequest) (response *rpc.LocateResponse, err error) {
	err = s.client.onLeader(ctx, func(head rpc.HeadClient) (err error) {
		response, err = head.Locate(ctx, request)
		return err
	})
	return response, err
}

// find looks the actors up again, which waits for the successor of one that is gone.
func (s *spawned) find(ctx context.Context, request *rpc.LocateRequest) error {
	response, err := s.ask(ctx, request)
	if ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		return fmt.Errorf("%w: %w", ErrActorDied, err)
	}
	s.adopt(response.Actors, request)
	return nil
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
	// number is the call's among those to its group.
	number uint64
}

// takeTurn returns what to wait for before sending a call.
func (g *Group) takeTurn(mine *turn) (earlier []chan struct{}) {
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
	s.made++
	mine.number = s.made
	return earlier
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
	s.holds[s.holdOf(int(actor.Id.Replica))].dead = true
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
