package worker

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/callboard/callboard/internal/base/files"
	"github.com/callboard/callboard/internal/base/retry"
	"github.com/callboard/callboard/internal/base/seed"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/worker/store"
)

// instance is one generation of one rank, from the order to start it until its processes are gone.
type instance struct {
	run   string
	start *rpc.Start
	ctx   context.Context
	stop  context.CancelFunc
	gone  chan struct{}
	// died tells its own end from one that it was asked for.
	died atomic.Bool
	// process is set, under the run's lock, once the actor is ready.
	process *process
}

// launch starts an actor in the background. It calls ready if it gets that far, and then always exited.
func (l *life) launch(run string, start *rpc.Start, ready func(*instance, *process), exited func(*wire.Failure)) *instance {
	in := &instance{run: run, start: start, gone: make(chan struct{})}
	in.ctx, in.stop = context.WithCancel(l.ctx)
	l.mu.Lock()
	var predecessors []*instance
	for other := range l.instances {
		if in.follows(other) {
			predecessors = append(predecessors, other)
		}
	}
	l.instances[in] = struct{}{}
	l.mu.Unlock()

	go func() {
		for _, other := range predecessors {
			select {
			case <-other.ctx.Done():
				<-other.gone
			case <-in.ctx.Done(): // it was this start that was out of date
			}
		}
		l.totals.actorStarts.Add(1)
		cause := l.live(in, ready)
		if in.ctx.Err() == nil {
			in.died.Store(true)
			l.totals.actorDeaths.Add(1)
			l.log.Warn("an actor ended", zap.String("run", run), zap.Stringer("actor", start.Actor.Slot()), zap.String("cause", cause.Message))
		}
		in.stop()
		exited(cause)
		l.mu.Lock()
		delete(l.instances, in)
		l.mu.Unlock()
		close(in.gone)
	}()
	return in
}

// follows reports whether other must be gone before in starts: a GPU is handed out again only once its last
// owner's processes have let go of it. Runs do not wait for each other, so the order to stop that owner may still be on its way.
func (in *instance) follows(other *instance) bool {
	ours, theirs := in.start.Identity, other.start.Identity
	sharesGPU := slices.ContainsFunc(ours.Gpus, func(gpu int32) bool { return slices.Contains(theirs.Gpus, gpu) })
	if other.ctx.Err() == nil {
		return sharesGPU && in.run != other.run && max(ours.GpuShare, theirs.GpuShare) >= 1
	}
	return sharesGPU || in.run == other.run && in.start.Actor.Slot() == other.start.Actor.Slot()
}

// live runs an instance until its process has ended, and returns why it has.
func (l *life) live(in *instance, ready func(*instance, *process)) *wire.Failure {
	p, err := l.spawn(in.ctx, in.run, in.start)
	if err != nil {
		return wire.AsFailure(err, wire.Internal)
	}
	phases := []*wire.Invocation{{Operation: wire.Operation_OPERATION_SETUP}}
	if load := in.start.Load; load != nil {
		phases = append(phases, &wire.Invocation{Operation: wire.Operation_OPERATION_LOAD, Checkpoint: load, Step: load.Step, WeightVersion: load.Step})
	}
	if _, failure := p.boot(in.ctx, phases); failure != nil {
		p.kill()
		return failure
	}
	l.log.Info("an actor is ready", zap.String("run", in.run), zap.Stringer("actor", in.start.Actor.Slot()), zap.Int("pid", p.child.PID))
	ready(in, p)
	select {
	case <-p.dead:
	case <-in.ctx.Done():
		p.shutDown(l.ctx)
	}
	return p.cause
}

// after returns a channel that is closed once so much time has passed outside of pauses, unless ctx ends first.
func (w *Worker) after(ctx context.Context, left time.Duration) <-chan struct{} {
	const slice = 100 * time.Millisecond
	passed := make(chan struct{})
	go func() {
		for last := time.Now(); left > 0; last = time.Now() {
			if !retry.Pause(ctx, min(left, slice)) {
				return
			}
			if !files.Exists(w.config.PauseMarker) {
				left -= time.Since(last)
			}
		}
		close(passed)
	}()
	return passed
}

// boot describes the actor and takes it through further phases, all within its
// start-up limit. It returns the description and each phase's value.
func (p *process) boot(ctx context.Context, phases []*wire.Invocation) (values [][]byte, _ *wire.Failure) {
	limit := time.Duration(p.start.TimeoutMs) * time.Millisecond
	timing, stop := context.WithCancel(ctx)
	defer stop()
	timeout := p.life.after(timing, limit)
	describe := &wire.Invocation{Operation: wire.Operation_OPERATION_DESCRIBE, Identity: p.start.Identity}
	for _, phase := range append([]*wire.Invocation{describe}, phases...) {
		phase.Seed, phase.TotalSteps = p.start.Seed, p.start.TotalSteps
		outcomes := make(chan *wire.Outcome, 1)
		call := &invocation{ctx: ctx, message: phase, done: func(outcome *wire.Outcome, outputs []*store.Object) {
			store.Release(outputs...)
			outcomes <- outcome
		}}
		if len(p.start.Peers) > 1 {
			call.groupTag = seed.Mix(seed.Text(p.start.Peers[0]), uint64(p.start.MasterPort), uint64(p.start.Actor.Generation), uint64(phase.Operation))
		}
		p.enqueue(call)
		p.dispatch(call, nil, nil)
		select {
		case outcome := <-outcomes:
			if outcome.Failure != nil {
				return nil, outcome.Failure
			}
			values, p.takesLines = append(values, outcome.Value), p.takesLines || outcome.TakesLines
		case <-ctx.Done():
			return nil, wire.AsFailure(errors.New("the actor was stopped while it started"), wire.Cancelled)
		case <-timeout:
			failure := wire.Failf(wire.Deadline, "it was not ready within %s; if it needs longer, raise the model's start_timeout", limit)
			if failure.Detail = p.logTail(); phase != describe { // before that, it may not handle the signal
				failure.Detail = p.stacks()
			}
			return nil, failure
		}
	}
	return values, nil
}
