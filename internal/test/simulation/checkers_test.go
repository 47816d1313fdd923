package simulation

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/callboard/callboard/batching"
	ids "github.com/callboard/callboard/internal/base/seed"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/internal/run/history"
)

// The kinds of promise.
const (
	safety   = "safety"
	adoption = "adoption"
	liveness = "liveness"
	thrift   = "thrift"
)

const (
	// patience is how long a run may take after the last fault. It is shorter than any deadline.
	patience = time.Minute
	// A hang may cost a hook's deadline, and that of a call which was left waiting for it.
	hangCost = time.Hour + stageDeadline
)

type violation struct{ kind, message string }

// checker is what the checks remember. Nothing in the workload depends on it.
type checker struct {
	violation *violation
	current   *state.Run
	endedAt   time.Duration
	// metrics has the line that each step was first committed with, and finals each training model's last state.
	metrics map[int64]string
	finals  map[string]*update
	// cutShort has the steps that were committed without some of their stages.
	cutShort    map[int64]bool
	methodCalls int
	// homes has the replica that each row of a repeat was first seen on.
	homes map[string]int32
	// expectFailures turns off the checks that assume sound actors.
	expectFailures bool
}

func (w *world) violate(kind, format string, args ...any) {
	if w.violation == nil {
		w.violation = &violation{kind, fmt.Sprintf(format, args...)}
		w.tracef("VIOLATION of %s: %s", kind, w.violation.message)
	}
}

func (w *world) checkProgress() {
	if w.now > w.calmAt+patience+time.Duration(w.hangs)*hangCost {
		w.violate(liveness, "the run is still %s at step %d, long after the last fault", w.run().State(), w.run().Step)
	}
}

// checkCommit looks at what one entry of the log has done to the run.
func (w *world) checkCommit(before, run *state.Run) {
	if before == nil || before == run {
		return
	}
	if run.Ended {
		w.endedAt = w.now
	}
	if run.Step < before.Step && w.severity <= drains && !w.expectFailures {
		w.violate(adoption, "the run went back from step %d to %d", before.Step, run.Step)
	}
	// A trainer that is in a channel with a replica shares its fate.
	if run.Attempt > before.Attempt && w.severity == replicaDeaths && !slices.ContainsFunc(w.plan.Models, func(m planner.Model) bool { return m.OwnChannel }) {
		w.violate(adoption, "the death of a replica has cost a rollback")
	}
	if run.Step > before.Step && run.ID == before.ID {
		line := string(run.Metrics[len(run.Metrics)-1])
		w.tracef("COMMIT %s", line)
		if first, replayed := w.metrics[run.Step]; replayed && first != line && !w.cutShort[run.Step] {
			w.violate(safety, "step %d was committed as %s, and then as %s", run.Step, first, line)
		}
		w.metrics[run.Step] = line
	}
	for _, event := range run.Events[max(len(run.Events)-int(run.LastEvent-before.LastEvent), 0):] {
		w.tracef("EVENT %s: %s", event.Kind, event.Message)
		if strings.Contains(event.Message, "is trained and kept") {
			w.cutShort[event.Step+1] = true
		}
		switch {
		case event.Kind != history.EventFailure || w.expectFailures:
		case w.severity <= drains:
			w.violate(adoption, "nothing had failed, but: %s", event.Message)
		case w.hangs == 0 && strings.Contains(event.Message, "deadline"):
			w.violate(liveness, "nothing had hung, but: %s", event.Message)
		}
	}
}

func (w *world) checkLaunch(p *process) {
	if w.severity <= leaderChanges && !w.expectFailures && p.actor.Start.Actor.Generation > 0 {
		w.violate(adoption, "%s was started again", p)
	}
}

// checkStart is called as an actor begins a call.
func (e *execution) checkStart() {
	if e.operation() != wire.Operation_OPERATION_ONLOAD && e.operation() != wire.Operation_OPERATION_OFFLOAD {
		e.checkVersions(e.process)
	}
	if e.operation() == wire.Operation_OPERATION_METHOD {
		e.methodCalls++
		e.checkHome()
		e.checkLead()
	}
	e.checkResidence()
}

