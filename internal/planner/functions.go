package planner

import (
	"maps"
	"slices"
	"strings"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/suggest"
)

// A reward function may return keys that it has not declared. One that the file
// names or that a stage reads becomes an output. The rest travel in [spec.Extras].

// functionArgs tells the Python SDK what to make of those keys.
type functionArgs struct {
	// Outputs are the keys that are columns of their own.
	Outputs map[string]batching.Type `json:"outputs,omitempty"`
	// A key keeps its name if it is in Own, or if there is no other function and it is not in Taken. Else it gets Prefix.
	Own    []string `json:"own,omitempty"`
	Taken  []string `json:"taken,omitempty"`
	Alone  bool     `json:"alone,omitempty"`
	Prefix string   `json:"prefix"`
}

// functions returns the stages from first up to end that call one.
func (c *flowCompiler) functions(first, end int) (stages []int) {
	for i := first; i < end; i++ {
		if c.Stages[i].Method.Function != nil {
			stages = append(stages, i)
		}
	}
	return stages
}

// declareNamed adds to a function's columns those that the file renames.
func (c *flowCompiler) declareNamed(method *spec.Method, stage origin) {
	if method.Function == nil {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(stage.Inputs)) {
		if slices.Contains(method.Function.Reads, name) && !slices.Contains(columnNames(method.Inputs), name) {
			method.Inputs = append(method.Inputs, spec.Column{Name: name})
		}
	}
	known := append(columnNames(method.Outputs), method.Function.Keys...)
	for _, key := range slices.Sorted(maps.Keys(stage.Outputs)) {
		switch hint := suggest.Hint(key, known); {
		case slices.Contains(columnNames(method.Outputs), key):
		case key == "score":
			c.errorf(stage.key+".outputs."+key, "a function's score is its output %q; write `outputs: {%[1]s: %s}`", known[0], stage.Outputs[key])
		case !slices.Contains(known, key) && strings.HasPrefix(hint, "did you mean"):
			c.errorf(stage.key+".outputs."+key, "the function has no %q among its outputs (write METHOD_NAME: PIPELINE_NAME); %s", key, hint)
		default:
			method.Outputs = append(slices.Clip(method.Outputs), spec.Column{Name: key})
		}
	}
}

// planExtras names the functions' keys, once all other columns are known.
func (c *flowCompiler) planExtras() {
	functions := c.functions(1, len(c.Stages))
	taken := append(c.columns.names(), "step", "evaluation") // a sample has those two
	for _, index := range functions {
		stage := &c.Stages[index]
		args := functionArgs{Outputs: map[string]batching.Type{}, Alone: len(functions) == 1, Prefix: stage.Outputs[stage.Method.Outputs[0].Name] + "/"}
		if args.Alone {
			args.Taken = taken
		}
		for _, key := range stage.Method.Function.Keys {
			name := args.Prefix + key
			if !slices.Contains(taken, key) && !slices.ContainsFunc(functions, func(other int) bool { return other != index && c.keepsKey(other, key) }) {
				name, args.Own = key, append(args.Own, key)
			}
			if stage.Outputs[key] == "" && !slices.Contains(taken, name) && c.isAskedFor(name, index) {
				stage.Method.Outputs, stage.Outputs[key] = append(slices.Clip(stage.Method.Outputs), spec.Column{Name: key}), name
				c.columns.writers[name] = []producer{{stage: index}}
			}
		}
		for i := 1; i < len(stage.Method.Outputs); i++ {
			if output := &stage.Method.Outputs[i]; !stage.records(output.Name) {
				args.Outputs[output.Name] = c.settleType(index, output)
			}
		}
		stage.Args = objectJSON(map[string]any{spec.Extras: args})
	}
}

// keepsKey reports whether a function has the key, and the file has not given it another name.
func (c *flowCompiler) keepsKey(index int, key string) bool {
	return slices.Contains(c.Stages[index].Method.Function.Keys, key) && c.origins[index].Outputs[key] == ""
}

