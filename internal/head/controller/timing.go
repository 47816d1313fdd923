package controller

import (
	"time"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/run/timeline"
)

// Nothing here has any effect on what the controller does.

// activity returns what a job counts as, or "" if it is too slight to.
func (j *job) activity() timeline.Kind {
	request := j.orders[0].request
	switch call := request.GetCall(); {
	case request.GetStart() != nil:
		return timeline.StartUp
	case request.GetChecksum() != nil || call.GetArchive() != "":
		return timeline.Checkpoint
	case call.GetInvocation() == nil || j.aside:
		return ""
	}
	switch request.GetCall().Invocation.Operation {
	case wire.Operation_OPERATION_METHOD:
		return timeline.Compute
	case wire.Operation_OPERATION_SAVE:
		return timeline.Checkpoint
	case wire.Operation_OPERATION_OFFLOAD, wire.Operation_OPERATION_ONLOAD:
		return timeline.Offload
	default:
		return timeline.WeightSync
	}
}

func (c *Controller) startClock() {
	groups := make(map[string]int)
	for _, g := range c.run.Groups {
		if !isOwn(g.Model) {
			groups[g.Model]++
		}
	}
	c.clock = timeline.NewClock(c.now, groups)
}

// count tells the clock that a job has begun, for a change of 1, or ended, for -1.
func (c *Controller) count(j *job, change int) {
	switch kind := j.activity(); kind {
	case "":
	case timeline.Compute:
		c.clock.Count(c.now, j.kind, j.groups[0].model.Name, j.groups[0].index, change)
		if j.server != nil {
			c.clock.Count(c.now, j.kind, j.server.model.Name, j.server.index, change)
		}
	default:
		c.clock.Count(c.now, string(kind), "", 0, change)
	}
}

func (c *Controller) traceReply(j *job, i int, reply *rpc.Reply) {
	o, kind := j.orders[i], j.activity()
	if kind == "" || o.group == nil {
		return
	}
	call, result, ranks := o.request.GetCall(), reply.GetResult(), o.group.model.Ranks
	traced := timeline.Call{
		Name: j.kind, Kind: kind, Model: o.group.model.Name, Replica: o.group.replica + o.rank/ranks, Rank: o.rank % ranks,
		Step: call.GetId().GetStep(), Rows: len(call.GetInvocation().GetInput().GetRowIds()), Sent: j.started, Ended: c.now,
		Fetch: time.Duration(result.GetFetchMicros()) * time.Microsecond, Work: time.Duration(result.GetWorkMicros()) * time.Microsecond,
	}
	if call == nil {
		traced.Name, traced.Step = string(kind), c.run.Step
	}
	c.trace.Add(traced)
}

func (c *Controller) lap(s *step, metrics map[string]float64) *timeline.Step {
	timing := c.clock.Lap(c.now, s.number)
	if !c.plan.OnlyEvaluates() {
		timing.DataSeconds = timing.Stages[c.plan.Stages[0].Name].Seconds
	}
	timing.Rows, timing.Tokens = int64(metrics["data/rows"]), int64(metrics["data/rows"]*metrics["response_tokens/length"]+0.5)
	return timing
}

// Trace returns the run's last calls under this leader.
func (c *Controller) Trace() timeline.Trace { return c.trace.Snapshot() }
