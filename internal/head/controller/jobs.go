package controller

import (
	"slices"
	"time"

	"github.com/callboard/callboard/internal/base/seed"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/state"
)

// hookDeadline bounds a hook, or work that a worker does itself.
const hookDeadline = time.Hour

// op is a piece of work across the jobs that try to do it.
type op struct {
	running, finished bool
	// abandoned means that it has failed for good, in a run that is ending.
	abandoned    bool
	notBefore    time.Time
	failures     state.Failures
	disturbances int
	cancelled    bool
}

// due reports whether a job for the work should be issued now.
func (c *Controller) due(o *op) bool {
	return !o.running && !o.finished && !o.abandoned && c.reached(o.notBefore)
}

// job is one try at an op: requests that succeed or fail together.
type job struct {
	op *op
	// what completes "while ...". Kind groups jobs that take similarly long.
	what, kind string
	// rows names the rows that a rank was given.
	rows   func(rank int) string
	groups []*group
	orders []order
	// server answers the requests of the episode that it runs.
	server *group
	// spoils means that after a failure the groups must restart.
	spoils bool
	// aside means that no step waits for it.
	aside    bool
	deadline time.Duration
	done     func([]*rpc.Reply)
	// blameRows may take over the blame for an error, or for a process that died or hung in this job.
	blameRows func(*wire.Failure) (handled bool)

	started time.Time
	// overlaps is its group's count before it.
	overlaps int
	replies  []*rpc.Reply
	waiting  int
	over     bool
	// failure is the most telling one so far, from the order culprit. It is acted on at actAt.
	failure *wire.Failure
	culprit int
	actAt   time.Time
	warned  bool
	// cancelling means that it has missed its deadline, and its actor was asked to let go of it.
	cancelling bool
}

// order is one request of a job. Its group is nil if no actor is involved.
type order struct {
	node    string
	request *rpc.Request
	group   *group
	rank    int
}

func (j *job) add(g *group, rank int, request *rpc.Request) {
	j.orders = append(j.orders, order{node: g.slots[rank].Node, request: request, group: g, rank: rank})
}

func (j *job) addFor(node string, request *rpc.Request) {
	j.orders = append(j.orders, order{node: node, request: request})
}

// keyFor returns the id of a call to a group, less the rank.
func keyFor(g *group, step int64, stage string, digest uint64) rpc.CallKey {
	return g.own(rpc.CallKey{Step: step, Stage: stage, Rows: digest})
}

// own ties a key to a group of several ranks. Those of one generation take part together, so another cannot use their results.
func (g *group) own(key rpc.CallKey) rpc.CallKey {
	if len(g.slots) > 1 {
		key.Rows = seed.Mix(key.Rows, uint64(g.replica), uint64(g.generation))
	}
	return key
}

func callID(key rpc.CallKey, rank int) *rpc.CallID {
	return &rpc.CallID{Step: key.Step, Stage: key.Stage, Iteration: key.Iteration, Rows: key.Rows, Rank: int32(rank)}
}

// addCall adds one call for each of the group's ranks, as build makes them.
func (c *Controller) addCall(j *job, g *group, key rpc.CallKey, build func(rank int) *rpc.Call) {
	j.groups = append(j.groups, g)
	j.kind, j.deadline = key.Stage, c.deadlineOf(key.Stage)
	if key == g.lastHeld {
		g.broken = false
	}
	for rank := range g.slots {
		call := build(rank)
		g.alone = call.Invocation.Operation != wire.Operation_OPERATION_METHOD
		call.Id, call.Actor, call.Invocation.TotalSteps = callID(key, rank), g.actor(rank), c.plan.Steps
		if call.Invocation.Seed == 0 {
			call.Invocation.Seed = seed.ForCall(c.plan.Seed, key.Step, key.Stage, key.Iteration)
		}
		if len(g.slots) > 1 {
			call.GroupTag = seed.Mix(key.Rows, uint64(c.run.Attempt), uint64(key.Step), seed.Text(key.Stage), uint64(g.index)) | 1
		}
		j.spoils = j.spoils || call.Mutates || call.GroupTag != 0
		j.add(g, rank, &rpc.Request{Order: &rpc.Request_Call{Call: call}})
	}
}

func (c *Controller) deadlineOf(stage string) time.Duration {
	for planned := range c.plan.AllStages() {
		if planned.Name == stage {
			return planned.Deadline
		}
	}
	return hookDeadline
}

// hasRoom keeps a group from getting more than it serves at once, so that a deadline measures work and not queueing.
func (g *group) hasRoom() bool {
	limit := 1
	if len(g.slots) == 1 && !g.alone {
		limit = max(g.model.Actor.Concurrency, 1)
	}
	return g.phase == ready && g.inFlight < limit
}

// accepts reports whether the group can be sent this call now.
func (c *Controller) accepts(g *group, key rpc.CallKey) bool {
	return g.hasRoom() && (g.busyRanks == 0 && !g.broken || c.inHand(g, key))
}

// prepare reports whether the group can be sent this call now, and otherwise works towards having these parts on its GPUs.
func (c *Controller) prepare(g *group, key rpc.CallKey, work *op, parts []string) bool {
	if !c.inHand(g, key) && !c.claim(work, parts, g) {
		return false
	}
	return c.accepts(g, key)
}

// inHand reports whether some of the group's ranks have this call already, so that it needs no preparation.
func (c *Controller) inHand(g *group, key rpc.CallKey) bool {
	return (g.broken || g.busyRanks > 0) && key == g.lastHeld || c.holds(g, key)
}

func (c *Controller) issue(j *job) {
	j.op.running, j.started = true, c.now
	j.replies, j.waiting = make([]*rpc.Reply, len(j.orders)), len(j.orders)
	for _, g := range j.groups {
		if j.overlaps = g.overlaps; g.inFlight > 0 {
			g.overlaps++
		}
		g.inFlight++
	}
	j.countEpisode(1)
	c.jobs = append(c.jobs, j)
	c.count(j, 1)
	for i, o := range j.orders {
		c.send(o.node, o.request, func(reply *rpc.Reply) { c.answered(j, i, reply) })
	}
	c.watchJob(j)
}

func (c *Controller) answered(j *job, i int, reply *rpc.Reply) {
	if j.over {
		return
	}
	j.replies[i] = reply
	j.waiting--
	c.traceReply(j, i, reply)
	switch {
	case reply.Failure != nil:
		c.noteFailure(j, i, reply.Failure)
	case j.waiting > 0:
	case j.failure != nil && !j.cancelling: // a result that comes before the cancellation is whole
		c.failJob(j)
	default:
		c.end(j)
		j.op.finished = true
		c.longest[j.kind] = max(c.longest[j.kind], c.now.Sub(j.started))
		j.done(j.replies)
	}
}

// end closes a job. Unless its op is then marked finished, that is due again.
func (c *Controller) end(j *job) {
	if j.over {
		return
	}
	j.over, j.op.running = true, false
	c.count(j, -1)
	j.countEpisode(-1)
	for _, g := range j.groups {
		g.inFlight--
	}
}

func (c *Controller) watchJobs() {
	for _, j := range c.jobs {
		c.watchJob(j)
	}
	c.jobs = slices.DeleteFunc(c.jobs, func(j *job) bool { return j.over })
}
