package faults_test

import (
	"context"
	"slices"
	"sync"
	"testing"

	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/callboard/callboard/internal/base/transport"
	"github.com/callboard/callboard/internal/base/transport/link"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head"
	. "github.com/callboard/callboard/internal/test/harness"
)

// tapped is a head in the test's own process, whose requests the test sees, with a worker outside it.
type tapped struct {
	*Env
	config head.Config
	head   *head.Head
	worker string

	mu       sync.Mutex
	requests []*rpc.Request
}

func tap(t *testing.T, deliver func(*rpc.Request, func(*rpc.Request))) *tapped {
	tp := &tapped{Env: NewFast(t)}
	credentials, err := transport.FromToken(tp.Token)
	Must(t, err)
	tp.config = head.Config{
		Listen: "127.0.0.1:0", DataDir: tp.Path("head"), Credentials: credentials, Logger: zap.NewNop(),
		Intercept: func(request *rpc.Request, send func(*rpc.Request)) {
			tp.mu.Lock()
			tp.requests = append(tp.requests, request)
			tp.mu.Unlock()
			deliver(request, send)
		},
	}
	tp.startHead()
	t.Cleanup(func() { tp.head.Close() })
	tp.Vars = append(tp.Vars, "CALLBOARD_HEAD="+tp.head.Address())
	worker := tp.Start(tp.Binary("./cmd/worker"), "--listen", "127.0.0.1:0", "--data-dir", "worker")
	tp.worker = worker.AwaitAddress()
	worker.AwaitLog("joined")
	return tp
}

func (tp *tapped) startHead() {
	var err error
	tp.head, err = head.Start(tp.T.Context(), tp.config)
	Must(tp.T, err)
	tp.config.Listen = tp.head.Address()
}

func (tp *tapped) submit(flags ...string) *Process {
	return tp.StartHead(slices.Concat([]string{"submit", quickstart.file, "--out", "run"}, quickstart.flags, flags)...)
}

const heldStep = 6

// awaitCall returns a copy of the first request for a stage of heldStep.
func (tp *tapped) awaitCall(stage string) (found *rpc.Request) {
	Await(tp.T, "a call of "+stage, func() bool {
		tp.mu.Lock()
		defer tp.mu.Unlock()
		at := slices.IndexFunc(tp.requests, func(r *rpc.Request) bool {
			return r.GetCall().GetId().GetStage() == stage && r.GetCall().Id.Step == heldStep
		})
		if at >= 0 {
			found = proto.CloneOf(tp.requests[at])
		}
		return at >= 0
	})
	return found
}

// send delivers a request to the worker on a session of its own.
func (tp *tapped) send(request *rpc.Request) (reply *rpc.Reply) {
	ctx, cancel := context.WithCancel(tp.T.Context())
	defer cancel()
	conn, err := tp.config.Credentials.DialSession(ctx, tp.worker)
	Must(tp.T, err)
	outbox := link.NewQueue[*rpc.Request]()
	outbox.Add(request)
	err = link.Run(ctx, conn, outbox, func(replies []*rpc.Reply) {
		reply = replies[0]
		cancel()
	})
	if reply == nil {
		tp.T.Fatal(err)
	}
	return reply
}

func TestDeliveringEveryCallAgainChangesNothing(t *testing.T) {
	var earlier []*rpc.Request
	tp := tap(t, func(request *rpc.Request, send func(*rpc.Request)) {
		// Once while it runs, and once more when it has long been answered.
		send(request)
		send(request)
		if earlier = append(earlier, request); len(earlier) > 10 {
			send(earlier[len(earlier)-10])
		}
	})
	tp.submit().Expect(0)
	quickstart.requireUndisturbedResult(tp.Env, tp.Folder("run"))
	if costs := tp.Folder("run").Events("failure", "rollback"); len(costs) > 0 {
		t.Errorf("the repeats led to %+v", costs)
	}
}

func TestANewControllerBetweenAnUpdateAndItsCommit(t *testing.T) {
	tp := tap(t, func(request *rpc.Request, send func(*rpc.Request)) { send(request) })
	gate := tp.Gate("held", quickstart.stages, heldStep)
	client, run := tp.submit(gate.Flags...), tp.Folder("run")
	tp.awaitCall("export trainer") // which follows that step's update
	train, generate := tp.awaitCall("trainer.train"), tp.awaitCall("policy.generate")
	if run.AwaitStep(heldStep - 1); run.Step() != heldStep-1 {
		t.Fatalf("%d steps are committed", run.Step())
	}
	if reply := tp.send(train); reply.Failure != nil {
		t.Errorf("a repeated call was not answered with its result: %v", reply.Failure)
	}
	generate.GetCall().Weights.Step = 3
	for _, request := range []*rpc.Request{train, generate} {
		// Now it is a new call, for a version that the actor does not have.
		request.Id += 1_000_000
		request.GetCall().Id.Rows++
		if failure := tp.send(request).Failure; failure.GetCode() != wire.WrongVersion {
			t.Errorf("%s on a wrong version gave %v", request.GetCall().Id.Stage, failure)
		}
	}

	tp.head.Close()
	tp.mu.Lock()
	tp.requests = nil
	tp.mu.Unlock()
	tp.startHead()
	if again := tp.awaitCall("trainer.train"); again.Term <= train.Term {
		t.Errorf("the term went from %d to %d", train.Term, again.Term)
	}
	if failure := tp.send(generate).Failure; failure.GetCode() != wire.Stale {
		t.Errorf("a call from the old term gave %v", failure)
	}
	gate.Open()
	client.Expect(0)
	if quickstart.requireUndisturbedResult(tp.Env, run); run.Summary().Attempt != 0 {
		t.Errorf("the run went back to a checkpoint: %+v", run.Events())
	}
}