// checkHome holds while no worker is lost or drained. A replica that only restarts keeps its rows.
func (e *execution) checkHome() {
	at := slices.IndexFunc(e.plan.Stages, func(s planner.Stage) bool { return s.Name == e.Id.Stage })
	if at < 0 || e.plan.LoopOf(at) == nil || e.plan.Stages[at].Route.Kind == batching.Broadcast || e.Invocation.Filler || e.severity > replicaDeaths || e.severity == drains {
		return
	}
	for _, row := range e.Invocation.Input.RowIds {
		key := fmt.Sprint(e.id, e.Invocation.Step, e.Actor.Model, row)
		if home, seen := e.homes[key]; seen && home != e.Actor.Replica {
			e.violate(safety, "%s has a row whose turn before was on replica %d", describeCall(e.Call), home)
		}
		e.homes[key] = e.Actor.Replica
	}
}

// checkLead bounds the steps at work. Without training, there may be one more if the stores have room.
func (e *execution) checkLead() {
	most := e.plan.MaxStaleness + 2
	further := !trains(e.plan) && e.storeSize == roomyStore
	if further {
		most++
	}
	// After a rollback, calls of the last attempt may still arrive.
	if lead := e.Invocation.Step - e.world.run().Furthest; lead > most && e.severity <= drains {
		e.violate(thrift, "%s began %d steps past the last commit", describeCall(e.Call), lead)
	} else if lead == most && further && e.process.model.Name == "policy" {
		e.count(furtherStep)
	}
}

const furtherStep = "a further step at work where nothing trains"

func trains(plan *planner.Plan) bool {
	return slices.ContainsFunc(plan.Models, func(m planner.Model) bool { return m.Trains })
}

// checkVersions goes by the plan and the step alone, and not by the versions that the call names.
func (e *execution) checkVersions(p *process) {
	step := e.Invocation.Step
	method, want := e.operation() == wire.Operation_OPERATION_METHOD, step
	switch {
	case e.Invocation.Evaluating && (p.model.Trains || p.model.WeightsFrom != ""):
		if step == 1 && e.plan.Evaluation.AtStart && e.Invocation.WeightVersion == 0 {
			want = 0
		}
	case p.model.Trains && method && e.Invocation.Method != "after":
		want = step - 1
	case p.model.Trains:
	case p.model.WeightsFrom == "" || !method:
		return
	case !p.hasImported:
		e.violate(safety, "%s ran without weights", describeCall(e.Call))
	default:
		want = max(step-1-e.plan.MaxStaleness, 0)
	}
	if have := p.state.version(); have != want {
		e.violate(safety, "%s ran on version %d, not %d", describeCall(e.Call), have, want)
	}
}

// checkRoom is called as a version of the weights is stored. Those of committed steps are as good as freed.
func (e *execution) checkRoom() {
	versions := int64(0)
	for _, other := range e.executions {
		if other.Invocation.GetOperation() == wire.Operation_OPERATION_EXPORT_WEIGHTS && len(other.outputs) > 0 && other.Actor.Model == e.Actor.Model && !other.Digest && other.KeepUntil > e.world.run().Step {
			versions++
		}
	}
	if (e.storeSize < roomyStore || e.largeWeights) && e.severity <= leaderChanges && versions > e.plan.WeightVersions() {
		e.violate(thrift, "a store holds %d versions of %s's weights, not %d", versions, e.Actor.Model, e.plan.WeightVersions())
	}
}

func (w *world) checkSealed(dir *checkpointDir) {
	for name, saved := range dir.Models {
		files := slices.DeleteFunc(slices.Clone(dir.manifest), func(sum *rpc.FileSum) bool { return !strings.HasPrefix(sum.Path, name) })
		if want := saved.Replicas*saved.Ranks + int(dir.Step-saved.OldestWeights); len(files) != want {
			w.violate(safety, "%s was sealed with %d of %s's %d files", dir.Name, len(files), name, want)
		}
	}
}

