package head

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/goccy/go-yaml"

	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/internal/planner/disclose"
	"github.com/callboard/callboard/internal/run/history"
	"github.com/callboard/callboard/internal/run/runfolder"
)

// planResume makes a submission continue the run in its folder, if there is one.
func planResume(submit *state.Submit, pins *runfolder.Pins, newData bool) error {
	past, err := runfolder.ReadPast(submit.Spec.Out)
	if past == nil {
		return err
	}
	submit.Spec.From = past.From
	return planGoingOn(submit, submit.Spec.Out, past, pins, newData, "resume")
}

// planGoingOn starts a submission where the run in out has got to. The verb is for messages.
func planGoingOn(submit *state.Submit, out string, past *runfolder.Past, pins *runfolder.Pins, newData bool, verb string) error {
	spec := submit.Spec
	submit.Checkpoints, submit.Metrics, submit.Attempt, submit.LastEvent = past.Checkpoints, past.Metrics, past.NextAttempt, past.LastEvent
	note := func(kind, message string) {
		submit.Notes = append(submit.Notes, history.Event{Kind: kind, Cause: history.Cause{Message: message}})
	}
	for _, damage := range past.Damaged {
		note(history.EventWarning, damage.Error())
	}
	from := "the start"
	if out == spec.Out {
		from += ", since it has no checkpoint"
	}
	if n := len(past.Checkpoints); n > 0 {
		newest := past.Checkpoints[n-1]
		if err := checkLoadable(spec.Plan, newest); err != nil {
			return fmt.Errorf("cannot %s from %s: %w", verb, runfolder.CheckpointDir(out, newest.Name), err)
		}
		recountSteps(spec, out, newest)
		from = fmt.Sprintf("step %d", newest.Step)
	}
	changes, err := pinChanges(out, past, pins, newData)
	if err != nil {
		return fmt.Errorf("cannot %s %s from %s: %w", verb, out, from, err)
	}
	changes = append(slices.Insert(changes, 0, configChanges(spec, past.Config)), carryStanding(submit, out, past, pins)...)
	if out == spec.Out {
		note(history.EventResumed, fmt.Sprintf("resuming %s from %s; %s", spec.Plan.Name, from, strings.Join(changes, "; ")))
	} else {
		note(history.EventStarted, fmt.Sprintf("forking %s from %s; %s", out, from, strings.Join(changes, "; ")))
	}
	return nil
}

// recountSteps keeps the total that a checkpoint was trained under, which learning rates follow, unless a setting
// behind it has changed. Counting again would lower it wherever refills have drawn more than a step's prompts.
func recountSteps(spec *history.Spec, out string, from history.Checkpoint) {
	if before, _ := runfolder.ReadPins(out, from.Attempt); before != nil { // pinChanges reports one that is missing
		if spec.Plan.Steps = before.Length.Steps; lengthOf(spec.Plan) == before.Length {
			return
		}
	}
	spec.Plan.CountSteps(from.Step, from.Cursor)
}

func lengthOf(plan *planner.Plan) runfolder.Length {
	return runfolder.Length{Steps: plan.Steps, MaxSteps: plan.MaxSteps, MaxPrompts: plan.Data.Limit, PromptsPerStep: plan.Data.PromptsPerStep}
}

// pinChanges compares a submission with what the newest checkpoint was trained under, and refuses other data unless it is wanted.
func pinChanges(out string, past *runfolder.Past, pins *runfolder.Pins, newData bool) ([]string, error) {
	attempt := past.NextAttempt
	if n := len(past.Checkpoints); n > 0 {
		attempt = past.Checkpoints[n-1].Attempt
	} else {
		newData = true // a run that starts over keeps nothing of the old
	}
	before, err := runfolder.ReadPins(out, attempt)
	if err != nil && !newData && !errors.Is(err, runfolder.ErrNoPins) {
		return nil, fmt.Errorf("%w; add --new-data to go on with the data as it is now", err)
	} else if err != nil {
		return []string{err.Error()}, nil //nolint:nilerr // it is named instead
	}
	data := dataChanges(before, pins)
	if len(data) > 0 && !newData {
		return nil, fmt.Errorf("%s; put it back as it was, or add --new-data to go on with this new data", strings.Join(data, ", and "))
	}
	return append(data, otherChanges(before, pins)...), nil
}

const sameModels = "a run that goes on from a checkpoint must train the same models, and save rows if and only if it did before"

func checkLoadable(plan *planner.Plan, checkpoint history.Checkpoint) error {
	if plan.MaxSteps > 0 && checkpoint.Step > plan.MaxSteps {
		return fmt.Errorf("it is past the run's %d steps; raise `steps`", plan.MaxSteps)
	}
	for _, name := range slices.Sorted(maps.Keys(checkpoint.Models)) {
		if model := plan.Model(name); model == nil || !model.Trains {
			return fmt.Errorf("it holds %s, which the next checkpoints would lose; %s", name, sameModels)
		}
	}
	for _, model := range plan.Models {
		saved, ok := checkpoint.Models[model.Name]
		switch {
		case !model.Trains:
		case !ok:
			return fmt.Errorf("it has nothing for %s; %s", model.Name, sameModels)
		case (saved.Replicas != model.Replicas || saved.Ranks != model.Ranks) && !model.Actor.LoadsAnyLayout:
			return fmt.Errorf("%s saved it with %d replicas of %d ranks, and its actor does not declare that it loads another layout; go back to those numbers",
				model.Name, saved.Replicas, saved.Ranks)
		}
	}
	return nil
}

func configChanges(spec *history.Spec, before []byte) string {
	if before == nil {
		return "its earlier config.yaml is gone"
	}
	changes, err := diffConfigs(spec, before)
	if err != nil {
		return fmt.Sprintf("its earlier config cannot be compared (%v)", err)
	}
	if len(changes) == 0 {
		return "the config is unchanged"
	}
	// Events reach the dashboard and the heads' logs, and more readers than a private pipeline has.
	was, is := disclosed(before), disclosed([]byte(spec.Config))
	for i, change := range changes {
		key, _, _ := strings.Cut(change, ": ")
		if path := strings.Split(key, "."); spec.Private || strings.Contains(key, `\`) || hides(was, path) || hides(is, path) {
			changes[i] = key
		}
	}
	return "changed: " + strings.Join(changes, ", ")
}

func diffConfigs(spec *history.Spec, before []byte) (_ []string, err error) {
	var parsed [2]*pipefile.File
	for i, text := range [][]byte{before, []byte(spec.Config)} {
		if parsed[i], err = pipefile.Parse(pipefile.Source{Path: runfolder.ConfigFile(spec.Out), Name: "config.yaml", Text: text}); err != nil {
			return nil, err
		}
	}
	return pipefile.Diff(parsed[0], parsed[1]), nil
}

func disclosed(config []byte) any {
	var values map[string]any
	if yaml.Unmarshal(config, &values) != nil {
		return disclose.Hidden
	}
	return disclose.Settings(values)
}

// hides reports whether any of the value at a path has been kept in.
func hides(value any, path []string) bool {
	if len(path) == 0 {
		return strings.Contains(fmt.Sprint(value), disclose.Hidden)
	}
	switch value := value.(type) {
	case map[string]any:
		return hides(value[path[0]], path[1:])
	case []any:
		at, err := strconv.Atoi(path[0])
		return err != nil || at < len(value) && hides(value[at], path[1:])
	}
	return value == disclose.Hidden
}
