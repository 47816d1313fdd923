package ledger

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

// Call is a call that was accepted.
type Call struct {
	Request *rpc.Call
	// Actor is nil for a call that the worker carries out itself.
	Actor *Actor

	serial              uint64
	finished, cancelled bool
	result              *rpc.Result
	waiters             []Answer
}

func resultReply(result *rpc.Result, failure *wire.Failure) *rpc.Reply {
	if failure != nil {
		return &rpc.Reply{Failure: failure}
	}
	return &rpc.Reply{Answer: &rpc.Reply_Result{Result: cmp.Or(result, &rpc.Result{})}}
}

func (l *Ledger) call(delivery *rpc.Request, answer Answer) {
	request := delivery.GetCall()
	known := l.calls[request.Id.Key()]
	if known == nil && delivery.Id < l.givenUp[request.Id.Key()] {
		answer(resultReply(nil, errCancelled()))
		return
	}
	if known != nil {
		known.join(func(reply *rpc.Reply) {
			// Another actor's result will do, but its failure says nothing of this one.
			if reply.Failure != nil && !proto.Equal(known.Request.Actor, request.Actor) {
				l.Handle(delivery, answer)
			} else {
				answer(reply)
			}
		})
		return
	}
	call := &Call{Request: request, serial: l.nextSerial()}
	failure := l.admit(delivery.Id, call)
	switch {
	case failure != nil:
		answer(resultReply(nil, failure))
	case request.Invocation.GetOperation() == wire.Operation_OPERATION_IMPORT_WEIGHTS:
		l.importWeights(call, answer)
	default:
		l.calls[request.Id.Key()] = call
		l.execute(call, answer)
	}
}

func (l *Ledger) awaitCall(key rpc.CallKey, answer Answer) {
	if call := l.calls[key]; call != nil {
		call.join(func(*rpc.Reply) { answer(&rpc.Reply{}) })
	} else {
		answer(&rpc.Reply{})
	}
}

func errCancelled() *wire.Failure { return wire.Failf(wire.Cancelled, "it was cancelled") }

// giveUp cancels a call, which is answered once its actor has let go of it. A repeat of the request leaves a later try alone.
func (l *Ledger) giveUp(request uint64, key rpc.CallKey) {
	if request <= l.givenUp[key] {
		return
	}
	l.givenUp[key] = request
	if call := l.calls[key]; call != nil && !call.finished && !call.spoilsOnFailure() {
		call.cancelled = true
		l.machine.Cancel(call)
	}
}

func (c *Call) join(answer Answer) {
	if c.finished {
		answer(resultReply(c.result, nil))
	} else {
		c.waiters = append(c.waiters, answer)
	}
}

// admit finds the call's actor, and makes sure that it is at the versions that the call names.
func (l *Ledger) admit(id uint64, call *Call) (failure *wire.Failure) {
	request := call.Request
	if request.KeepUntil <= l.committed {
		return wire.Failf(wire.Stale, "step %d is committed already", request.KeepUntil)
	}
	if request.Archive != "" {
		return nil
	}
	if call.Actor, failure = l.Find(request.Actor); failure != nil {
		return failure
	}
	if id < call.Actor.lastSetting {
		return wire.Failf(wire.Stale, "a later import, sync or move has overtaken this call")
	}
	if failure = call.Actor.unfitFor(request); failure == nil && (moves(request) || setsWeights(request)) {
		call.Actor.lastSetting = id
	}
	return failure
}

// Serves reports why an actor cannot answer a request of an episode now, if it cannot. Such a request is not remembered.
func (l *Ledger) Serves(request *rpc.Call) *wire.Failure {
	actor, failure := l.Find(request.Actor)
	if failure != nil {
		return failure
	}
	return actor.unfitFor(request)
}

func moves(request *rpc.Call) bool { return len(request.Invocation.GetParts()) > 0 }

func (a *Actor) unfitFor(request *rpc.Call) *wire.Failure {
	switch {
	case a.spoiled != nil:
		return a.spoiled
	case !moves(request) && a.lacksPartsFor(request):
		return wire.Failf(wire.WrongVersion, "%s has offloaded its %s", request.Actor.Slot(), strings.Join(a.offloaded, " and "))
	case request.StateVersion != nil && a.applying:
		return wire.Failf(wire.WrongVersion, "%s is already being updated from step %d", request.Actor.Slot(), a.stateVersion)
	case request.StateVersion != nil && *request.StateVersion != a.stateVersion:
		return wire.Failf(wire.WrongVersion, "%s has its state of step %d, not of step %d", request.Actor.Slot(), a.stateVersion, *request.StateVersion)
	case request.Weights != nil && !setsWeights(request) && !request.Weights.Equal(a.weights):
		return wire.Failf(wire.WrongVersion, "%s holds %s, not %s", request.Actor.Slot(), a.weights.Describe(), request.Weights.Describe())
	}
	return nil
}