// checkEnd compares a finished world with an undisturbed one.
func (w *world) checkEnd(calm *world) {
	if w.violation != nil {
		return
	}
	run := w.run()
	for step := range w.cutShort {
		w.metrics[step] = calm.metrics[step]
	}
	switch outcome := run.Outcome; {
	case outcome.State != history.Succeeded:
		w.violate(liveness, "the run has %s: %s", outcome.State, outcome.Message)
	case run.Step != w.plan.Steps && run.Cursor != w.plan.Data.Limit && run.Standing.Stops(w.plan.StopWhen) == "" || run.Saved() != run.Step:
		w.violate(safety, "the run has succeeded at step %d of %d, saved up to %d", run.Step, w.plan.Steps, run.Saved())
	case !maps.Equal(outcome.WeightsSHA256, calm.run().Outcome.WeightsSHA256):
		w.violate(safety, "the final weights differ from an undisturbed run's")
	case w.severity == leaderChanges && !w.expectFailures && outcome.Message == "" && w.methodCalls != calm.methodCalls: // steps past an early stop may have begun
		w.violate(adoption, "actors ran %d methods, and %d in an undisturbed run", w.methodCalls, calm.methodCalls)
	case !maps.Equal(w.metrics, calm.metrics):
		w.violate(safety, "the metrics are %v, and an undisturbed run's %v", w.metrics, calm.metrics)
	}
	for _, model := range w.plan.Models {
		if model.Trains && !w.givesUp {
			w.checkTraining(model.Name, w.finals[model.Name])
		}
	}
	w.checkNothingHeld()
}

func (w *world) checkNothingHeld() {
	for _, node := range w.workers {
		if l := node.life; l != nil && (len(l.processes) > 0 || len(l.store) > 0 || slices.ContainsFunc(l.runs, func(r *hostedRun) bool { return len(r.executions) > 0 })) {
			w.violate(thrift, "%s is left with calls, %d frames and the processes %v", node.address, len(l.store), l.processes)
		}
	}
}

// checkTraining goes through all that a model's final state has learned from.
func (w *world) checkTraining(model string, final *update) {
	data := w.plan.Data
	trained, seen := map[uint64]int{}, map[uint64]bool{}
	for u, step := final, w.run().Step; u != nil || step > 0; u, step = u.previous, step-1 {
		if u == nil || u.step != step {
			w.violate(safety, "%s has update %d where %d should be", model, u.version(), step)
			return
		}
		for i, row := range u.rows {
			if seen[row] {
				w.violate(safety, "%s has trained on a row twice", model)
			}
			seen[row] = true
			trained[u.groups[i]]++
		}
	}
	drawn := w.run().Cursor
	want := cmp.Or(data.Limit, w.plan.Steps*data.PromptsPerStep)
	if w.run().Outcome.Message != "" { // stop_when has ended it
		want = min(want, max(w.run().Step*data.PromptsPerStep, drawn))
	}
	if drawn < want || drawn > want && (data.Limit > 0 || w.plan.Refiller() == 0) {
		w.violate(safety, "the run has drawn %d prompts, not %d", drawn, want)
	}
	if data.Weighted() { // of two parts
		a, b := data.Parts[0], data.Parts[1]
		fromA := int64(math.Round(float64(drawn) * float64(a.Share) / float64(a.Share+b.Share)))
		w.checkEpochs(model, trained, 0, a.Records, fromA)
		w.checkEpochs(model, trained, a.Records, b.Records, drawn-fromA)
	} else {
		w.checkEpochs(model, trained, 0, data.Records, drawn)
	}
	if len(trained) > 0 {
		w.violate(safety, "%s has trained on %d prompts that the run does not have", model, len(trained))
	}
}

// checkEpochs takes the groups of some records, from which so many prompts were drawn, out of those that were trained.
func (w *world) checkEpochs(model string, trained map[uint64]int, first, records, drawn int64) {
	for epoch := int64(0); drawn > 0; epoch, drawn = epoch+1, drawn-records {
		// A prompt whose rows are all dropped may or may not be among those of an unfinished epoch.
		var whole, dropped int64
		for record := range records {
			group := ids.PromptGroup(epoch, first+record)
			switch have, want := trained[uint64(group)], w.rowsOf(group); {
			case want == 0 && have == 0:
				dropped++
			case have == want:
				whole++
			case have != 0:
				w.violate(safety, "%s has trained on %d of the %d rows of record %d in epoch %d", model, have, want, record, epoch)
			}
			delete(trained, uint64(group))
		}
		if due := min(drawn, records); whole > due || whole+dropped < due {
			w.violate(safety, "%s has trained on %d of the %d prompts of epoch %d", model, whole, due, epoch)
		}
	}
}

func (w *world) rowsOf(group batching.GroupID) (rows int) {
	if w.keptOneIn == 0 {
		return w.plan.Data.SamplesPerPrompt
	}
	for sample := range w.plan.Data.SamplesPerPrompt {
		rows += w.children(uint64(ids.Sample(group, sample)))
	}
	return rows
}
