package cluster

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/wire"
	"github.com/callboard/callboard/internal/wire/rpc"
)

// ErrActorDied is in the error of a call whose actor or worker is gone.
var ErrActorDied = errors.New("the actor died")

// ActorError is a call that failed in its actor or on the way there.
type ActorError struct {
	Model         string
	Replica, Rank int
	Message       string
	// Detail is a stack trace, or the end of a dead actor's log.
	Detail string

	died bool
}

// Error names the actor and the failure, and ends with the detail.
func (e *ActorError) Error() string {
	text := fmt.Sprintf("%s replica %d rank %d: %s", e.Model, e.Replica, e.Rank, e.Message)
	if e.Detail != "" {
		text += "\n" + e.Detail
	}
	return text
}

// Is makes [errors.Is] find [ErrActorDied].
func (e *ActorError) Is(target error) bool { return e.died && target == ErrActorDied }

// operation is one call to a group: its requests, their results, and the claims on those.
type operation struct {
	group *Group
	// inputs are the operations whose results it reads. It has a claim on each until it is done.
	inputs []*operation
	done   chan struct{}
	turn   turn

	mu           sync.Mutex
	sent         []sentCall
	unanswered   int
	over         bool
	err          error
	claims       int
	stopWatching func() bool

	// parts is set before any request is sent, and read once the operation is done.
	parts []*part
}

// part is one replica's share.
type part struct {
	replica int
	build   callBuilder
	// uploads are the frames that must be sent ahead of the call, by index.
	uploads map[int]batching.Frame
	// positions are its rows' places in the input, and rows their ids.
	positions []int
	rows      batching.Rows
	filler    bool
	// results has one entry for each rank.
	results []*rpc.Result
}

// callBuilder returns the call for one rank.
type callBuilder func(*rpc.ActorStatus) *rpc.Call

type sentCall struct {
	session           *session
	id                uint64
	answered, holding bool
}

// start sends the operation's requests once its inputs exist and earlier calls have been sent.
func (g *Group) start(ctx context.Context, inputs []*operation, plan func() ([]*part, error)) *operation {
	op := &operation{group: g, done: make(chan struct{}), claims: 1}
	select {
	case g.shared.inFlight <- struct{}{}:
	case <-ctx.Done():
		return failedOperation(ctx.Err())
	}
	for _, input := range inputs {
		if !input.claim() {
			op.finish(errReleased)
			return op
		}
		op.inputs = append(op.inputs, input)
	}
	if ctx.Done() != nil {
		op.mu.Lock()
		op.stopWatching = context.AfterFunc(ctx, func() { op.finish(ctx.Err()) })
		op.mu.Unlock()
	}

	waits, intact := g.takeTurn(&op.turn)
	for _, input := range inputs {
		if !isClosed(input.done) {
			waits = append(waits, input.done)
		}
	}
	if len(waits) == 0 && intact {
		op.sendInTurn(ctx, nil, inputs, plan)
	} else {
		go op.sendInTurn(ctx, waits, inputs, plan)
	}
	return op
}

func (op *operation) sendInTurn(ctx context.Context, waits []chan struct{}, inputs []*operation, plan func() ([]*part, error)) {
	defer op.group.endTurn(&op.turn)
	for _, wait := range waits {
		<-wait
	}
	if err := op.send(ctx, inputs, plan); err != nil {
		op.finish(err)
	}
}

func failedOperation(err error) *operation {
	op := &operation{done: make(chan struct{}), over: true, err: err, claims: 1}
	close(op.done)
	return op
}

func (op *operation) send(ctx context.Context, inputs []*operation, plan func() ([]*part, error)) error {
	for _, input := range inputs {
		if input.err != nil {
			return fmt.Errorf("an input failed: %w", input.err)
		}
	}
	s := op.group.shared
	actors, err := s.current(ctx)
	if err != nil || isClosed(op.done) {
		return err
	}
	parts, err := plan()
	if err != nil {
		return err
	}
	for _, p := range parts {
		p.results = make([]*rpc.Result, s.model.Ranks)
	}
	op.mu.Lock()
	op.parts, op.unanswered = parts, len(parts)*s.model.Ranks
	op.sent = make([]sentCall, 0, op.unanswered)
	op.mu.Unlock()

	var tag uint64
	for i, p := range parts {
		// A replica's ranks work together, and so do all of a collective's, if all are called.
		whole := s.model.Collective && len(parts) == s.model.Replicas
		if whole && i == 0 || !s.model.Collective && s.model.Ranks > 1 {
			tag = rand.Uint64() | 1
		}
		for rank := range s.model.Ranks {
			if err := op.sendTo(ctx, actors[p.replica*s.model.Ranks+rank], p, tag); err != nil {
				return err
			}
		}
	}
	return nil
}