// isAskedFor reports whether a stage that can follow the writer reads a column. An actor's optional input is not enough.
func (c *flowCompiler) isAskedFor(name string, writer int) bool {
	for i, stage := range c.Stages {
		if i == writer || i < writer && (c.LoopOf(i) == nil || c.LoopOf(i) != c.LoopOf(writer)) {
			continue
		}
		function := stage.Method.Function
		if function != nil && slices.Contains(function.Reads, name) || slices.ContainsFunc(stage.Method.Inputs, func(input spec.Column) bool {
			return renamed(c.origins[i].Inputs, input.Name) == name && (!input.Optional || input.Name != name || function != nil)
		}) {
			return true
		}
	}
	return false
}

// typeWanted returns the first type that a stage declares for a column, if any does.
func (c *flowCompiler) typeWanted(name string) batching.Type {
	for i, stage := range c.Stages {
		for _, input := range stage.Method.Inputs {
			switch {
			case renamed(c.origins[i].Inputs, input.Name) != name:
			case input.Kind != "":
				return batching.Type{Kind: input.Kind, DType: input.DType}
			case stage.Method.InputsFrom != "" && c.plan.Model(stage.Model).Kind == "builtin": // weights, for a sum
				return batching.Type{Kind: batching.Dense}
			}
		}
	}
	return batching.Type{}
}

// settleType gives a key the type that its first reader declares, or else JSON. All calls then agree, whatever their rows hold.
func (c *flowCompiler) settleType(index int, output *spec.Column) batching.Type {
	name := c.Stages[index].Outputs[output.Name]
	switch output.Type = c.typeWanted(name); {
	case output.Kind != "":
	case c.Stages[index].Until == output.Name:
		output.Type = batching.Type{Kind: batching.Dense, DType: batching.Bool}
	default:
		output.Kind = batching.JSON
	}
	if output.DType.IsFloat() || output.DType == "" && (output.Kind == batching.Dense || output.Kind == batching.Ragged) {
		output.DType = batching.F64
	}
	for i, writer := range c.columns.writers[name] {
		if writer.stage == index {
			c.columns.writers[name][i].column = *output
		}
	}
	return output.Type
}

// connectExtras gives one of the plan's own stages all that the functions from first on return.
func (c *flowCompiler) connectExtras(index, first int) {
	reader := &c.Stages[index]
	for _, from := range c.functions(first, index) {
		stage := c.Stages[from]
		for _, output := range stage.Method.Outputs {
			name := stage.Outputs[output.Name]
			if !stage.records(output.Name) && !slices.ContainsFunc(reader.Inputs, func(e Edge) bool { return e.Name == name }) {
				reader.Inputs = append(reader.Inputs, c.producersOf(name, index)[0].edge(name, name))
			}
		}
		name := spec.Extras + stage.Name
		reader.Inputs = append(reader.Inputs, Edge{Name: name, Column: name, From: from, Stored: spec.Extras})
	}
}

// offeredTo tells whose columns a stage that takes any gets. A function gets those of the
// stages that it has to wait for, to have what it is known to read. So it runs beside the others.
func (c *flowCompiler) offeredTo(index int) func(stage int) bool {
	function := c.Stages[index].Method.Function
	if function == nil || c.LoopOf(index) != nil {
		return func(int) bool { return true }
	}
	awaited := map[int]bool{0: true}
	var await func(stage int)
	await = func(stage int) {
		if awaited[stage] {
			return
		}
		awaited[stage] = true
		for _, edge := range c.Stages[stage].Inputs {
			await(edge.From)
		}
		for other := 1; other < stage; other++ {
			if c.Stages[other].Method.Expands {
				await(other)
			}
		}
		if loop := c.LoopOf(stage); loop != nil {
			for other := loop.First; other <= loop.Last; other++ {
				await(other)
			}
		}
	}
	await(index)
	for _, name := range function.Reads {
		if from := c.producersOf(name, index)[0]; from.stage < index {
			await(from.stage)
		}
	}
	return func(stage int) bool { return awaited[stage] }
}
