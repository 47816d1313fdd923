package simulation

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

// link does what link.Reliable does, over a network that also repeats and reorders.
type link struct {
	*runner
	to           *worker
	pending      []*rpc.Request
	closed       bool
	reconnecting bool
}

func (l *link) open() bool { return !l.closed && !l.gone }

func (l *link) send(request *rpc.Request) {
	l.pending = append(l.pending, request)
	l.transmit(request)
}

func (l *link) transmit(request *rpc.Request) {
	l.carry(func() {
		if !l.open() && l.oneIn(2) {
			return // it had not left yet
		}
		life := l.to.life
		if !slices.Contains(life.sessions, l) {
			life.sessions = append(life.sessions, l)
		}
		if l.tracing {
			l.tracef("%s <- %d.%d %s", l.to.address, request.Term, request.Id, describeRequest(request))
		}
		life.handle(request, func(reply *rpc.Reply) {
			reply.Id = request.Id
			l.carry(func() { l.receive(reply) })
		})
	})
}

// carry takes one message across, in either direction.
func (l *link) carry(arrive func()) {
	copies := 1
	switch {
	case l.roughOneIn(60):
		l.count("a lost message")
		l.reconnect()
		return
	case l.roughOneIn(30):
		l.count("a repeated message")
		copies = 2
	}
	for i := range copies {
		delay := l.upTo(ms)
		if i > 0 || l.roughOneIn(20) {
			l.count("a delayed message")
			delay = l.upTo(200 * ms)
		}
		l.after(delay, func() {
			if l.to.reachable() {
				arrive()
			} else {
				l.reconnect()
			}
		})
	}
}

// reconnect sends again all that is unanswered.
func (l *link) reconnect() {
	if l.reconnecting || !l.open() {
		return
	}
	l.reconnecting = true
	l.after(10*ms+l.upTo(250*time.Millisecond), func() {
		if l.reconnecting = false; !l.to.reachable() || l.frozen {
			l.reconnect()
		} else if l.open() {
			for _, request := range l.pending {
				l.transmit(request)
			}
		}
	})
}

func (l *link) receive(reply *rpc.Reply) {
	at := slices.IndexFunc(l.pending, func(request *rpc.Request) bool { return request.Id == reply.Id })
	if at < 0 || !l.open() {
		return
	}
	if l.tracing && reply.Failure != nil {
		l.tracef("%s -> %d.%d %s: %s", l.to.address, l.term, reply.Id, reply.Failure.Code, reply.Failure.Message)
	} else if l.tracing {
		l.tracef("%s -> %d.%d ok", l.to.address, l.term, reply.Id)
	}
	l.pending = slices.Delete(l.pending, at, at+1)
	l.replies = append(l.replies, reply)
	l.poke()
}

func describeRequest(request *rpc.Request) string {
	switch order := request.Order.(type) {
	case *rpc.Request_Fence:
		return fmt.Sprintf("fence at attempt %d", request.Attempt)
	case *rpc.Request_Start:
		return fmt.Sprintf("start %s from step %d", describeActor(order.Start.Actor), order.Start.Load.GetStep())
	case *rpc.Request_Call:
		return describeCall(order.Call)
	case *rpc.Request_Committed:
		return fmt.Sprint("committed ", order.Committed)
	case *rpc.Request_AwaitExit:
		return "await the exit of " + describeActor(order.AwaitExit)
	case *rpc.Request_AwaitIdle:
		return "await the last call of " + describeActor(order.AwaitIdle)
	}
	return strings.TrimPrefix(fmt.Sprintf("%T", request.Order), "*rpc.Request_")
}

func describeCall(call *rpc.Call) string {
	text := fmt.Sprintf("%q of step %d (%04x)", call.Id.Stage, call.Id.Step, uint16(call.Id.Rows))
	if call.Actor != nil {
		text += " on " + describeActor(call.Actor)
	}
	if operation := call.Invocation.GetOperation(); operation == wire.Operation_OPERATION_ONLOAD || operation == wire.Operation_OPERATION_OFFLOAD {
		text += fmt.Sprint(" ", call.Invocation.Parts)
	}
	return text
}

func describeActor(id *rpc.ActorID) string {
	return fmt.Sprintf("%s/%d/%d#%d", id.Model, id.Replica, id.Rank, id.Generation)
}
