package controller

import (
	"fmt"
	"slices"
	"time"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/run/history"
)

// The watchdog speaks up once a job has taken slowFactor times as long as any
// before it, and at least minSuspicious; or firstSuspicious, with none to compare.
const (
	slowFactor      = 5
	minSuspicious   = time.Minute
	firstSuspicious = 5 * time.Minute
	// stackPatience bounds the wait for a dump.
	stackPatience = 5 * time.Second
	// An actor gets half of its deadline to heed a cancellation, and at most cancelPatience.
	cancelPatience = 10 * time.Second
)

func (c *Controller) watchJob(j *job) {
	switch {
	case j.over || c.halted:
	case j.failure != nil:
		if c.reached(j.actAt) {
			c.cancelOrFail(j)
		}
	case j.deadline == 0: // a start, whose limit the worker keeps
		if len(j.groups) > 0 && !j.warned && c.reached(j.started.Add(minSuspicious)) {
			j.warned = true
			model := j.groups[0].model
			c.warnOnce("slow start "+model.Name, fmt.Sprintf("%s; its start_timeout is %s, and its log may say more",
				j.describe(j.firstAwaited(), "has taken over "+minSuspicious.String()), model.StartTimeout))
		}
	case c.reached(j.started.Add(j.deadline)):
		if c.mayBlame(j) {
			c.expire(j)
		}
	case !j.warned && c.reached(j.started.Add(c.suspicious(j))):
		if j.warned = true; c.repeats(j, "silent") {
			return
		}
		awaited := j.firstAwaited()
		message := fmt.Sprintf("%s; its deadline is %s", j.describe(awaited, "has been silent for "+c.now.Sub(j.started).Round(time.Second).String()), j.deadline)
		c.dumpStacks(j.orders[awaited], func(stacks string) { c.note(history.EventWarning, history.Cause{Message: message, Detail: stacks}) })
	}
}

func (c *Controller) suspicious(j *job) time.Duration {
	if longest, seen := c.longest[j.kind]; seen {
		return max(slowFactor*longest, minSuspicious)
	}
	return firstSuspicious
}

func (j *job) firstAwaited() int { return slices.Index(j.replies, nil) }

// expire fails a job that has passed its deadline, once it is known where its actors are stuck.
func (c *Controller) expire(j *job) {
	// In a collective all ranks wait for the one that is stuck, and only their stacks tell which.
	const maxDumps = 4
	failure := wire.Failf(wire.Deadline, "it gave no answer within its deadline of %s", j.deadline)
	j.failure, j.culprit, j.actAt = failure, j.firstAwaited(), c.now.Add(stackPatience)
	c.reached(j.actAt)
	dumps := 0
	for i, o := range j.orders {
		if j.replies[i] != nil || o.group == nil || dumps == maxDumps {
			continue
		}
		dumps++
		c.dumpStacks(o, func(stacks string) {
			failure.Detail += fmt.Sprintf("--- %s ---\n%s\n", o.group.describeRank(o.rank), stacks)
			if dumps--; dumps == 0 && !j.over && !j.cancelling {
				c.cancelOrFail(j)
			}
		})
	}
}

// cancelOrFail asks a lone process to let go of a method that is late, which may spare it a restart.
func (c *Controller) cancelOrFail(j *job) {
	if j.failure.Code != wire.Deadline || j.cancelling || j.spoils || j.rows == nil || j.waiting == 0 {
		c.failJob(j)
		return
	}
	j.cancelling, j.actAt = true, c.now.Add(min(j.deadline/2, cancelPatience))
	c.reached(j.actAt)
	c.send(j.orders[0].node, &rpc.Request{Order: &rpc.Request_GiveUp{GiveUp: j.orders[0].request.GetCall().Id}}, nil)
}

// letGo reports whether the actor of a job that is late is free again.
func (j *job) letGo() bool {
	return j.cancelling && j.replies[0].GetFailure().GetCode() == wire.Cancelled
}

func (c *Controller) dumpStacks(o order, then func(stacks string)) {
	if o.group == nil {
		then("")
		return
	}
	c.send(o.node, &rpc.Request{Order: &rpc.Request_Stacks{Stacks: o.group.actor(o.rank)}}, func(reply *rpc.Reply) { then(reply.GetStacks()) })
}
