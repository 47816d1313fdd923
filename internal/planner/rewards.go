package planner

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/base/suggest"
)

const rewardColumn = "reward"

// part is one reward's share of a call to a model with rewards.
type part struct {
	pipefile.Reward
	method *spec.Method
}

// reads returns the names that a stage's inputs can have for it.
func (p part) reads() (names []string) {
	for _, input := range p.method.Inputs {
		names = append(names, input.Name, cmp.Or(input.Prefers, input.Name))
	}
	if p.method.Function != nil {
		names = append(names, p.method.Function.Reads...)
	}
	return names
}

// others returns what it is known to write beside its reward.
func (p part) others() []string {
	names := columnNames(p.method.Outputs)
	if p.method.Function != nil {
		names = append(names, p.method.Function.Keys...)
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == rewardColumn })
}

// addRewards adds a stage for each of a model's rewards, and one for their sum.
func (c *flowCompiler) addRewards(key string, stage pipefile.Stage, model *pipefile.Model) {
	parts := c.partsOf(model)
	if len(parts) < len(model.Rewards) {
		return
	}
	total, weights := renamed(stage.Outputs, rewardColumn), map[string]any{}
	known := map[string][]string{"outputs": {rewardColumn}, "defaults": {total}}
	var calls []pipefile.Stage
	for _, p := range parts {
		call, column := p.StageFor(stage), renamed(stage.Outputs, p.Name)
		call.RefillRounds, call.Cast, weights[column] = 0, "", p.Weight
		call.Inputs, call.Outputs = only(stage.Inputs, p.reads()), map[string]string{rewardColumn: column}
		written := []string{column}
		for _, name := range p.others() {
			long := p.Name + "/" + name
			isShared := slices.ContainsFunc(parts, func(other part) bool { return other.Name != p.Name && slices.Contains(other.others(), name) })
			if given := cmp.Or(stage.Outputs[long], stage.Outputs[name]); given != "" {
				call.Outputs[name] = given
			} else if isShared && p.method.Function == nil { // a function's keys are told apart later
				call.Outputs[name] = long
			}
			written, known["outputs"] = append(written, renamed(call.Outputs, name)), append(known["outputs"], name, long)
		}
		call.Defaults = only(stage.Defaults, written)
		if _, own := call.Defaults[column]; !own {
			if value, given := stage.Defaults[total]; given {
				call.Defaults[column] = value
			}
		}
		known["inputs"], known["outputs"], known["defaults"] = append(known["inputs"], p.reads()...), append(known["outputs"], p.Name), append(known["defaults"], written...)
		calls = append(calls, call)
	}
	before := len(c.errs)
	c.checkShared(key, "inputs", maps.Keys(stage.Inputs), known, stage.Name)
	c.checkShared(key, "outputs", maps.Keys(stage.Outputs), known, stage.Name)
	c.checkShared(key, "defaults", maps.Keys(stage.Defaults), known, stage.Name)
	if len(c.errs) > before {
		return
	}
	for i, call := range calls {
		c.addMethod(origin{Stage: call, key: key, part: parts[i].Name})
	}
	c.addMethod(origin{key: key, Stage: pipefile.Stage{
		Call: model.Name + ".weighted_sum", Name: stage.Name, Args: map[string]any{"weights": weights}, Outputs: map[string]string{rewardColumn: total},
		Route: "split", MicroBatchRows: stage.MicroBatchRows, Cast: stage.Cast, RefillRounds: stage.RefillRounds, Deadline: builtinDeadline, OnDeadline: pipefile.Retry,
	}})
}

func (c *flowCompiler) partsOf(model *pipefile.Model) (parts []part) {
	for _, reward := range model.Rewards {
		actor, at := c.plan.Model(reward.Name).Actor, "models."+reward.Name+".method"
		switch method := actor.Method(reward.Method); {
		case method == nil:
			c.errorf(at, "%s (the actor %s) has no method %q; give it the `method` that scores, and %s", reward.Name, actor.Name, reward.Method, suggest.Hint(reward.Method, methodNames(actor)))
		case !slices.Contains(columnNames(method.Outputs), rewardColumn):
			c.errorf(at, "%s.%s writes no column %q for %s to add up; give %[1]s a `method` that does", reward.Name, reward.Method, rewardColumn, model.Name)
		default:
			parts = append(parts, part{reward, method})
		}
	}
	return parts
}

// checkShared refuses the names under one of a stage's keys that none of its rewards has.
func (c *flowCompiler) checkShared(key, section string, given iter.Seq[string], known map[string][]string, stage string) {
	names := slices.Compact(slices.Sorted(slices.Values(known[section])))
	for _, name := range slices.Sorted(given) {
		if !slices.Contains(names, name) {
			c.errorf(key+"."+section+"."+name, "the rewards of %s have no %q among their %s; %s", stage, name, section, cmp.Or(suggest.Hint(name, names), "remove it"))
		}
	}
}

func only[V any](all map[string]V, names []string) map[string]V {
	kept := map[string]V{}
	for name, value := range all {
		if slices.Contains(names, name) {
			kept[name] = value
		}
	}
	return kept
}

// isBeside reports whether two stages are rewards of one call. Those do not see each other's
// columns, so a reward may have the name of a column in the data that it, or another, reads.
func (c *flowCompiler) isBeside(a, b int) bool {
	return max(a, b) < len(c.origins) && c.origins[a].part != "" && c.origins[b].part != "" && c.origins[a].key == c.origins[b].key
}
