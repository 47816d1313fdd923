package ledger

import (
	"testing"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

// bench is a ledger with two ready actors, its machine, and the head that has fenced it.
type bench struct {
	*testing.T
	*Ledger
	term, lastID uint64
	attempt      int64

	launched, stopped []*Actor
	executed, freed   []*Call
}

var first, second = &rpc.ActorID{Model: "m"}, &rpc.ActorID{Model: "m", Replica: 1}

func (b *bench) Launch(actor *Actor)                 { b.launched = append(b.launched, actor) }
func (b *bench) Stop(actor *Actor)                   { b.stopped = append(b.stopped, actor) }
func (b *bench) Execute(call *Call)                  { b.executed = append(b.executed, call) }
func (b *bench) Cancel(*Call)                        {}
func (b *bench) StoreSize() int64                    { return 0 }
func (b *bench) Free(call *Call)                     { b.freed = append(b.freed, call) }
func (b *bench) Serve(_ *rpc.Request, answer Answer) { answer(&rpc.Reply{}) }

func newBench(t *testing.T) *bench {
	b := &bench{T: t, term: 2, attempt: 1}
	b.Ledger = New(b)
	b.send(b.fencing())
	for i, id := range []*rpc.ActorID{first, second} {
		b.send(b.number(&rpc.Request{Order: &rpc.Request_Start{Start: &rpc.Start{Actor: id, Identity: &wire.Identity{Gpus: []int32{0}}}}}))
		b.Ready(b.launched[i], 100)
	}
	return b
}

func (b *bench) number(request *rpc.Request) *rpc.Request {
	b.lastID++
	request.Id, request.Term, request.Attempt = b.lastID, b.term, b.attempt
	return request
}

func (b *bench) fencing(keep ...*rpc.ActorID) *rpc.Request {
	return b.number(&rpc.Request{Order: &rpc.Request_Fence{Fence: &rpc.Fence{Keep: keep}}})
}

// calling numbers a call, which is for the first actor and step 1 unless it says otherwise.
func (b *bench) calling(stage string, call *rpc.Call) *rpc.Request {
	if call.Id, call.KeepUntil = (&rpc.CallID{Step: 1, Stage: stage}), 1; call.Actor == nil {
		call.Actor = first
	}
	return b.number(&rpc.Request{Order: &rpc.Request_Call{Call: call}})
}

func (b *bench) update(stage string, from int64) *rpc.Request {
	return b.calling(stage, &rpc.Call{Mutates: true, StateVersion: &from})
}

func (b *bench) importing(step int64) *rpc.Request {
	return b.calling("import", &rpc.Call{Weights: version(step), Invocation: &wire.Invocation{Operation: wire.Operation_OPERATION_IMPORT_WEIGHTS}})
}

func version(step int64) *rpc.WeightVersion { return &rpc.WeightVersion{Model: "t", Step: step} }

// pending holds the reply to one delivery, once there is one.
type pending struct{ *rpc.Reply }

func (b *bench) send(request *rpc.Request) *pending {
	p := &pending{}
	b.Handle(request, func(reply *rpc.Reply) { p.Reply = reply })
	return p
}

func (b *bench) finishLast(value string, failure *wire.Failure) {
	b.Finished(b.executed[len(b.executed)-1], &rpc.Result{Value: []byte(value)}, failure)
}

func (b *bench) wantExecuted(n int) {
	b.Helper()
	if len(b.executed) != n {
		b.Fatalf("%d calls were executed, want %d", len(b.executed), n)
	}
}

func (b *bench) wantRefused(request *rpc.Request, code wire.Failure_Code) {
	b.Helper()
	before := len(b.executed)
	if reply := b.send(request); reply.GetFailure() == nil || reply.Failure.Code != code {
		b.Fatalf("got %v, want a refusal with %s", reply.Reply, code)
	}
	b.wantExecuted(before)
}

func (b *bench) wantValue(want string, replies ...*pending) {
	b.Helper()
	for _, reply := range replies {
		if string(reply.GetResult().GetValue()) != want {
			b.Fatalf("got %v, want %q", reply.Reply, want)
		}
	}
}

func TestAFenceShutsOutAllThatCameBefore(t *testing.T) {
	for name, advance := range map[string]func(*bench){
		"a later term":    func(b *bench) { b.term, b.lastID = b.term+1, 0 },
		"a later attempt": func(b *bench) { b.attempt, b.lastID = b.attempt+1, 1 },
		"a recovery":      func(*bench) {},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			call, fence := b.calling("s", &rpc.Call{}), b.fencing()
			advance(b)
			b.send(b.fencing(first, second))
			b.wantRefused(call, wire.Stale)
			if b.wantRefused(fence, wire.Stale); len(b.stopped) > 0 {
				t.Error("a stale fence has stopped actors")
			}
			b.send(b.calling("s", &rpc.Call{}))
			b.wantExecuted(1)
		})
	}
}

func TestALeaderMustFenceBeforeItCalls(t *testing.T) {
	b := newBench(t)
	b.term++
	b.wantRefused(b.calling("s", &rpc.Call{}), wire.Stale)
}

