package controller

import (
	"fmt"
	"maps"
	"time"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/internal/seed"
	"github.com/callboard/callboard/internal/wire"
	"github.com/callboard/callboard/pipeline"
)

// A call that misses its deadline has had its time, so the stage's policy could take all of its
// rows. To spare those that are not to blame, each is first tried alone, with a share of the deadline.

// A row gets at least one part in maxPatienceShares of the deadline.
const maxPatienceShares = 10

// missKey names a task by its rows. A miss is remembered across epochs, since the restart that it leads to may begin one.
type missKey struct {
	step  int64
	stage string
	rows  uint64
}

func (t *task) missKey() missKey { return missKey{t.stage.pass.step, t.stage.Name, t.rows} }

// salvage is the trying of a task's rows one by one. It is given up once it has taken a deadline of its own.
type salvage struct {
	cause state.Cause
	spent time.Duration
	// units counts the rows or groups, and left those that are not settled.
	units, left int
}

// misses counts what a stage's deadline has cost.
type misses struct{ calls, rows int }

// patience returns the deadline for running the task, or a probe with some of its rows.
func (t *task) patience(run *task) time.Duration {
	deadline := t.stage.Deadline
	switch {
	case t.salvage != nil:
		return deadline / time.Duration(min(t.salvage.units, maxPatienceShares))
	case run != t && t.hunt.hangs:
		return max(deadline/time.Duration(len(t.shards[0].positions))*time.Duration(len(run.shards[0].positions)), deadline/maxPatienceShares)
	}
	return deadline
}

// blameRows puts a death or a missed deadline down to the rows that ran. It
// reports whether that accounts for it, so that no retry is spent.
func (c *Controller) blameRows(j *job, t, ran *task, failure *wire.Failure) (accounted bool) {
	st := t.stage
	if failure.Code != wire.Deadline || st.OnDeadline == pipeline.Retry || st.OnDeadline == "" || ran != t {
		return !st.model.Collective && c.huntKiller(t, ran, failure)
	}
	cause := causeOf(failure, j.describe(j.culprit, "hung"))
	if t.salvage != nil {
		t.salvage.spent += j.deadline
	}
	if st.OnDeadline == pipeline.Fail && (st.model.Collective || len(t.units()) == 1) {
		cause.Message += fmt.Sprintf(" (the data is %s, and the stage has on_deadline: fail)", st.pass.Data.Path)
		c.failRun(cause)
	}
	c.missed[t.missKey()] = &salvage{cause: cause}
	return true
}

// settleMiss deals with a task that has missed its deadline, in place of running it again.
func (c *Controller) settleMiss(t *task) (settled bool) {
	missed := c.missed[t.missKey()]
	if missed == nil && (t.salvage == nil || t.salvage.spent < t.stage.Deadline) {
		return false
	}
	st, units := t.stage, t.units()
	t.close()
	if missed != nil && t.salvage == nil {
		st.misses.calls++
	}
	if len(units) == 1 {
		c.giveUp(t, missed != nil)
		c.checkSalvaged(t)
		return true
	}
	missed.units, missed.left = len(units), len(units)
	for _, unit := range units {
		alone := t.some(unit)
		alone.salvage = missed
		st.add(alone)
	}
	return true
}

// giveUp applies the stage's policy to a task's rows.
func (c *Controller) giveUp(t *task, hung bool) {
	st, s := t.stage, t.shards[0]
	fate := "they get the stage's defaults"
	switch st.OnDeadline {
	case pipeline.DropGroup:
		fate = "their group is dropped"
		for _, position := range s.positions {
			st.drop(position)
		}
	case pipeline.UseDefaults:
		defaults := cell{part: &part{stage: st, defaults: true, taint: seed.Mix(t.rows, seed.Text(st.Name))}}
		if until, err := planner.Constant(st.Defaults[st.Until], batching.Type{}); err == nil {
			flag, _ := batching.AsScalars[float64](until)
			defaults.ended = len(flag) > 0 && flag[0] != 0
		}
		for _, position := range s.positions {
			st.settle(position, defaults)
		}
	default:
		return
	}
	st.misses.rows += len(s.positions)
	if hung {
		c.note(state.EventDeadline, state.Cause{Message: fmt.Sprintf("%s has no answer for %s (of %s); %s", st.describe(), st.pass.describe(s.rows), st.pass.Data.Path, fate)})
	} else if t.salvage.left == 1 {
		c.note(state.EventDeadline, state.Cause{Message: fmt.Sprintf("%s has no time left to try the rest of a call's rows alone; %s too", st.describe(), fate)})
	}
}

// checkSalvaged ends the run if the policy is to fail, and no single row could be blamed.
func (c *Controller) checkSalvaged(t *task) {
	if t.salvage == nil {
		return
	}
	if t.salvage.left--; t.salvage.left == 0 && t.stage.OnDeadline == pipeline.Fail {
		cause := t.salvage.cause
		cause.Message += " (no row was found to hang alone, so raise the deadline or lower micro_batch_rows; the stage has on_deadline: fail)"
		c.failRun(cause)
	}
}

func (c *Controller) forgetMisses() {
	maps.DeleteFunc(c.missed, func(key missKey, _ *salvage) bool { return key.step <= c.run.Step })
}
