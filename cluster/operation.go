package cluster

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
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
	// loss is set if the call was refused because a drain has cost the actor its state.
	loss *loss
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
	// mutates says that it changes the actors' state or weights.
	mutates bool
	// renewed is set once it has tried to mend broken holds.
	renewed bool

	mu           sync.Mutex
	sent         []sentCall
	unanswered   int
	over         bool
	err          error
	claims       int
	stopWatching func() bool
	// holds keep its actors in place, and reads its inputs' frames, until it is done.
	holds  []*hold
	reads  []*sync.WaitGroup
	rescue *rescue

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
func (g *Group) start(ctx context.Context, mutates bool, inputs []*operation, plan func() ([]*part, error)) *operation {
	op := &operation{group: g, mutates: mutates, done: make(chan struct{}), claims: 1}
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

	waits := g.takeTurn(&op.turn)
	for _, input := range inputs {
		if !isClosed(input.done) {
			waits = append(waits, input.done)
		}
	}
	var actors []*rpc.ActorStatus
	if len(waits) == 0 {
		actors, _ = op.tryToEnter()
	}
	if actors != nil {
		op.sendInTurn(ctx, nil, actors, inputs, plan)
	} else {
		go op.sendInTurn(ctx, waits, nil, inputs, plan)
	}
	return op
}

func (op *operation) sendInTurn(ctx context.Context, waits []chan struct{}, actors []*rpc.ActorStatus, inputs []*operation, plan func() ([]*part, error)) {
	defer op.group.endTurn(&op.turn)
	for _, wait := range waits {
		<-wait
	}
	if err := op.send(ctx, actors, inputs, plan); err != nil {
		op.finish(err)
	}
}

func failedOperation(err error) *operation {
	op := &operation{done: make(chan struct{}), over: true, err: err, claims: 1}
	close(op.done)
	return op
}

func (op *operation) send(ctx context.Context, actors []*rpc.ActorStatus, inputs []*operation, plan func() ([]*part, error)) (err error) {
	for _, input := range inputs {
		if input.err != nil {
			return fmt.Errorf("an input failed: %w", input.err)
		}
	}
	s := op.group.shared
	if actors == nil {
		actors, err = op.enter(ctx)
	}
	if err != nil || !op.beginReading(inputs) {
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
	var party *rpc.Party
	for i, p := range parts {
		// A replica's ranks work together, and so do all of a collective's, if all are called.
		whole := s.model.Collective && len(parts) == s.model.Replicas
		if whole && i == 0 || !s.model.Collective && s.model.Ranks > 1 {
			tag = rand.Uint64() | 1
		}
		ranks := s.model.Ranks
		if whole {
			ranks *= len(parts)
		}
		if ranks > 1 && (i == 0 || !whole) {
			party = &rpc.Party{Tag: rand.Uint64(), Ranks: int32(ranks), Concurrency: int32(s.model.Actor.Concurrency)}
		}
		for rank := range s.model.Ranks {
			if err := op.sendTo(ctx, actors[p.replica*s.model.Ranks+rank], p, tag, party); err != nil {
				return err
			}
		}
	}
	return nil
}

func (op *operation) sendTo(ctx context.Context, actor *rpc.ActorStatus, p *part, tag uint64, party *rpc.Party) error {
	s := op.group.shared
	session, err := s.client.session(actor.Worker)
	if err != nil {
		return err
	}
	id := session.lastID.Add(1)
	call := p.build(actor)
	call.Actor, call.GroupTag, call.Party, call.Mutates = actor.Id, tag, party, op.mutates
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
		if sent.holding {
			sent.session.keep(sent.id, op, result)
		}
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
	message := failure.Message
	if drained := s.drainOf(actor); drained != "" && failure.Code != wire.User {
		message += fmt.Sprintf("; the worker %s was being drained, which waits for calls only until its --drain-timeout", drained)
	}
	return &ActorError{Model: actor.Id.Model, Replica: int(actor.Id.Replica), Rank: int(actor.Id.Rank), Message: message, Detail: failure.Detail, died: died}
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
	stopWatching, inputs, holds, reads := op.stopWatching, op.inputs, op.holds, op.reads
	op.inputs, op.holds, op.reads = nil, nil, nil
	op.mu.Unlock()

	op.group.shared.leave(holds)
	for _, read := range reads {
		read.Done()
	}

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
