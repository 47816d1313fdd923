package worker

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/base/wire/socket"
	"github.com/callboard/callboard/internal/worker/ports"
	"github.com/callboard/callboard/internal/worker/store"
	"github.com/callboard/callboard/internal/worker/supervise"
)

const (
	// maxInvocations bounds the calls that one actor has queued or running.
	maxInvocations = 4096
	// exitGrace is how long a process gets to exit by itself once its socket has closed.
	exitGrace = 5 * time.Second
)

// process is the worker's end of the protocol with one actor.
type process struct {
	life  *life
	run   string
	start *rpc.Start
	child *supervise.Process
	conn  *socket.Conn
	// takesLines is set while the actor boots.
	takesLines bool

	logPath   string
	logStart  int64
	stacksMu  sync.Mutex
	stackPipe *os.File

	// dead is closed, and cause set, once the process tree is gone.
	dead  chan struct{}
	cause *wire.Failure
	// alive ends just before that.
	alive context.Context
	die   context.CancelFunc

	holds *holds
	// requests has the room for those of episodes.
	requests *semaphore.Weighted
	// onAnswer is called when it next answers one.
	onAnswer atomic.Pointer[context.CancelFunc]
	// changed is set once a driver has called a method that mutates, or given it weights.
	changed atomic.Bool
	// sequencer is used in a group's first rank.
	sequencer sequencer

	mu     sync.Mutex
	lastID uint64
	// queue keeps calls in order while the first ones wait for their inputs.
	queue    []*invocation
	running  map[uint64]*invocation
	retained map[uint64][]*store.Object
	ports    []ports.Lease
	// lastPlace is that of the latest call that the sequencer has ordered, and placed tells of a change.
	lastPlace uint64
	placed    sync.Cond
}

// invocation is one call on its way through a process.
type invocation struct {
	ctx      context.Context
	message  *wire.Invocation
	groupTag uint64
	// done takes over the outputs, one for each of the outcome's frames and nil for an inline one.
	done func(outcome *wire.Outcome, outputs []*store.Object)
	// drain, if set, is given each frame in place of done, as soon as it is written.
	drain func(frame []byte) error

	ready        bool
	inputs       []*store.Object
	allocated    []*store.Object
	stopWatching func() bool
}

func newProcess(l *life, run string, start *rpc.Start) *process {
	p := &process{
		life: l, run: run, start: start, dead: make(chan struct{}), holds: newHolds(), requests: semaphore.NewWeighted(maxRequests),
		running: map[uint64]*invocation{}, retained: map[uint64][]*store.Object{},
	}
	p.placed.L = &p.mu
	p.alive, p.die = context.WithCancel(context.Background())
	return p
}

// enqueue reserves the call's place in the order. Dispatch must follow.
func (p *process) enqueue(call *invocation) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queue = append(p.queue, call)
}

// dispatch takes over the call's inputs, one for each of its frames and nil for
// an inline one, and sends it on when its turn comes. Given a failure, it withdraws the call.
func (p *process) dispatch(call *invocation, inputs []*store.Object, failure *wire.Failure) {
	p.mu.Lock()
	defer p.mu.Unlock()
	call.inputs, call.ready = inputs, true
	if failure != nil {
		p.queue = slices.DeleteFunc(p.queue, func(queued *invocation) bool { return queued == call })
		call.fail(failure)
	}
	for len(p.queue) > 0 && p.queue[0].ready {
		next := p.queue[0]
		p.queue[0], p.queue = nil, p.queue[1:]
		if err := p.send(next); err != nil {
			next.fail(wire.AsFailure(err, wire.Internal))
		}
	}
}

// fail answers from a goroutine of its own, since the caller may hold the locks that done takes.
func (call *invocation) fail(failure *wire.Failure) {
	store.Release(call.inputs...)
	store.Release(call.allocated...)
	go call.done(&wire.Outcome{Failure: failure}, nil)
}

func (p *process) send(call *invocation) error {
	if p.cause != nil {
		return p.cause
	}
	if len(p.running) >= maxInvocations {
		return wire.Failf(wire.Exhausted, "%s has reached the limit of %d calls in flight", p.start.Actor.Slot(), maxInvocations)
	}
	for i, input := range call.inputs {
		if input == nil {
			continue
		}
		var err error
		if call.message.Frames[i], err = p.share(input); err != nil {
			return err
		}
	}
	p.lastID++
	id := p.lastID
	call.message.Id = id
	if err := p.conn.SendIf(len(p.running) == 0, &wire.ToActor{Message: &wire.ToActor_Invoke{Invoke: call.message}}); err != nil {
		return err
	}
	p.running[id] = call
	call.stopWatching = context.AfterFunc(call.ctx, func() {
		_ = p.conn.Send(&wire.ToActor{Message: &wire.ToActor_Cancel{Cancel: id}})
	})
	return nil
}

