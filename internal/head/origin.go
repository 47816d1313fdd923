package head

import (
	"fmt"
	"maps"
	"os"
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
	origin, err := runfolder.Find(out, step)
	if err == nil && sameFolder(origin.Out, request.Out) {
		return nil, invalidf("--from and --out both name %s, and a fork leaves its origin as it is; choose another --out", request.Out)
	}
	if own, _ := runfolder.ReadPast(request.Out); request.Resume && own != nil && len(own.Checkpoints) > 0 {
		// The origin may be gone by now, or have another newest and best step.
		isOther := err == nil && origin.Name != "" && (!sameFolder(origin.Out, filepath.Dir(filepath.Dir(own.From))) ||
			step == fmt.Sprint(origin.Step) && filepath.Base(own.From) != origin.Name)
		if isOther || err != nil && own.From == "" {
			return nil, invalidf("%s holds a run that is no fork of %s; choose another --out, or continue that run without --from", request.Out, request.From)
		}
		return nil, nil
	}
	if err != nil {
		return nil, invalid(err)
	}
	return &origin, nil
}

func sameFolder(a, b string) bool {
	x, _ := os.Stat(a)
	y, _ := os.Stat(b)
	return os.SameFile(x, y)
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
		// The two have pinned different sets of files, since each leaves out its own pipeline and data.
		now := *pins
		now.Code = maps.Clone(pins.Code)
		maps.DeleteFunc(now.Code, func(path, _ string) bool { return before.Code[path] == "" })
		maps.DeleteFunc(before.Code, func(path, _ string) bool { return now.Code[path] == "" })
		for _, change := range slices.Concat(dataChanges(before, pins), otherChanges(before, &now)) {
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
	return nil
}
