package controller

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/head/controller/flow"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/internal/run/history"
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

func (t *task) missKey() missKey { return missKey{t.Stage.Pass.Step, t.Stage.Name, t.RowsDigest} }

// miss is how a task has failed so far.
type miss struct {
	cause  history.Cause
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
	task *task
}

// blameRows puts a failure down to the rows that ran. It reports whether that
// accounts for it, so that the group's retries are not spent.
func (c *Controller) blameRows(j *job, t, ran *task, failure *wire.Failure) (accounted bool) {
	st := t.Stage
	switch {
	case failure.Code == wire.User && ran != t: // a probe that raises an error has killed nothing
		t.hunt.survived()
		return true
	case failure.Code == wire.User, failure.Raised && failure == j.failure && ran == t && planner.GivesUp(st.OnError):
		return c.noteError(j, t, j.cause(failure, "failed"))
	case failure.Code != wire.Deadline || st.OnDeadline == pipefile.Retry || st.OnDeadline == "" || ran != t:
		return !st.Callee.Collective && c.huntKiller(j, t, ran, failure)
	}
	missed := &miss{cause: j.cause(failure, "hung"), hung: true, final: true}
	// Episodes always run beside others, and one that heeds its cancellation was not starved by them.
	if j.groups[0].overlaps != j.overlaps && t.Units() == 1 && (st.Uses == nil || !j.letGo()) {
		missed.final, missed.crowded = false, true
	}
	if st.Callee.Collective {
		c.abandon(&t.op, missed.failure(""))
	} else {
		c.missed[t.missKey()] = missed
	}
	return true
}

// noteError counts an error against a task's rows, unless finding the row to blame would only cost restarts.
func (c *Controller) noteError(j *job, t *task, cause history.Cause) (noted bool) {
	if st := t.Stage; st.Callee.Collective || j.spoils && !planner.GivesUp(st.OnError) {
		return false
	}
	missed := cmp.Or(c.missed[t.missKey()], &miss{cause: cause})
	c.missed[t.missKey()] = missed
	missed.errors++
	limit := c.plan.Retries.User
	switch {
	case t.of != nil && t.Units() > 1: // on the way to a row, which has retries of its own
		missed.final = true
	case missed.errors > limit:
		if t.of != nil { // its tries differ only in the replica that was free
			cause = missed.cause
		}
		missed.final, missed.cause = true, state.GaveUp(missed.cause, cause, state.User, limit)
	default:
		t.notBefore = c.now.Add(userBackoff.Wait(missed.errors))
		if t.of == nil && !j.leavesUnfit(j.groups[0]) { // a restart is recorded anyway
			c.noteRetry(j, cause)
		}
	}
	return true
}

// needsActorAlone reports whether the task's next try decides about a row that was late.
func (c *Controller) needsActorAlone(t *task) bool {
	missed := c.missed[t.missKey()]
	return missed != nil && missed.crowded
}

func (c *Controller) hasFailedForGood(t *task) bool {
	missed := c.missed[t.missKey()]
	return missed != nil && missed.final
}

// salvage splits a task that has failed for good, or gives up its one unit, or else the run.
func (c *Controller) salvage(t *task) {
	st, missed := t.Stage, c.missed[t.missKey()]
	if t.of == nil {
		t.of = &salvage{whole: missed, left: 1}
	}
	if missed.hung && missed == t.of.whole {
		st.CountLateCall()
	}
	switch units := t.Units(); {
	case units > 1:
		parts := t.Split(partsToTry(units, missed.hung))
		t.step.enqueue(parts, t.of)
		t.of.left += len(parts)
	case !planner.GivesUp(st.Policy(missed.hung)):
		c.abandon(&t.op, t.blame(missed))
		return
	case missed.hung && !t.of.answered && len(t.of.lost)+1 >= maxSilentRows && t.of.left > 1:
		missed.cause.Message += fmt.Sprintf("; so did %d other rows, each alone, and none has answered", len(t.of.lost))
		c.abandon(&t.op, history.Outcome{State: history.Failed, Cause: missed.cause})
		return
	default:
		t.GiveUp(missed.hung)
		t.of.lost = append(t.of.lost, lostRows{missed, t})
	}
	t.finished = true
	c.checkSalvaged(t)
}

