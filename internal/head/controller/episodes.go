package controller

import (
	"time"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

// An episode's requests go from its worker to one replica of the model that it uses, its server. The
// controller sees none of them. It counts the episode as a call in flight there, which keeps the weights in place.

// leastPingPatience lets a server finish a pass, however short the episodes' deadline is.
const leastPingPatience = 10 * time.Second

// serving is a group's part as a server.
type serving struct {
	// episodes are among its calls in flight.
	episodes int
	pinging  op
	heardAt  time.Time
}

// readyServer returns the replica for a task's episode and whether that can begin, and otherwise works towards that.
func (c *Controller) readyServer(t *task) (_ *group, isReady bool) {
	replicas := c.byModel[t.Stage.Uses.Model]
	home := t.Server(len(replicas))
	for i := range replicas {
		if g := replicas[(home+i)%len(replicas)]; g.expected() {
			return g, c.hasWeights(g, t.Stage) && c.claim(&t.op, allParts, g) && g.phase == ready && g.inFlight == g.episodes && g.busyRanks == 0
		}
	}
	return nil, false
}

// keepServer keeps later steps and rivals from taking away what an episode that has to wait has been given so far.
func keepServer(g *group, t *task, isReady bool) {
	if g == nil {
		return
	}
	if g.draining = true; isReady && g.wanted {
		g.turnFor = &t.op
	}
}

// adoptEpisode keeps the weights in place for one that an earlier leader has begun, and returns its server.
func (c *Controller) adoptEpisode(node string, held *rpc.HeldCall) *group {
	for _, g := range c.byModel[held.Server.GetModel()] {
		if g.replica == int(held.Server.Replica) && g.generation == held.Server.Generation && len(g.slots) > 0 {
			j := &job{op: &op{}, what: "waiting for an episode", kind: held.Id.Stage, server: g, deadline: c.deadlineOf(held.Id.Stage), done: func([]*rpc.Reply) {}}
			j.addFor(node, &rpc.Request{Order: &rpc.Request_AwaitCall{AwaitCall: held.Id}})
			c.issue(j)
			return g
		}
	}
	return nil
}

// countEpisode follows a job's start and end.
func (j *job) countEpisode(change int) {
	if j.server != nil {
		j.server.inFlight += change
		j.server.episodes += change
	}
}

// mayBlame reports whether a late episode's server is known not to hang, and otherwise finds out.
func (c *Controller) mayBlame(j *job) bool {
	if j.server == nil || j.server.phase == down || !j.server.heardAt.Before(j.started.Add(j.deadline)) {
		return true
	}
	c.ping(j.server, j.deadline)
	return false
}

// ping calls respond without an input. A server that gives no answer, not even a refusal, is restarted as hung.
func (c *Controller) ping(g *group, patience time.Duration) {
	if g.phase != ready || !c.due(&g.pinging) {
		return
	}
	j := &job{op: &g.pinging, what: "answering the requests of episodes", isPing: true, done: func([]*rpc.Reply) { g.heardAt, g.pinging = c.now, op{} }}
	c.addCall(j, g, keyFor(g, c.run.Step, "ping "+g.model.Name, c.unique()), func(int) *rpc.Call {
		return &rpc.Call{KeepUntil: c.run.Step + c.window() + 1, Invocation: &wire.Invocation{Method: spec.Respond}}
	})
	j.deadline = max(patience, leastPingPatience)
	c.issue(j)
}

// isAnswer reports whether a failure is what a ping is meant to get.
func (j *job) isAnswer(failure *wire.Failure) bool {
	return j.isPing && (failure.Code == wire.Invalid || failure.Code == wire.User)
}
