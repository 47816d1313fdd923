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

const (
	// A row gets at least one part in patienceShares of the deadline, and slowRowFactor times what the slowest other has needed.
	patienceShares = 10
	slowRowFactor  = 3
	// Until a row has answered, each miss multiplies the next one's time, since a call may be slow whatever its size.
	patienceGrowth = 4
	// The rest are given up once tries have hung for this many deadlines with no answer between.
	deadlinesOfSilence = 2
)

// missKey names a task by its rows. A miss is remembered across epochs, since the restart that it leads to may begin one.
type missKey struct {
	step  int64
	stage string
	rows  uint64
}

func (t *task) missKey() missKey { return missKey{t.stage.pass.step, t.stage.Name, t.rows} }

// miss is a call that has not answered in the time that it had.
type miss struct {
	cause state.Cause
	had   time.Duration
	salvage
}

// salvage is the trying of a task's rows one by one.
type salvage struct {
	deadline time.Duration
	// units counts the rows or groups, left those that are not settled, and untried those that have not run.
	units, left, untried int
	answered             bool
	slowest, silence     time.Duration
	// skipped are the rows that were given up without a fair try.
	skipped []int
}

func (s *salvage) share() time.Duration {
	return s.deadline / time.Duration(min(s.units, patienceShares))
}

// fair returns how long a row must have been silent to be blamed.
func (s *salvage) fair() time.Duration {
	if !s.answered {
		return s.deadline
	}
	return min(max(s.share(), slowRowFactor*s.slowest), s.deadline)
}

func (s *salvage) patience() time.Duration {
	if !s.answered {
		return min(max(s.share(), patienceGrowth*s.silence), s.deadline)
	}
	return s.fair()
}

func (s *salvage) noteAnswer(took time.Duration) {
	s.answered, s.slowest, s.silence = true, max(s.slowest, took), 0
}

// misses counts what a stage's deadline has cost.
type misses struct{ calls, rows int }

// patience returns the deadline for running the task, or a probe with some of its rows.
func (t *task) patience(run *task) time.Duration {
	deadline := t.stage.Deadline
	switch {
	case t.of != nil:
		return t.of.patience()
	case run != t && t.hunt.hangs:
		return max(deadline/time.Duration(len(t.shards[0].positions))*time.Duration(len(run.shards[0].positions)), deadline/patienceShares)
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
	if t.of != nil {
		t.of.silence += j.deadline
	} else if st.OnDeadline == pipeline.Fail && st.model.Collective {
		c.failByPolicy(cause, "")
	}
	c.missed[t.missKey()] = &miss{cause: cause, had: j.deadline}
	return true
}

func (c *Controller) failByPolicy(cause state.Cause, advice string) {
	cause.Message += " (" + advice + "the stage has on_deadline: fail)"
	c.failRun(cause)
}

// settleMiss deals with a task that has missed its deadline, and reports whether that is in place of running it now.
func (c *Controller) settleMiss(t *task) (settled bool) {
	st, missed := t.stage, c.missed[t.missKey()]
	if missed != nil {
		t.markTried()
	}
	switch of := t.of; {
	case of == nil && missed == nil:
		return false
	case of == nil:
		st.misses.calls++
		if units := t.units(); len(units) > 1 {
			t.split(missed, units)
			return true
		}
	case missed != nil && missed.had >= of.fair():
	case of.silence >= deadlinesOfSilence*st.Deadline:
		missed, of.skipped = nil, append(of.skipped, t.shards[0].positions...)
	default: // one that had too little time waits for what the others show
		return missed != nil && !of.answered && of.untried > 0
	}
	t.close()
	c.giveUp(t, missed)
	c.checkSalvaged(t)
	return true
}

func (t *task) split(missed *miss, units [][]int) {
	t.close()
	missed.deadline, missed.units, missed.left, missed.untried, missed.skipped = t.stage.Deadline, len(units), len(units), len(units), nil
	for _, unit := range units {
		alone := t.some(unit)
		alone.of = missed
		t.stage.add(alone)
	}
}

// markTried notes that a row's own try has run, now or in an earlier epoch.
func (t *task) markTried() {
	if t.of != nil && !t.tried {
		t.tried, t.of.untried = true, t.of.untried-1
	}
}

// giveUp applies the stage's policy to a task's rows. Missed is nil if they were not tried.
func (c *Controller) giveUp(t *task, missed *miss) {
	st, s := t.stage, t.shards[0]
	switch st.OnDeadline {
	case pipeline.DropGroup:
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
		if missed != nil {
			c.failByPolicy(missed.cause, "the data is "+st.pass.Data.Path+", and ")
		}
		return
	}
	if st.misses.rows += len(s.positions); missed != nil {
		c.noteGivenUp(st, "has no answer for", s.positions)
	}
}

func (c *Controller) noteGivenUp(st *stage, why string, positions []int) {
	fate := "the stage's defaults stand in"
	if st.OnDeadline == pipeline.DropGroup {
		fate = "each such group is dropped"
	}
	c.note(state.EventDeadline, state.Cause{Message: fmt.Sprintf("%s %s %s (of %s); %s", st.describe(), why, st.pass.describe(st.set.rowsAt(positions)), st.pass.Data.Path, fate)})
}

// checkSalvaged sums up once the last of a call's rows is settled.
func (c *Controller) checkSalvaged(t *task) {
	if t.of == nil {
		return
	}
	switch t.of.left--; {
	case t.of.left > 0:
	case t.stage.OnDeadline == pipeline.Fail:
		c.failByPolicy(t.of.cause, "no row was found to hang alone, so raise the deadline or lower micro_batch_rows; ")
	case len(t.of.skipped) > 0:
		c.noteGivenUp(t.stage, "hangs on row after row, and so has not waited for", t.of.skipped)
	}
}

func (c *Controller) forgetMisses() {
	maps.DeleteFunc(c.missed, func(key missKey, _ *miss) bool { return key.step <= c.run.Step })
}