// partsToTry halves the units of a task that raises errors. Each miss of a deadline costs a whole one, so those that
// hang go one by one. They begin from all over, since neighbours are samples of one prompt and tend to hang together.
func partsToTry(units int, hung bool) (parts []batching.Range) {
	if !hung {
		return []batching.Range{{End: units / 2}, {Start: units / 2, End: units}}
	}
	stride := (units + maxSilentRows - 1) / maxSilentRows
	for first := range stride {
		for i := first; i < units; i += stride {
			parts = append(parts, batching.Range{Start: i, End: i + 1})
		}
	}
	return parts
}

// blame returns the failure of a run in which the task's one row, or group, has failed alone.
func (t *task) blame(missed *miss) history.Outcome {
	st := t.Stage
	switch {
	case missed.hung:
		return missed.failure("the data is " + st.Pass.Data.Path + ", and ")
	case isOwn(st.Model) || st.Method.Scope == spec.BatchScope:
		return history.Outcome{State: history.Failed, Cause: missed.cause}
	}
	cause := missed.cause
	cause.Message += " (the data is " + st.Pass.Data.Path + "; to go on without such rows, set the stage's on_error to drop or default)"
	return history.Outcome{State: history.Failed, Cause: cause}
}

// failure is that of a run whose stage does not go on without the rows that were missed.
func (m *miss) failure(advice string) history.Outcome {
	cause, key := m.cause, "on_error"
	if m.hung {
		key = "on_deadline"
	}
	cause.Message += fmt.Sprintf(" (%sthe stage has %s: fail)", advice, key)
	return history.Outcome{State: history.Failed, Cause: cause}
}

// checkSalvaged sums up once the last part of a call is settled.
func (c *Controller) checkSalvaged(t *task) {
	if t.of == nil {
		return
	}
	if t.of.left--; t.of.left > 0 {
		return
	}
	switch st, whole := t.Stage, t.of.whole; {
	case len(t.of.lost) > 0:
		if st.Uses != nil {
			isFirst := !slices.ContainsFunc(t.step.lostEpisodes, func(l lostRows) bool { return l.task.Stage == st })
			if t.step.lostEpisodes = append(t.step.lostEpisodes, t.of.lost...); !isFirst {
				return
			}
		}
		c.noteGivenUp(st, t.of.lost, true)
		c.noteGivenUp(st, t.of.lost, false)
	case planner.GivesUp(st.Policy(whole.hung)):
	case whole.hung:
		c.windUp(whole.failure("no row was found to hang alone, so raise the deadline or lower micro_batch_rows; "))
	default:
		c.windUp(whole.failure("no row raises it alone, so lower micro_batch_rows; "))
	}
}

// noteGivenUp makes one event of the rows that hung, or of the others. Its detail names each.
func (c *Controller) noteGivenUp(st *flow.Stage, lost []lostRows, hung bool) {
	lost = slices.DeleteFunc(slices.Clone(lost), func(l lostRows) bool { return l.hung != hung })
	if len(lost) == 0 {
		return
	}
	slices.SortFunc(lost, func(a, b lostRows) int { return cmp.Compare(a.task.Position(), b.task.Position()) })
	var rows batching.Rows
	var detail strings.Builder
	for _, l := range lost {
		rows.IDs, rows.Groups = append(rows.IDs, l.task.Rows(0).IDs...), append(rows.Groups, l.task.Rows(0).Groups...)
		fmt.Fprintln(&detail, l.cause.Message)
	}
	kind, why, fate := history.EventError, "keeps raising errors on", "the stage's defaults stand in"
	if hung {
		kind, why = history.EventDeadline, "has no answer for"
	}
	if st.Policy(lost[0].hung) == pipefile.DropGroup {
		fate = "each such group is dropped"
	}
	c.note(kind, history.Cause{
		Message: fmt.Sprintf("%s %s %s (of %s); %s", st.Describe(), why, st.Pass.Describe(rows), st.Pass.Data.Path, fate),
		Detail:  detail.String() + lost[0].cause.Detail,
	})
}

func (c *Controller) forgetMisses() {
	maps.DeleteFunc(c.missed, func(key missKey, _ *miss) bool { return key.step <= c.run.Step })
}
