package state

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/run/history"
)

func (r change) trains(group *Group) bool { return r.Spec.Plan.Model(group.Model).Trains }

// fault restarts what failed. If that held training state, the whole run goes back.
func (r change) fault(fault *Fault) {
	failed := slices.DeleteFunc(slices.Clone(fault.Groups), func(f FailedGroup) bool { return r.Groups[f.Index].Generation != f.Generation })
	budget := &r.Failures
	if len(failed) > 0 {
		budget = &r.Groups[failed[0].Index].Failures
	} else if len(fault.Groups) > 0 || fault.Recoveries != r.Recoveries {
		return // dealt with already
	}
	if !r.charge(budget, fault.Blame, fault.Cause) {
		return
	}
	rollBack, takeStock := slices.ContainsFunc(failed, func(f FailedGroup) bool { return r.trains(&r.Groups[f.Index]) }), len(failed) == 0
	for _, f := range failed {
		if group := &r.Groups[f.Index]; !r.trains(group) {
			group.Generation++
			group.Abandoned = r.Ending != nil && !rollBack
			// Only a fence stops its surviving ranks before another model needs their GPUs.
			takeStock = takeStock || r.Spec.Plan.Model(group.Model).Colocate != ""
			if !group.Abandoned {
				r.recordf(history.EventRestart, "restarting %s", r.Name(group))
			}
		}
	}
	if rollBack {
		r.rollBack()
	} else if takeStock {
		r.Recoveries++
	}
}

// charge records a failure, and ends the run with the first cause if the budget is spent.
func (r change) charge(budget *Failures, blame Blame, cause history.Cause) (goOn bool) {
	r.record(history.EventFailure, cause)
	if blame == Nobody {
		return true
	}
	_, spent := budget.Charge(blame, bounded(cause), r.Spec.Plan.Retries)
	if spent == nil {
		return true
	}
	if r.Ending != nil && budget == &r.Failures { // a group's failures end with the group
		r.endUnsaved()
	} else {
		r.windUp(history.Outcome{State: history.Failed, Cause: *spent})
	}
	return r.Outcome == nil
}

// Charge counts a failure against its budget. Once that is spent, it says why the run ends.
func (f *Failures) Charge(blame Blame, cause history.Cause, limits pipefile.Retries) (count int, spent *history.Cause) {
	f.First = cmp.Or(f.First, &cause)
	counter, limit := &f.Infrastructure, limits.Infrastructure
	if blame == User {
		counter, limit = &f.User, limits.User
	}
	if *counter++; *counter > limit {
		spent = new(GaveUp(*f.First, cause, blame, limit))
	}
	return *counter, spent
}

// GaveUp returns why a run ends that has spent a budget: the first cause, since the later ones may follow from it.
func GaveUp(first, last history.Cause, blame Blame, limit int) history.Cause {
	if last.Message != first.Message {
		first.Detail = strings.TrimSpace(first.Detail + "\n\nThe last failure: " + last.Message)
	}
	if limit > 0 {
		first.Message += fmt.Sprintf(" (gave up after %d failures without progress; retries.%s is %d)", limit+1, blame, limit)
	}
	return first
}

// lose takes away the places that match, as one failure.
func (r change) lose(matches func(Slot) bool, why string) {
	var names []string
	for i := range r.Groups {
		if r.Groups[i].On(matches) {
			names = append(names, r.Name(&r.Groups[i]))
		}
	}
	if r.charge(&r.Failures, Infrastructure, history.Cause{Message: why + "; it held " + strings.Join(names, ", ")}) {
		r.unplace(matches)
	}
}

// move takes the run's groups off draining nodes. The controller has saved a checkpoint first.
func (r change) move() {
	if !r.state.LeavesANode(r.Run) {
		return
	}
	if r.Spec.Spawned() {
		r.lose(r.state.Drains, "a worker is being drained") // only in format 1, which lacks Retired
		return
	}
	r.recordf(history.EventMoved, "leaving the draining workers after step %d", r.Step)
	r.unplace(r.state.Drains)
}

// unplace sends the groups that match back to the scheduler.
func (r change) unplace(matches func(Slot) bool) {
	rollBack := false
	for i := range r.Groups {
		if group := &r.Groups[i]; group.On(matches) {
			group.Slots, group.Generation = nil, group.Generation+1
			rollBack = rollBack || r.trains(group)
		}
	}
	r.Recoveries++
	r.state.Layout++
	if rollBack {
		r.rollBack()
	}
}

// rollBack starts a new attempt from the newest checkpoint, with new processes for all training models.
func (r change) rollBack() {
	if r.Ending != nil && !r.redoes() {
		r.endUnsaved()
		return
	}
	from := r.Step
	r.Attempt++
	r.Recoveries++
	r.rewind()
	r.Metrics = r.Metrics[:max(len(r.Metrics)-int(from-r.Step), 0)]
	r.Timings = r.Timings[:max(len(r.Timings)-int(from-r.Step), 0)]
	for i := range r.Groups {
		if r.trains(&r.Groups[i]) {
			r.Groups[i].Generation++
		}
	}
	r.recordf(history.EventRollback, "restarting the training models from step %d, so %d steps are done again", r.Step, from-r.Step)
}

func (r change) rewind() {
	r.Base = history.Checkpoint{}
	if len(r.Checkpoints) > 0 {
		r.Base = r.Checkpoints[len(r.Checkpoints)-1]
	}
	r.Step, r.Cursor, r.GivenUp, r.Standing = r.Base.Whole(), r.Base.Cursor, r.Base.GivenUp, r.Base.Standing
	if before := r.Standing.Unevaluated; before != nil {
		r.GivenUp = before.GivenUp
	}
}