func (a *Actor) lacksPartsFor(request *rpc.Call) bool {
	if operation := request.Invocation.GetOperation(); operation == wire.Operation_OPERATION_METHOD || operation == wire.Operation_OPERATION_SAVE {
		return len(a.offloaded) > 0
	}
	return slices.Contains(a.offloaded, wire.WeightsPart)
}

func setsWeights(request *rpc.Call) bool {
	operation := request.Invocation.GetOperation()
	return operation == wire.Operation_OPERATION_IMPORT_WEIGHTS || operation == wire.Operation_OPERATION_RECEIVE_WEIGHTS
}

// importWeights goes by what the actor holds, not by earlier results: a replay
// may need a version again that a later one has replaced.
func (l *Ledger) importWeights(call *Call, answer Answer) {
	actor := call.Actor
	switch {
	case call.Request.Weights.Equal(actor.weights):
		answer(resultReply(nil, nil))
	case actor.importing != nil && call.Request.Weights.Equal(actor.importing.Request.Weights):
		actor.importing.join(answer)
	default:
		l.execute(call, answer)
	}
}

func (l *Ledger) execute(call *Call, answer Answer) {
	call.join(answer)
	if actor := call.Actor; actor != nil {
		actor.accept(call)
	}
	l.machine.Execute(call)
}

func (a *Actor) accept(call *Call) {
	a.accepted, a.last = a.accepted+1, call
	a.applying = a.applying || call.Request.Mutates
	parts := call.Request.Invocation.GetParts()
	others := slices.DeleteFunc(slices.Clone(a.offloaded), func(part string) bool { return slices.Contains(parts, part) })
	switch call.Request.Invocation.GetOperation() {
	case wire.Operation_OPERATION_IMPORT_WEIGHTS, wire.Operation_OPERATION_RECEIVE_WEIGHTS:
		a.weights, a.importing = nil, call
	case wire.Operation_OPERATION_ONLOAD:
		a.offloaded = others
	case wire.Operation_OPERATION_OFFLOAD:
		a.offloaded = slices.Concat(others, parts)
		if slices.Contains(parts, wire.WeightsPart) { // the actor is free to discard them
			a.weights, a.importing = nil, nil
		}
	}
}

// Finished notes a call's outcome. A failure is never kept as a result.
func (l *Ledger) Finished(call *Call, result *rpc.Result, failure *wire.Failure) {
	if call.cancelled && failure.GetCode() != wire.ActorDied { // an actor may return early, with what it has
		result, failure = nil, errCancelled()
	}
	call.finished, call.result = true, result
	if call.Actor != nil {
		call.Actor.settle(call, failure)
	}
	key := call.Request.Id.Key()
	if l.calls[key] == call && failure != nil {
		delete(l.calls, key)
	}
	answerAll(&call.waiters, func() *rpc.Reply { return resultReply(result, failure) })
	if l.calls[key] != call {
		l.machine.Free(call)
	}
}

// spoilsOnFailure reports whether a failure leaves the actor's state unknown, or its group out of step.
func (c *Call) spoilsOnFailure() bool {
	return c.Request.Mutates || c.Request.GroupTag != 0 || moves(c.Request) || c.Request.Invocation.GetChannel() != nil
}

func (a *Actor) settle(call *Call, failure *wire.Failure) {
	if failure != nil && call.spoilsOnFailure() {
		a.spoiled = cmp.Or(a.spoiled, spoiledBy(failure))
	}
	if call.Request.Mutates {
		a.applying = false
		if failure == nil {
			a.stateVersion++
		}
	}
	if a.importing == call {
		a.importing = nil
		if failure == nil {
			a.weights = call.Request.Weights
		}
	}
}

// spoiledBy returns the refusal for later calls. A passing cause must not make the damage look passing too.
func spoiledBy(failure *wire.Failure) *wire.Failure {
	if slices.Contains([]wire.Failure_Code{wire.User, wire.Invalid, wire.Exhausted}, failure.Code) {
		return failure
	}
	return wire.Failf(wire.WrongVersion, "an earlier call left its state unknown: %s", failure.Message)
}

// drop forgets calls. One that still runs is freed when it finishes.
func (l *Ledger) drop(unwanted func(*Call) bool) {
	for _, call := range l.sortedCalls() {
		if !unwanted(call) {
			continue
		}
		delete(l.calls, call.Request.Id.Key())
		if call.finished {
			l.machine.Free(call)
		} else if !call.spoilsOnFailure() {
			l.machine.Cancel(call)
		}
	}
}
