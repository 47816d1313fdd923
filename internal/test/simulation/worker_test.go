package simulation

import (
	"slices"
	"time"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/worker/ledger"
)

type worker struct {
	*world
	address string
	// life is nil while the worker is dead.
	life        *life
	partitioned bool
}

// life is all that a worker holds until it dies or is written off.
type life struct {
	*worker
	incarnation uint64
	runs        []*hostedRun
	processes   []*process
	store       map[uint64]*frame
	sessions    []*link
}

// frame is a stored column, or a version of some weights.
type frame struct {
	values  []uint64
	weights *update
}

func (n *worker) reachable() bool { return n.life != nil && !n.partitioned }

func (n *worker) boot() {
	n.life = &life{worker: n, incarnation: n.nextSerial(), store: map[uint64]*frame{}}
}

func (n *worker) die() {
	for _, p := range n.life.processes {
		p.vanish()
	}
	n.breakSessions()
	n.life = nil
	n.retryStalled()
}

func (n *worker) breakSessions() {
	for _, session := range n.life.sessions {
		session.reconnect()
	}
}

func (n *worker) describe() *state.Node {
	node := &state.Node{Address: n.address, Incarnation: n.life.incarnation, CPUs: 8, Memory: 1 << 30}
	for range n.gpus {
		node.GPUs = append(node.GPUs, state.GPU{Model: "simulated", Memory: 1 << 30, Simulated: true})
	}
	return node
}

// later does something unless this life is over by then.
func (l *life) later(delay time.Duration, do func()) {
	l.after(delay, func() {
		if l.life == l {
			do()
		}
	})
}

func (l *life) handle(request *rpc.Request, answer ledger.Answer) {
	if request.Incarnation != l.incarnation {
		answer(&rpc.Reply{Failure: wire.Failf(wire.Stale, "the worker has restarted")})
		return
	}
	if l.tamper != nil {
		request = l.tamper(l, request)
	}
	at := slices.IndexFunc(l.runs, func(r *hostedRun) bool { return r.id == request.Run })
	if at < 0 {
		r := &hostedRun{life: l, id: request.Run, executions: map[*ledger.Call]*execution{}, ports: map[string]uint32{}}
		r.ledger = ledger.New(r)
		at, l.runs = len(l.runs), append(l.runs, r)
	}
	l.runs[at].ledger.Handle(request, answer)
}

// hostedRun is a ledger's machine.
type hostedRun struct {
	*life
	id     string
	ledger *ledger.Ledger
	// executions are those that the ledger has not freed.
	executions map[*ledger.Call]*execution
	ports      map[string]uint32
}

func (r *hostedRun) processOf(actor *ledger.Actor) *process {
	return r.processes[slices.IndexFunc(r.processes, func(p *process) bool { return p.actor == actor })]
}

func (r *hostedRun) Launch(actor *ledger.Actor) {
	p := &process{hostedRun: r, actor: actor, model: r.plan.Model(actor.Start.Actor.Model)}
	r.checkLaunch(p)
	r.processes = append(r.processes, p)
	p.launch()
}

func (r *hostedRun) Stop(actor *ledger.Actor) {
	p := r.processOf(actor)
	p.stopping = true
	r.later(r.upTo(10*ms), func() { p.exit(wire.Failf(wire.ActorDied, "its process was stopped")) })
}

func (r *hostedRun) Execute(call *ledger.Call) {
	e := &execution{hostedRun: r, call: call, Call: call.Request}
	r.executions[call] = e
	if call.Actor != nil {
		e.process = r.processOf(call.Actor)
	}
	e.begin()
}

func (r *hostedRun) Cancel(call *ledger.Call) {
	// An actor is free to ignore it.
	if e := r.executions[call]; e.heeds {
		r.later(r.upTo(ms), func() { e.finish(&rpc.Result{}, nil) }) // it returns early, with nothing
	} else if !e.fetched || r.oneIn(2) && (e.process == nil || !e.process.hung) {
		r.later(r.upTo(ms), func() { e.finish(nil, wire.Failf(wire.Cancelled, "it was cancelled")) })
	}
}

func (r *hostedRun) StoreSize() int64 { return r.storeSize }

func (r *hostedRun) Free(call *ledger.Call) {
	for _, id := range r.executions[call].outputs {
		delete(r.store, id)
	}
	delete(r.executions, call)
}

func (r *hostedRun) Serve(request *rpc.Request, answer ledger.Answer) {
	switch order := request.Order.(type) {
	case *rpc.Request_Fence:
		for _, e := range r.executions {
			e.givenUp = append(e.givenUp, order.Fence.LostNodes...)
		}
		r.retryStalled()
	case *rpc.Request_LeasePort:
		if r.ports[order.LeasePort] == 0 {
			r.ports[order.LeasePort] = uint32(r.nextSerial())
		}
		answer(&rpc.Reply{Answer: &rpc.Reply_Port{Port: r.ports[order.LeasePort]}})
	case *rpc.Request_Stacks:
		answer(&rpc.Reply{Answer: &rpc.Reply_Stacks{Stacks: "the stacks of " + describeActor(order.Stacks)}})
	case *rpc.Request_Ping:
		if actor, failure := r.ledger.Find(order.Ping.Actor); failure != nil || !r.processOf(actor).hung {
			answer(&rpc.Reply{Failure: failure})
		}
	case *rpc.Request_Checksum:
		r.later(r.upTo(5*ms), func() { answer(&rpc.Reply{Answer: &rpc.Reply_Sums{Sums: r.folder.checksum(order.Checksum)}}) })
	case *rpc.Request_EndRun:
		r.whenGone(func() { answer(&rpc.Reply{}) })
	default:
		answer(&rpc.Reply{})
	}
}

func (r *hostedRun) whenGone(then func()) {
	if slices.ContainsFunc(r.processes, func(p *process) bool { return p.hostedRun == r }) {
		r.later(5*ms, func() { r.whenGone(then) })
	} else {
		then()
	}
}