func TestAFenceIsAnsweredOnceTheGPUsAreFree(t *testing.T) {
	b := newBench(t)
	reply := b.send(b.fencing(first))
	if len(b.stopped) != 1 || reply.Reply != nil {
		t.Fatalf("%d actors were stopped, and the reply is %v", len(b.stopped), reply.Reply)
	}
	if b.Exited(b.stopped[0], wire.Failf(wire.ActorDied, "stopped")); len(reply.GetHoldings().GetActors()) != 1 {
		t.Errorf("got %v, want the actor that was kept", reply.Reply)
	}
}

func TestAnUpdateIsAppliedAtMostOnce(t *testing.T) {
	b := newBench(t)
	original, repeat := b.send(b.update("train", 0)), b.send(b.update("train", 0))
	b.wantRefused(b.update("under another id", 0), wire.WrongVersion)
	b.finishLast("done", nil)
	b.term++
	b.send(b.fencing(first, second))
	b.wantValue("done", original, repeat, b.send(b.update("train", 0)))
	b.wantRefused(b.update("under another id", 0), wire.WrongVersion)
	b.wantRefused(b.update("too early", 2), wire.WrongVersion)

	if b.send(b.number(&rpc.Request{Order: &rpc.Request_Committed{Committed: 1}})); len(b.freed) != 1 {
		t.Errorf("the commit has freed %d results, want 1", len(b.freed))
	}
	b.wantRefused(b.update("train", 0), wire.Stale)
	b.wantExecuted(1)
}

func TestAFailedUpdateIsNotTriedAgain(t *testing.T) {
	b := newBench(t)
	b.send(b.update("train", 0))
	b.finishLast("", wire.Failf(wire.PeerLost, "a peer is gone"))
	b.wantRefused(b.update("train", 0), wire.WrongVersion)
	b.wantRefused(b.number(&rpc.Request{Order: &rpc.Request_AwaitIdle{AwaitIdle: first}}), wire.WrongVersion)
}

func TestAFailureIsNotKeptAsAResult(t *testing.T) {
	b := newBench(t)
	b.send(b.calling("s", &rpc.Call{}))
	b.finishLast("", wire.Failf(wire.InputLost, "an input is gone"))
	again := b.send(b.calling("s", &rpc.Call{}))
	b.finishLast("done", nil)
	b.wantValue("done", again)
}

func TestACallDoesNotShareTheFateOfAnotherActor(t *testing.T) {
	b := newBench(t)
	b.send(b.calling("s", &rpc.Call{}))
	elsewhere := b.send(b.calling("s", &rpc.Call{Actor: second}))
	b.finishLast("", wire.Failf(wire.ActorDied, "it hung and was stopped"))
	b.wantExecuted(2)
	b.finishLast("done", nil)
	b.wantValue("done", elsewhere)
}

func TestACallRunsOnlyOnTheWeightsThatItNames(t *testing.T) {
	b := newBench(t)
	sample := func(step int64) *rpc.Request { return b.calling("sample", &rpc.Call{Weights: version(step)}) }
	b.wantRefused(sample(0), wire.WrongVersion)
	old := b.importing(3)
	b.send(old)
	b.finishLast("", nil)
	b.send(b.importing(4))
	b.wantRefused(sample(3), wire.WrongVersion)
	b.wantRefused(sample(4), wire.WrongVersion)
	b.finishLast("", nil)
	b.wantRefused(old, wire.Stale)
	b.wantRefused(sample(3), wire.WrongVersion)
	b.send(b.importing(4))
	b.send(sample(4))
	b.wantExecuted(3)
}

func TestAnOffloadedActorIsNotCalled(t *testing.T) {
	b := newBench(t)
	old := b.importing(3)
	b.send(old)
	b.finishLast("", nil)
	b.send(b.calling("offload", &rpc.Call{Invocation: &wire.Invocation{Operation: wire.Operation_OPERATION_OFFLOAD, Parts: []string{wire.WeightsPart}}}))
	b.finishLast("", nil)
	b.wantRefused(old, wire.Stale)
	b.wantRefused(b.importing(3), wire.WrongVersion)
	b.wantRefused(b.calling("s", &rpc.Call{}), wire.WrongVersion)
}

func TestWhatACancelledCallReturnsIsNoResult(t *testing.T) {
	b := newBench(t)
	late := b.calling("score", &rpc.Call{})
	reply := b.send(late)
	giveUp := b.number(&rpc.Request{Order: &rpc.Request_GiveUp{GiveUp: late.GetCall().Id}})
	if b.send(giveUp); reply.Reply != nil {
		t.Fatalf("got %v before the actor had let go", reply.Reply)
	}
	if b.finishLast("half of the rows", nil); reply.GetFailure().GetCode() != wire.Cancelled {
		t.Fatalf("got %v, want a cancellation", reply.Reply)
	}
	b.wantRefused(late, wire.Cancelled)

	again := b.send(b.calling("score", &rpc.Call{}))
	b.send(giveUp)
	b.finishLast("all rows", nil)
	b.wantValue("all rows", again)
}
