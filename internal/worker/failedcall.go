package worker

import (
	"os"
	"slices"

	"go.uber.org/zap"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/run/runfolder"
	"github.com/callboard/callboard/internal/worker/store"
)

// A worker cannot know which failure will end the run. So each leaves its inputs, until a later step is committed.

// leftCall is a folder of inputs, and the step of its call.
type leftCall struct {
	dir  string
	step int64
}

// hold keeps the call's inputs until it is over, and the view of them as it is now.
func (e *execution) hold(inputs []*store.Object) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.held = make([]*store.Object, len(e.call.Invocation.Frames))
	for i, input := range inputs {
		if input != nil {
			e.held[i] = input.Retain()
		}
	}
	e.heldFrames = slices.Clone(e.call.Invocation.Frames)
}

func (e *execution) letGo() {
	e.mu.Lock()
	defer e.mu.Unlock()
	store.Release(e.held...)
	e.held = nil
}

// leaveInputs writes the rows of a call that has failed or hangs into the run folder.
func (r *run) leaveInputs(e *execution, in *instance) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.held == nil || in.ctx.Err() != nil && !in.died.Load() {
		return
	}
	frames := make([]*batching.Batch, len(e.held))
	var rows *batching.Batch
	var err error
	for i := 0; i < len(frames) && err == nil; i++ {
		frames[i], err = batchOf(e.heldFrames[i], e.held[i])
	}
	if err == nil {
		rows, err = e.call.Invocation.Input.Read(frames, nil)
	}
	left := leftCall{step: e.call.Id.Step}
	if err == nil {
		left.dir, err = runfolder.LeaveCall(in.start.Program.Workspace.Out, e.call, rows)
	}
	if err != nil {
		r.life.log.Warn("cannot leave the inputs of a call that has failed", zap.String("run", r.id), zap.Error(err))
		return
	}
	r.leftMu.Lock()
	defer r.leftMu.Unlock()
	r.left = append(r.left, left)
}

// isOwnFault reports whether a failure may be the doing of the actor's code.
func isOwnFault(failure *wire.Failure) bool {
	return failure != nil && slices.Contains([]wire.Failure_Code{wire.User, wire.Invalid, wire.ActorDied}, failure.Code)
}

// dropLeftCalls spares those of the committed step, which may have been kept in spite of them.
func (r *run) dropLeftCalls(committed int64) {
	r.leftMu.Lock()
	defer r.leftMu.Unlock()
	r.left = slices.DeleteFunc(r.left, func(left leftCall) bool {
		return left.step < committed && os.RemoveAll(left.dir) == nil
	})
}

// callsOf returns what an actor is at work on.
func (r *run) callsOf(id *rpc.ActorID) (calls []*execution, in *instance) {
	actor, _ := r.ledger.Find(id)
	for call, e := range r.executions {
		if call.Actor == actor {
			calls = append(calls, e)
		}
	}
	return calls, r.instances[actor]
}
