package worker

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/worker/ledger"
	"github.com/callboard/callboard/internal/worker/ports"
	"github.com/callboard/callboard/internal/worker/store"
)

// run carries out the decisions of one run's ledger. The ledger calls its
// exported methods with mu held.
type run struct {
	life *life
	id   string

	mu         sync.Mutex
	ledger     *ledger.Ledger
	attempt    int64
	instances  map[*ledger.Actor]*instance
	cancels    map[*ledger.Call]context.CancelFunc
	executions map[*ledger.Call]*execution
	results    map[*ledger.Call][]*store.Object
	ports      map[string]ports.Lease

	prefetches []prefetch

	leftMu sync.Mutex
	left   []leftCall
}

func newRun(l *life, id string) *run {
	r := &run{
		life: l, id: id, instances: map[*ledger.Actor]*instance{}, cancels: map[*ledger.Call]context.CancelFunc{},
		results: map[*ledger.Call][]*store.Object{}, ports: map[string]ports.Lease{}, executions: map[*ledger.Call]*execution{},
	}
	r.ledger = ledger.New(r)
	return r
}

func (r *run) Launch(actor *ledger.Actor) {
	r.instances[actor] = r.life.launch(r.id, actor.Start, func(in *instance, p *process) {
		r.mu.Lock()
		defer r.mu.Unlock()
		in.process = p
		r.ledger.Ready(actor, int32(p.child.PID))
	}, func(cause *wire.Failure) {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.instances, actor)
		r.ledger.Exited(actor, cause)
	})
}

func (r *run) Stop(actor *ledger.Actor) { r.instances[actor].stop() }

// process returns the process of an actor that is ready for calls.
func (r *run) process(id *rpc.ActorID) (*process, *wire.Failure) {
	actor, failure := r.ledger.Find(id)
	if failure != nil {
		return nil, failure
	}
	return r.instances[actor].process, nil
}

func (r *run) Execute(call *ledger.Call) {
	ctx, cancel := context.WithCancel(r.life.ctx)
	r.cancels[call] = cancel
	e, began := &execution{life: r.life, run: r.id, call: call.Request}, time.Now()
	in := r.instances[call.Actor]
	r.executions[call] = e
	done := func(result *rpc.Result, objects []*store.Object, failure *wire.Failure) {
		if cancel(); isOwnFault(failure) {
			r.leaveInputs(e, in)
		}
		e.letGo()
		if result != nil {
			result.FetchMicros, result.WorkMicros = e.fetched.Microseconds(), (time.Since(began) - e.fetched).Microseconds()
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.cancels, call)
		delete(r.executions, call)
		r.results[call] = objects
		r.ledger.Finished(call, result, failure)
	}
	switch {
	case call.Request.Skip:
		go done(nil, nil, nil)
	case call.Actor == nil:
		go func() { done(e.archive(ctx)) }()
	default:
		e.start(ctx, in.process, done)
	}
}

func (r *run) Cancel(call *ledger.Call) { r.cancels[call]() }

func (r *run) StoreSize() int64 { return r.life.config.StoreSize }

func (r *run) Free(call *ledger.Call) {
	store.Release(r.results[call]...)
	delete(r.results, call)
}

func (r *run) Serve(request *rpc.Request, answer ledger.Answer) {
	switch order := request.Order.(type) {
	case *rpc.Request_Fence:
		if request.Attempt > r.attempt {
			r.attempt = request.Attempt
			r.endPrefetches(math.MaxInt64)
			r.life.copies.expire(r.id, math.MaxInt64)
		}
		for _, node := range order.Fence.LostNodes {
			r.life.peers.Drop(node)
			r.life.collector.Drop(node)
		}
	case *rpc.Request_Committed:
		r.endPrefetches(order.Committed)
		r.dropLeftCalls(order.Committed)
		r.life.copies.expire(r.id, order.Committed)
		answer(&rpc.Reply{})
	case *rpc.Request_Prefetch:
		r.prefetch(order.Prefetch)
		answer(&rpc.Reply{})
	case *rpc.Request_LeasePort:
		answer(r.leasePort(order.LeasePort))
	case *rpc.Request_Stacks:
		if p, failure := r.process(order.Stacks); failure != nil {
			answer(&rpc.Reply{Failure: failure})
		} else {
			calls, in := r.callsOf(order.Stacks)
			go func() {
				for _, hanging := range calls {
					r.leaveInputs(hanging, in)
				}
				answer(&rpc.Reply{Answer: &rpc.Reply_Stacks{Stacks: p.stacks()}})
			}()
		}
	case *rpc.Request_Ping:
		go func() { answer(&rpc.Reply{Failure: r.life.ping(r.id, order.Ping)}) }()
	case *rpc.Request_Retire:
		if p, failure := r.process(order.Retire.Actor); failure != nil {
			answer(&rpc.Reply{Failure: failure})
		} else {
			go func() { answer(p.retire(order.Retire.Drained)) }()
		}
	case *rpc.Request_Checksum:
		go func() {
			sums, err := checksum(r.life.ctx, order.Checksum)
			answer(&rpc.Reply{Failure: diskFailure(err), Answer: &rpc.Reply_Sums{Sums: sums}})
		}()
	case *rpc.Request_EndRun:
		r.wrapUp(func() { answer(&rpc.Reply{}) })
	default:
		answer(&rpc.Reply{Failure: wire.Failf(wire.Invalid, "the worker at %s does not know this request; upgrade it", r.life.address)})
	}
}

func (r *run) leasePort(name string) *rpc.Reply {
	if r.ports[name].Port == 0 {
		lease, err := ports.New()
		if err != nil {
			return &rpc.Reply{Failure: wire.AsFailure(err, wire.Exhausted)}
		}
		r.ports[name] = lease
	}
	return &rpc.Reply{Answer: &rpc.Reply_Port{Port: uint32(r.ports[name].Port)}}
}

// wrapUp frees what the ledger does not know of, and calls done once the run's processes are gone.
func (r *run) wrapUp(done func()) {
	r.life.noteEnded(r.id)
	r.endPrefetches(math.MaxInt64)
	leases := r.ports
	r.ports = nil
	go func() {
		r.life.awaitInstances(func(in *instance) bool { return in.run == r.id })
		for _, lease := range leases {
			_ = lease.Close()
		}
		r.life.copies.expire(r.id, math.MaxInt64)
		r.life.store.Trim()
		done()
	}()
}
