package controller

import (
	"time"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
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
	// lastPrompt is the group of rows that it was last given one of.
	lastPrompt batching.GroupID
	pinging    op
	heardAt    time.Time
}

// chooseServer returns the replica for a task's episode, once that is ready. It works towards all being so.
func (c *Controller) chooseServer(t *task) *group {
	st, prompt := t.Stage, t.Rows(0).Groups[0]
	var best *group
	bestLoad, bestIsReady := 0, false
	for _, g := range c.byModel[st.Uses.Model] {
		if !g.expected() || g.pinging.running {
			continue
		}
		load := g.episodes
		if g.lastPrompt == prompt { // its cache has the prompt
			load -= st.Pass.Data.SamplesPerPrompt
		}
		if isReady := c.prepareToServe(g, t); best == nil || load < bestLoad || load == bestLoad && isReady && !bestIsReady {
			best, bestLoad, bestIsReady = g, load, isReady
		}
	}
	if bestIsReady {
		return best
	}
	for _, g := range c.byModel[st.Uses.Model] {
		g.draining = true // or a later step would have those that are ready import its weights
	}
	return nil
}

func (c *Controller) prepareToServe(g *group, t *task) bool {
	return c.hasWeights(g, t.Stage) && c.claim(&t.op, allParts, g) && g.phase == ready && g.inFlight == g.episodes && g.busyRanks == 0
}

// serve ties a job to its server.
func (j *job) serve(server *group, t *task) {
	j.server, server.turnFor, server.lastPrompt = server, nil, t.Rows(0).Groups[0]
	uses := j.orders[0].request.GetCall().Uses
	uses.Node, uses.Actor = server.slots[0].Node, server.actor(0)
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
