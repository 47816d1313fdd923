package controller

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/internal/seed"
	"github.com/callboard/callboard/internal/wire"
	"github.com/callboard/callboard/pipeline"
)

// A call that misses its deadline, or keeps raising errors, is made again in parts. A stage's policy
// takes only the rows that fail alone, after a whole deadline or all of their retries.

// maxSilentRows is how many rows of a call may hang alone, with none answering, before the actor is taken to be at fault.
const maxSilentRows = 16

// missKey names a task by its rows. A miss is remembered across epochs, since the restart that it leads to may begin one.
type missKey struct {
	step  int64
	stage string
	rows  uint64
}

func (t *task) missKey() missKey { return missKey{t.stage.pass.step, t.stage.Name, t.rows} }

// miss is how a task has failed so far.
type miss struct {
	cause  state.Cause
	hung   bool
	errors int
	// final means that it is not tried again as it is.
	final bool
	// crowded means that it has missed its deadline beside other calls, which may have starved it.
	crowded bool
}

// salvage is the trying of a task's rows in parts.
type salvage struct {
	whole *miss
	// left counts the parts that are not settled.
	left     int
	answered bool
	lost     []lostRows
}

type lostRows struct {
	*miss
	positions []int
}

// misses counts what a stage's policies have cost.
type misses struct{ calls, timedOut, failed, defaults int }

func (st *stage) policyFor(m *miss) pipeline.DeadlinePolicy {
	if m.hung {
		return st.OnDeadline
	}
	return cmp.Or(st.OnError, pipeline.Fail)
}

// blameRows puts a failure down to the rows that ran. It reports whether that
// accounts for it, so that the group's retries are not spent.
func (c *Controller) blameRows(j *job, t, ran *task, failure *wire.Failure) (accounted bool) {
	st := t.stage
	switch {
	case failure.Code == wire.User && ran != t: // a probe that raises an error has killed nothing
		t.hunt.survived()
		return true
	case failure.Code == wire.User, failure.Raised && failure == j.failure && ran == t && planner.GivesUp(st.OnError):
		return c.noteError(j, t, causeOf(failure, j.describe(j.culprit, "failed")))
	case failure.Code != wire.Deadline || st.OnDeadline == pipeline.Retry || st.OnDeadline == "" || ran != t:
		return !st.model.Collective && c.huntKiller(t, ran, failure)
	}
	missed := &miss{cause: causeOf(failure, j.describe(j.culprit, "hung")), hung: true, final: true}
	if j.groups[0].overlaps != j.overlaps && len(t.units()) == 1 {
		missed.final, missed.crowded = false, true
	}
	if st.model.Collective {
		c.abandon(&t.op, st.failure(missed, ""))
	} else {
		c.missed[t.missKey()] = missed
	}
	return true
}

// noteError counts an error against a task's rows, unless finding the row to blame would only cost restarts.
func (c *Controller) noteError(j *job, t *task, cause state.Cause) (noted bool) {
	if st := t.stage; st.model.Collective || j.spoils && !planner.GivesUp(st.OnError) {
		return false
	}
	missed := cmp.Or(c.missed[t.missKey()], &miss{cause: cause})
	c.missed[t.missKey()] = missed
	missed.errors++
	limit := c.plan.Retries.User
	switch {
	case t.of != nil && len(t.units()) > 1: // on the way to a row, which has retries of its own
		missed.final = true
	case missed.errors > limit:
		if t.of != nil { // its tries differ only in the replica that was free
			cause = missed.cause
		}
		missed.final, missed.cause = true, state.GaveUp(missed.cause, cause, state.User, limit)
	default:
		t.notBefore = c.now.Add(userBackoff.Wait(missed.errors))
		if t.of == nil && !j.leavesUnfit(j.groups[0]) { // a restart is recorded anyway
			c.noteRetry(cause)
		}
	}
	return true
}

// needsActorAlone reports whether the task's next try decides about a row that was late.
func (c *Controller) needsActorAlone(t *task) bool {
	missed := c.missed[t.missKey()]
	return missed != nil && missed.crowded
}

// settleMiss deals with a task that has failed for good, and reports whether that is in place of running it now.
func (c *Controller) settleMiss(t *task) (settled bool) {
	st, missed := t.stage, c.missed[t.missKey()]
	if missed == nil || !missed.final {
		return false
	}
	if t.of == nil {
		t.of = &salvage{whole: missed, left: 1}
	}
	if missed.hung && missed == t.of.whole {
		st.misses.calls++
	}
	switch units := t.units(); {
	case len(units) > 1:
		t.split(units, missed.hung)
	case !planner.GivesUp(st.policyFor(missed)):
		c.abandon(&t.op, t.blame(missed))
		return true
	case missed.hung && !t.of.answered && len(t.of.lost)+1 >= maxSilentRows && t.of.left > 1:
		missed.cause.Message += fmt.Sprintf("; so did %d other rows, each alone, and none has answered", len(t.of.lost))
		c.abandon(&t.op, state.Outcome{State: state.Failed, Cause: missed.cause})
		return true
	default:
		t.giveUp(missed)
	}
	t.close()
	c.checkSalvaged(t)
	return true
}

