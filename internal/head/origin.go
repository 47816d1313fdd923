package head

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/run/history"
	"github.com/callboard/callboard/internal/run/runfolder"
)

// findOrigin returns the checkpoint of another run that a submission starts from, or nil. A fork that has one of its own resumes from that.
func (l *leader) findOrigin(request *rpc.SubmitRequest) (*runfolder.Saved, error) {
	if request.From == "" {
		return nil, nil
	}
	path := request.From
	if !filepath.IsAbs(path) {
		path = filepath.Join(request.WorkDir, path)
	}
	out, step := runfolder.CutStep(path)
	if run := l.state().Runs[filepath.Base(out)]; run != nil && out == filepath.Join(request.WorkDir, run.ID) && !runfolder.HoldsRun(out) {
		out = run.Spec.Out
	}
	if out == request.Out {
		return nil, invalidf("--from and --out both name %s, and a fork leaves its origin as it is; choose another --out", out)
	}
	if _, err := runfolder.Find(request.Out, ""); err == nil && request.Resume {
		return nil, nil
	}
	origin, err := runfolder.Find(out, step)
	if err != nil {
		return nil, invalid(err)
	}
	return &origin, nil
}

// planFork makes a submission go on from another run's checkpoint, as a resume of that run would.
func planFork(submit *state.Submit, origin *runfolder.Saved, pins *runfolder.Pins, newData bool) error {
	past, err := origin.Past()
	if err != nil {
		return err
	}
	if origin.Name != "" {
		submit.Spec.From = origin.Dir()
	}
	if err := planGoingOn(submit, origin.Out, past, pins, newData, "fork"); err != nil {
		return err
	}
	return origin.Fork(submit.Spec.Out)
}

// planEvaluation makes a submission evaluate another run's checkpoint. Its actors are told that run's total of steps.
func planEvaluation(submit *state.Submit, origin *runfolder.Saved, pins *runfolder.Pins) error {
	spec, saved := submit.Spec, origin.Checkpoint
	spec.Plan.Steps = max(saved.Step, 1)
	message := fmt.Sprintf("evaluating step %d of %s", saved.Step, origin.Out)
	if before, _ := runfolder.ReadPins(origin.Out, saved.Attempt); before != nil {
		spec.Plan.Steps = max(spec.Plan.Steps, before.Length.Steps)
		for path := range before.Code { // only that of the evaluation's models is known here
			if pins.Code[path] == "" {
				delete(before.Code, path)
			}
		}
		for _, change := range slices.Concat(dataChanges(before, pins), otherChanges(before, pins)) {
			message += "; " + change
		}
	}
	submit.Notes = []history.Event{{Kind: history.EventStarted, Cause: history.Cause{Message: message}}}
	if saved.Name == "" {
		return nil
	}
	saved = saved.ToEvaluate(spec.Plan)
	if err := checkLoadable(spec.Plan, saved); err != nil {
		return fmt.Errorf("cannot evaluate %s: %w", origin.Dir(), err)
	}
	spec.From, submit.Checkpoints, submit.Attempt = origin.Dir(), []history.Checkpoint{saved}, saved.Attempt+1
	return origin.Lend(spec.Out)
}
