package worker

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sourcegraph/conc/pool"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/worker/episode"
	"github.com/callboard/callboard/internal/worker/store"
)

// maxParallelFetches bounds the transfers for one call.
const maxParallelFetches = 4

// execution takes one call from its view, through an actor, to its stored result.
type execution struct {
	life *life
	run  string
	call *rpc.Call
	// uploads are the frames that a driver sent ahead, by index. The execution takes over their leases.
	uploads map[uint32]*store.Object
	// inline lets small outputs go back in the reply instead of into the store.
	inline bool
	// fetched is how long inputs took to come from other nodes.
	fetched time.Duration
	// written counts the files that an export has gone to, and digests has its weights' hashes.
	written int
	digests map[string][]byte
	episode *episode.Episode

	// held and heldFrames are the inputs of a call that leaves them if it fails.
	mu         sync.Mutex
	held       []*store.Object
	heldFrames []*wire.Frame
}

// start queues the call on p. It calls done from another goroutine, with a lease on each stored output.
func (e *execution) start(ctx context.Context, p *process, done func(*rpc.Result, []*store.Object, *wire.Failure)) {
	if e.call.Uses != nil {
		var err error
		if ctx, err = e.openEpisode(ctx); err != nil {
			go done(nil, nil, wire.AsFailure(err, wire.Internal))
			return
		}
	}
	call := e.invocation(ctx, done)
	p.enqueue(call)
	e.withInputs(ctx, func(inputs []*store.Object, failure *wire.Failure) {
		if e.call.LeavesInputs && failure == nil {
			e.hold(inputs)
		}
		p.dispatch(call, inputs, failure)
	})
}

func (e *execution) invocation(ctx context.Context, done func(*rpc.Result, []*store.Object, *wire.Failure)) *invocation {
	call := &invocation{ctx: ctx, message: e.call.Invocation, groupTag: e.call.GroupTag}
	if e.drains() {
		call.drain = e.drain
	}
	call.done = func(outcome *wire.Outcome, outputs []*store.Object) { done(e.collect(outcome, outputs)) }
	return call
}

// withInputs hands over the call's inputs: at once, unless some must be fetched.
func (e *execution) withInputs(ctx context.Context, use func([]*store.Object, *wire.Failure)) {
	deliver := func() {
		inputs, err := e.resolve(ctx)
		if err == nil && gatherSmall(e.call.Invocation, inputs) {
			store.Release(inputs...)
			inputs = nil
		}
		use(inputs, wire.AsFailure(err, wire.Internal))
	}
	if slices.ContainsFunc(e.call.Invocation.Frames, e.isRemote) {
		go deliver()
	} else {
		deliver()
	}
}

func (e *execution) isRemote(frame *wire.Frame) bool {
	return frame.Segment != nil && frame.Segment.Node != e.life.address
}

// resolve leases each of the call's frames in this node's store, fetching what
// is needed of those that are elsewhere. It returns leases even beside an error.
func (e *execution) resolve(ctx context.Context) ([]*store.Object, error) {
	invocation := e.call.Invocation
	inputs := make([]*store.Object, len(invocation.Frames))
	for i, upload := range e.uploads {
		if int(i) < len(inputs) {
			inputs[i] = upload
		} else {
			store.Release(upload)
		}
	}
	err := invocation.Input.Check(len(inputs))
	remote := make(map[int]*rpc.FetchRequest)
	for i, frame := range invocation.Frames {
		switch {
		case err != nil:
		case e.isRemote(frame):
			remote[i] = &rpc.FetchRequest{Frame: frame, Via: e.call.Via, Run: e.run, KeepUntil: e.call.KeepUntil}
			if invocation.Operation == wire.Operation_OPERATION_IMPORT_WEIGHTS { // a driver names no trainer
				remote[i].Series = fmt.Sprint(e.run, "/", cmp.Or(e.call.Weights.GetModel(), e.call.Actor.GetModel()), "/", i)
			}
		case frame.Segment != nil:
			inputs[i], err = e.life.store.Acquire(frame.Segment.Decode())
		}
	}
	if err != nil || len(remote) == 0 {
		return inputs, err
	}
	defer func(began time.Time) { e.fetched = time.Since(began) }(time.Now())
	for i, selection := range invocation.Input.Narrow(func(frame int) bool { return remote[frame] != nil }) {
		remote[i].Columns, remote[i].Rows = selection.Columns, selection.Rows
	}
	fetches := pool.New().WithMaxGoroutines(maxParallelFetches).WithContext(ctx).WithCancelOnError().WithFirstError()
	for i := range inputs {
		if request := remote[i]; request != nil {
			fetches.Go(func(ctx context.Context) (err error) {
				inputs[i], err = e.life.copies.get(ctx, request)
				if weights := e.call.Weights; err == nil && invocation.Operation == wire.Operation_OPERATION_IMPORT_WEIGHTS {
					inputs[i].Label(weightsLabel(weights.GetModel(), weights.GetStep()))
				}
				return err
			})
		}
	}
	return inputs, fetches.Wait()
}
