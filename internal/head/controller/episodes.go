package controller

import (
	"slices"
	"time"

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
	g := firstFrom(replicas, t.Server(len(replicas)), (*group).expected)
	if g == nil {
		return nil, false
	}
	return g, c.hasWeights(g, t.Stage) && c.claim(&t.op, allParts, g) && g.phase == ready && g.inFlight == g.episodes && g.busyRanks == 0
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
	c.ping(j)
	return false
}

// ping has the server of an episode restarted as hung, unless it gives some answer.
func (c *Controller) ping(episode *job) {
	g := episode.server
	if g.phase != ready || !c.due(&g.pinging) {
		return
	}
	j := &job{op: &g.pinging, what: "answering the requests of episodes", kind: "ping", groups: []*group{g}, deadline: max(episode.deadline, leastPingPatience)}
	j.done = func([]*rpc.Reply) { g.heardAt, g.pinging = c.now, op{} }
	args := episode.orders[0].request.GetCall().GetUses().GetArgs()
	j.add(g, 0, &rpc.Request{Order: &rpc.Request_Ping{Ping: &rpc.Uses{Actor: g.actor(0), Args: args}}})
	c.issue(j)
}

// repeats reports whether another episode of the job's stage and step has had its say on a topic. Hundreds would say the same.
func (c *Controller) repeats(j *job, topic string) bool {
	if j.server == nil {
		return false
	}
	said := c.warned[topic+j.what]
	c.warned[topic+j.what] = true
	return said
}

// noteLostEpisodes makes one event of all but the first that each stage has given up, which has had its own.
func (c *Controller) noteLostEpisodes(s *step) {
	for len(s.lostEpisodes) > 0 {
		st := s.lostEpisodes[0].task.Stage
		ofStage := func(l lostRows) bool { return l.task.Stage == st }
		others := slices.DeleteFunc(slices.Clone(s.lostEpisodes[1:]), func(l lostRows) bool { return !ofStage(l) })
		c.noteGivenUp(st, others, true)
		c.noteGivenUp(st, others, false)
		s.lostEpisodes = slices.DeleteFunc(s.lostEpisodes, ofStage)
	}
}
