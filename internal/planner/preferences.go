package planner

import (
	"maps"
	"slices"

	"github.com/callboard/callboard/actor/spec"
)

// An input with [spec.Column.Prefers] reads what the file names for it, else the column that it prefers, else the one of its name.

// preferNames gives such inputs their preferred names. It returns the other column of each that the file leaves open.
func preferNames(method *spec.Method, stage *origin) (fallbacks map[string]string) {
	declared := method.Inputs
	method.Inputs, fallbacks = slices.Clone(declared), map[string]string{}
	given := stage.Inputs
	stage.Inputs = map[string]string{}
	maps.Copy(stage.Inputs, given)
	for i, input := range declared {
		if input.Prefers == "" {
			continue
		}
		method.Inputs[i].Name, method.Inputs[i].Prefers = input.Prefers, ""
		nameIsTaken := slices.ContainsFunc(declared, func(other spec.Column) bool { return other.Name == input.Name && other.Prefers == "" })
		switch {
		case given[input.Prefers] != "":
		case given[input.Name] != "" && !nameIsTaken:
			stage.Inputs[input.Prefers] = given[input.Name]
			delete(stage.Inputs, input.Name)
		default:
			fallbacks[input.Prefers] = renamed(given, input.Name)
		}
	}
	return fallbacks
}

// isSampled reports whether a column is what a model wrote, for which nothing in the data can stand.
func isSampled(column string) bool { return column == "response" || column == "response_tokens" }

// wantedFor returns what the reader is to deliver for an input, if anything.
func (c *flowCompiler) wantedFor(index int, input spec.Column) (wanted spec.Column, ok bool) {
	fromData := func(name string) bool { return c.producersOf(name, index)[0].stage == 0 }
	fallback := c.origins[index].fallbacks[input.Name]
	if input.Unless = renamed(c.origins[index].Inputs, input.Unless); !fromData(input.Unless) {
		input.Unless = ""
	}
	switch input.Name = renamed(c.origins[index].Inputs, input.Name); {
	case !fromData(input.Name):
		return input, false
	case fallback == "":
	case fromData(fallback):
		input.Name, input.Prefers = fallback, input.Name
	default:
		input.Optional = true
		return input, !isSampled(fallback)
	}
	return input, true
}

// settlePreferences runs once the data's columns are known.
func (c *flowCompiler) settlePreferences(index int) {
	from := &c.origins[index]
	for _, name := range slices.Sorted(maps.Keys(from.fallbacks)) {
		fallback := from.fallbacks[name]
		preferred, other := c.producersOf(name, index)[0], c.producersOf(fallback, index)[0]
		switch {
		case !preferred.exists():
			from.Inputs[name] = fallback
		case preferred.stage == 0 && other.stage > 0 && isSampled(fallback):
			c.stageErrorf(index, "call", "%s reads %q, which could be the column of that name in %s, or the %q that %s writes; say which, as in `inputs: {%[2]s: %[4]s}`",
				c.Stages[index].Name, name, c.Data.Path, fallback, c.Stages[other.stage].Name)
		}
	}
}