func (op *operation) sendTo(ctx context.Context, actor *rpc.ActorStatus, p *part, tag uint64) error {
	s := op.group.shared
	session, err := s.client.session(actor.Worker)
	if err != nil {
		return err
	}
	id := session.lastID.Add(1)
	call := p.build(actor)
	call.Actor, call.GroupTag = actor.Id, tag
	for index, frame := range p.uploads {
		if err := session.upload(ctx, id, index, frame); err != nil {
			session.release(id)
			return err
		}
	}
	op.mu.Lock()
	at := len(op.sent)
	op.sent = append(op.sent, sentCall{session: session, id: id})
	op.mu.Unlock()
	session.call(id, s.run, call, s.needsNoWorker(call.Invocation), func(reply *rpc.Reply) { op.answered(at, actor, p, reply) })
	if isClosed(op.done) {
		session.cancel(id) // finish may have come just too early for this one
	}
	return nil
}

// needsNoWorker reports whether a call has neither frames nor other ranks, so that it can go on a line.
func (s *spawned) needsNoWorker(invocation *wire.Invocation) bool {
	method := s.model.Actor.Method(invocation.Method)
	return method != nil && method.Takes == spec.Values && method.Returns == spec.Values && s.model.Ranks == 1 && !s.model.Collective
}

// attend has the answers read that come on lines. If it may wait, it does so only while they come promptly.
func (op *operation) attend(mayWait bool) {
	for i := 0; !isClosed(op.done); i++ {
		op.mu.Lock()
		if i == len(op.sent) {
			op.mu.Unlock()
			return
		}
		sent := op.sent[i]
		op.mu.Unlock()
		mayWait = sent.session.attend(sent.id, mayWait)
	}
}

func (op *operation) answered(at int, actor *rpc.ActorStatus, p *part, reply *rpc.Reply) {
	s, result := op.group.shared, reply.GetResult()
	op.mu.Lock()
	sent := &op.sent[at]
	sent.answered, sent.holding = true, result.HoldsSegments()
	if op.over && sent.holding {
		sent.holding = false
		sent.session.release(sent.id)
	} else if !op.over {
		p.results[actor.Id.Rank] = result
	}
	op.unanswered--
	last, workerLost := op.unanswered == 0, isClosed(sent.session.broken)
	op.mu.Unlock()
	for _, stored := range result.GetFrames() {
		if stored.Frame.GetSegment() != nil {
			s.client.held.add(int64(stored.Frame.Size))
		}
	}
	if reply.Failure != nil {
		op.finish(s.errorOf(actor, reply.Failure, workerLost))
	} else if last {
		op.finish(nil)
	}
}

func (s *spawned) errorOf(actor *rpc.ActorStatus, failure *wire.Failure, workerLost bool) error {
	if s.client.ctx.Err() != nil {
		return ErrClosed
	}
	died := failure.Code == wire.ActorDied || workerLost
	if died {
		s.markDead(actor, failure.Code == wire.ActorDied)
	}
	return &ActorError{Model: actor.Id.Model, Replica: int(actor.Id.Replica), Rank: int(actor.Id.Rank), Message: failure.Message, Detail: failure.Detail, died: died}
}

// finish ends the operation, unless it has ended. The first error cancels what is still running.
func (op *operation) finish(err error) {
	op.mu.Lock()
	if op.over {
		op.mu.Unlock()
		return
	}
	op.over, op.err = true, err
	if err != nil {
		op.letGo()
	}
	stopWatching, inputs := op.stopWatching, op.inputs
	op.inputs = nil
	op.mu.Unlock()

	if stopWatching != nil {
		stopWatching()
	}
	for _, input := range inputs {
		input.unclaim()
	}
	<-op.group.shared.inFlight
	close(op.done)
	op.freeIfUnclaimed()
}

func (op *operation) letGo() {
	for i := range op.sent {
		if sent := &op.sent[i]; !sent.answered {
			sent.session.cancel(sent.id)
		} else if sent.holding {
			sent.holding = false
			sent.session.release(sent.id)
		}
	}
}

var errReleased = errors.New("the future was released")

// claim keeps the results on their workers, if they are still there.
func (op *operation) claim() bool {
	op.mu.Lock()
	defer op.mu.Unlock()
	if op.claims > 0 {
		op.claims++
	}
	return op.claims > 0
}

func (op *operation) unclaim() {
	op.mu.Lock()
	op.claims--
	op.mu.Unlock()
	op.freeIfUnclaimed()
}

func (op *operation) freeIfUnclaimed() {
	op.mu.Lock()
	defer op.mu.Unlock()
	if op.over && op.claims == 0 {
		op.letGo()
	}
}