func (p *process) share(object *store.Object) (*wire.Frame, error) {
	return object.Share(p, func(segment *wire.SegmentFile, file *os.File) error {
		return p.conn.SendFile(&wire.ToActor{Message: &wire.ToActor_Map{Map: segment}}, file)
	})
}

// Unmap tells the actor that a segment is gone.
func (p *process) Unmap(segment uint64) {
	_ = p.conn.Send(&wire.ToActor{Message: &wire.ToActor_Unmap{Unmap: segment}})
}

// receive serves the actor until it is gone, and then fails what it left unanswered.
func (p *process) receive() {
	for {
		var message wire.FromActor
		if p.conn.Receive(&message) != nil {
			break
		}
		switch m := message.Message.(type) {
		case *wire.FromActor_Outcome:
			p.complete(m.Outcome)
		case *wire.FromActor_Ask:
			p.grant(m.Ask)
		case *wire.FromActor_Release:
			p.mu.Lock()
			store.Release(p.retained[m.Release]...)
			delete(p.retained, m.Release)
			p.mu.Unlock()
		}
	}
	lingering := time.AfterFunc(exitGrace, p.child.Kill)
	exit := p.child.Wait()
	lingering.Stop()
	cause := wire.Failf(wire.ActorDied, "its process (pid %d on %s) %s", p.child.PID, p.life.address, exit)
	cause.Detail = p.logTail()

	p.mu.Lock()
	p.cause = cause
	p.placed.Broadcast()
	for _, call := range p.running {
		call.stopWatching()
		call.fail(cause)
	}
	for _, inputs := range p.retained {
		store.Release(inputs...)
	}
	p.running, p.retained = nil, nil
	p.mu.Unlock()
	p.life.store.Forget(p)
	p.closeFiles()
	close(p.dead)
}

func (p *process) complete(outcome *wire.Outcome) {
	p.mu.Lock()
	call := p.running[outcome.Id]
	delete(p.running, outcome.Id)
	if call != nil && outcome.Retained {
		p.retained[outcome.Id], call.inputs = call.inputs, nil
	}
	p.mu.Unlock()
	if call == nil {
		return
	}
	if f := outcome.Failure; f != nil { // the codec lets through text that would break a stream from the head
		f.Message, f.Detail, f.Key = wire.Text(f.Message), wire.Text(f.Detail), wire.Text(f.Key)
	}
	call.stopWatching()
	store.Release(call.inputs...)
	if call.drain != nil && outcome.Failure == nil {
		err := call.drainWritten()
		for _, frame := range outcome.Frames {
			if err == nil && frame.Inline != nil {
				err = call.drain(frame.Inline)
			}
		}
		outcome.Frames, outcome.Failure = nil, wire.AsFailure(err, wire.User)
	}
	defer store.Release(call.allocated...)

	outputs := make([]*store.Object, len(outcome.Frames))
	for i, frame := range outcome.Frames {
		at := slices.IndexFunc(call.allocated, func(o *store.Object) bool { return o.Frame().Segment.Id == frame.Segment.GetId() })
		if at >= 0 {
			outputs[i] = call.allocated[at].Retain()
		} else if frame.Inline == nil {
			outcome.Failure = wire.Failf(wire.Internal, "the actor answered with a segment that it was not granted")
		}
	}
	call.done(outcome, outputs)
}

// drainWritten relies on an exporter having filled one segment when it asks for the next.
func (call *invocation) drainWritten() (err error) {
	for _, object := range call.allocated {
		err = call.drain(object.Bytes())
		store.Release(object)
	}
	call.allocated = nil
	return err
}

func (p *process) leasePort() (int, error) {
	lease, err := ports.New()
	if err == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.ports = append(p.ports, lease)
	}
	return lease.Port, err
}

func (p *process) closeFiles() {
	if p.conn != nil {
		p.conn.Close()
	}
	_ = p.stackPipe.Close() // a file that was never opened just says so
	for _, lease := range p.ports {
		_ = lease.Close()
	}
	p.holds.clear()
	p.die()
}

// shutDown lets an idle actor run its Close hook, and an agent clean up after its episodes, unless ctx ends first. It kills a busy one.
func (p *process) shutDown(ctx context.Context) {
	p.mu.Lock()
	idle := true
	for _, call := range p.running {
		idle = idle && call.message.Endpoint != nil
	}
	p.mu.Unlock()
	if idle && p.conn.CloseWrite() == nil {
		select {
		case <-p.dead:
		case <-ctx.Done():
		case <-time.After(exitGrace):
			p.note(fmt.Sprintf("callboard: the actor is killed, since it has not closed within %s\n", exitGrace))
		}
	}
	p.kill()
}

func (p *process) kill() {
	p.child.Kill()
	<-p.dead
}