// split halves a task that raises errors. Each miss of a deadline costs a whole one, so rows that hang go one by one.
func (t *task) split(units [][]int, hung bool) {
	parts := [][]int{slices.Concat(units[:len(units)/2]...), slices.Concat(units[len(units)/2:]...)}
	if hung {
		parts = spread(units)
	}
	for _, positions := range parts {
		part := t.some(positions)
		part.of = t.of
		t.stage.add(part)
	}
	t.of.left += len(parts)
}

// spread begins with units from all over, since neighbours are samples of one prompt and tend to hang together.
func spread(units [][]int) (ordered [][]int) {
	stride := (len(units) + maxSilentRows - 1) / maxSilentRows
	for first := range stride {
		for i := first; i < len(units); i += stride {
			ordered = append(ordered, units[i])
		}
	}
	return ordered
}

// blame returns the failure of a run in which the task's one row, or group, has failed alone.
func (t *task) blame(missed *miss) state.Outcome {
	st := t.stage
	switch {
	case missed.hung:
		return st.failure(missed, "the data is "+st.pass.Data.Path+", and ")
	case isOwn(st.Model) || st.Method.Scope == spec.BatchScope:
		return state.Outcome{State: state.Failed, Cause: missed.cause}
	}
	cause := missed.cause
	cause.Message += " (the data is " + st.pass.Data.Path + "; to go on without such rows, set the stage's on_error to drop or default)"
	return state.Outcome{State: state.Failed, Cause: cause}
}

func (st *stage) failure(missed *miss, advice string) state.Outcome {
	cause, key := missed.cause, "on_error"
	if missed.hung {
		key = "on_deadline"
	}
	cause.Message += fmt.Sprintf(" (%sthe stage has %s: fail)", advice, key)
	return state.Outcome{State: state.Failed, Cause: cause}
}

// giveUp applies the stage's policy to a task's rows.
func (t *task) giveUp(missed *miss) {
	st, positions := t.stage, t.shards[0].positions
	t.of.lost = append(t.of.lost, lostRows{missed, positions})
	if missed.hung {
		st.misses.timedOut += len(positions)
	} else {
		st.misses.failed += len(positions)
	}
	st.set.noteLost(positions, st.policyFor(missed) == pipeline.DropGroup)
	if st.policyFor(missed) == pipeline.DropGroup {
		for _, position := range positions {
			st.drop(position)
		}
		return
	}
	defaults := cell{part: &part{stage: st, defaults: true, taint: seed.Mix(t.rows, seed.Text(st.Name))}}
	if until, err := planner.Constant(st.Defaults[st.Until], batching.Type{}); err == nil {
		flag, _ := batching.AsScalars[float64](until)
		defaults.ended = len(flag) > 0 && flag[0] != 0
	}
	for _, position := range positions {
		st.settle(position, defaults)
	}
	st.misses.defaults += len(positions)
}

// checkSalvaged sums up once the last part of a call is settled.
func (c *Controller) checkSalvaged(t *task) {
	if t.of == nil {
		return
	}
	if t.of.left--; t.of.left > 0 {
		return
	}
	switch st, whole := t.stage, t.of.whole; {
	case len(t.of.lost) > 0:
		c.noteGivenUp(st, t.of.lost, true)
		c.noteGivenUp(st, t.of.lost, false)
	case planner.GivesUp(st.policyFor(whole)):
	case whole.hung:
		c.windUp(st.failure(whole, "no row was found to hang alone, so raise the deadline or lower micro_batch_rows; "))
	default:
		c.windUp(st.failure(whole, "no row raises it alone, so lower micro_batch_rows; "))
	}
}

// noteGivenUp makes one event of the rows that hung, or of the others. Its detail names each.
func (c *Controller) noteGivenUp(st *stage, lost []lostRows, hung bool) {
	lost = slices.DeleteFunc(slices.Clone(lost), func(l lostRows) bool { return l.hung != hung })
	if len(lost) == 0 {
		return
	}
	slices.SortFunc(lost, func(a, b lostRows) int { return cmp.Compare(a.positions[0], b.positions[0]) })
	var positions []int
	var detail strings.Builder
	for _, l := range lost {
		positions = append(positions, l.positions...)
		fmt.Fprintln(&detail, l.cause.Message)
	}
	kind, why, fate := state.EventError, "keeps raising errors on", "the stage's defaults stand in"
	if hung {
		kind, why = state.EventDeadline, "has no answer for"
	}
	if st.policyFor(lost[0].miss) == pipeline.DropGroup {
		fate = "each such group is dropped"
	}
	c.note(kind, state.Cause{
		Message: fmt.Sprintf("%s %s %s (of %s); %s", st.describe(), why, st.pass.describe(st.set.rowsAt(positions)), st.pass.Data.Path, fate),
		Detail:  detail.String() + lost[0].cause.Detail,
	})
}

func (c *Controller) forgetMisses() {
	maps.DeleteFunc(c.missed, func(key missKey, _ *miss) bool { return key.step <= c.run.Step })
}
