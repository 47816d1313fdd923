package planner

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/base/suggest"
)

// May reports whether the stage has this policy, for missed deadlines, for errors, or for rows that its method cannot take.
func (s *Stage) May(policy pipefile.Policy) bool {
	return s.OnDeadline == policy || s.OnError == policy || policy == pipefile.DropGroup && s.Method.Drops
}

// GivesUp reports whether a policy lets the run go on without some rows' results.
func GivesUp(policy pipefile.Policy) bool {
	return policy == pipefile.DropGroup || policy == pipefile.UseDefaults
}

// planPolicies checks what a stage does with rows that hang or raise errors.
func (c *flowCompiler) planPolicies(index int, model *Model) {
	stage := &c.Stages[index]
	if policy := c.origins[index].OnError; GivesUp(policy) {
		stage.OnError = policy
	}
	const inStep = "each call of %s reaches all replicas of %s, so no row can be given up alone; choose %s"
	switch together := model.Collective || stage.Route.Kind == batching.Broadcast; {
	case together && GivesUp(stage.OnDeadline):
		c.stageErrorf(index, "on_deadline", inStep, stage.Name, model.Name, "retry or fail")
	case together && GivesUp(stage.OnError):
		c.stageErrorf(index, "on_error", inStep, stage.Name, model.Name, "fail")
	}
}

// planDefaults runs once the types of the stage's outputs are settled.
func (c *flowCompiler) planDefaults(index int) {
	stage, defaults, key := &c.Stages[index], c.origins[index].Defaults, "on_deadline"
	if !stage.May(pipefile.UseDefaults) {
		return
	}
	if stage.OnDeadline != pipefile.UseDefaults {
		key = "on_error"
	}
	if stage.Method.Expands {
		c.stageErrorf(index, key, "%s makes new rows, which no default can stand for; choose drop", stage.Name)
		return
	}
	outputs := slices.Sorted(maps.Values(stage.Outputs))
	for _, name := range slices.Sorted(maps.Keys(defaults)) {
		if !slices.Contains(outputs, name) {
			c.stageErrorf(index, "defaults."+name, "%s writes no column %q; %s", stage.Name, name, suggest.Hint(name, outputs))
			return
		}
	}
	stage.Defaults = make(map[string]json.RawMessage)
	if stage.Method.Function != nil {
		stage.Defaults[spec.Extras] = json.RawMessage(`""`)
	}
	for i, column := range stage.Method.Outputs {
		name := stage.Outputs[column.Name]
		value, given := defaults[name]
		if isText := column.Name == "messages" || column.Name == "response"; !given && (stage.records(column.Name) || stage.Uses != nil && isText) {
			value, given = emptyRecord(column), true
		}
		stage.Defaults[column.Name], _ = json.Marshal(value) // Parse admits only what JSON can hold
		_, err := Constant(stage.Defaults[column.Name], column.Type)
		if mayLack := stage.Method.Function != nil && i > 0 && err == nil; !given && !mayLack {
			c.stageErrorf(index, key, "%s writes %q, which has no default; add `defaults: {%[2]s: VALUE}`, or choose drop", stage.Name, name)
		} else if err != nil {
			c.stageErrorf(index, "defaults."+name, "the default for %q %v", name, err)
		}
	}
}
