package head

import (
	"regexp"
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/internal/run/history"
	"github.com/callboard/callboard/internal/run/runfolder"
)

// carryStanding gives the checkpoint that a submission starts from its standing under the new plan, and says which goals start anew.
func carryStanding(submit *state.Submit, out string, past *runfolder.Past, pins *runfolder.Pins) (notes []string) {
	if len(submit.Checkpoints) == 0 {
		return nil
	}
	plan, newest := submit.Spec.Plan, &submit.Checkpoints[len(submit.Checkpoints)-1]
	standing, measured := newest.Standing, runfolder.LastScalars(past.Metrics)
	if standing.Unevaluated != nil {
		measured = runfolder.Scalars(standing.Unevaluated.Metrics)
	}
	for _, track := range []*history.Track{&standing.Best, &standing.Former} { // a fork has no earlier checkpoint
		if !slices.ContainsFunc(submit.Checkpoints, func(saved history.Checkpoint) bool { return saved.Step == track.Step }) {
			*track = history.Track{}
		}
	}
	before, _ := runfolder.ReadPins(out, newest.Attempt) // pinChanges reports one that is missing
	changes, _ := diffConfigs(submit.Spec, past.Config)  // as configChanges does this
	isOutdated := func(goal pipefile.Goal) bool {
		return goal.Metric != "" && (before != nil && dataDiffers(goal, before, pins) || measureDiffers(goal, plan, changes))
	}
	if isOutdated(plan.Best) {
		standing.ReplaceBest(history.Track{Goal: plan.Best})
		notes = append(notes, "checkpoint.best starts anew, since its metric is measured otherwise")
	}
	if isOutdated(plan.Stop) {
		standing.Stop, notes = history.Track{Goal: plan.Stop}, append(notes, "stop_when starts anew, since its metric is measured otherwise")
	}
	newest.Standing = standing.For(plan, newest.Step, measured)
	return notes
}

func dataDiffers(goal pipefile.Goal, before, after *runfolder.Pins) bool {
	key := "data"
	if goal.Evaluated() {
		key = "evaluation.data"
	}
	return len(dataChanges(before, &runfolder.Pins{Data: map[string]runfolder.DataPin{key: after.Data[key]}})) > 0
}

var (
	// These match lines of [pipefile.Diff]. Layouts and routes leave a metric's meaning alone.
	evaluationChange = regexp.MustCompile(`^evaluation\.(prompts|samples_per_prompt|data\.columns|flow\..*\b(call|args|inputs|outputs))\b`)
	modelChange      = regexp.MustCompile(`^models\.([^.:]+)(?:\.rewards\.[^.:]+)?(:|\.(?:actor|config|weight|rewards)\b)`)
)

// measureDiffers reports whether the config has changed in what a goal's metric comes from: the evaluation, or a model that does not learn, such as a reward.
func measureDiffers(goal pipefile.Goal, plan *planner.Plan, changes []string) bool {
	moved := slices.ContainsFunc(changes, func(change string) bool { return strings.HasPrefix(change, "workdir:") })
	return slices.ContainsFunc(changes, func(change string) bool {
		if found := modelChange.FindStringSubmatch(change); found != nil {
			model := plan.Model(found[1])
			return model != nil && !model.Trains && model.WeightsFrom == "" && (!moved || found[2] != ".actor")
		}
		return goal.Evaluated() && evaluationChange.MatchString(change)
	})
}
