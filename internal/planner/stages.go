package planner

import (
	"maps"
	"slices"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/base/suggest"
)

// flowCompiler holds one flow's stages in the file's order, after the reader, until it sorts them.
type flowCompiler struct {
	*compiler
	*Flow
	// section is "" for a step's flow, and "evaluation." for the other.
	section string
	files   pipefile.Files
	listed  []pipefile.Stage
	// origins has an entry for each of Stages.
	origins []origin
	columns columns
	// sources is that of the data's [Inspection].
	sources int
}

// origin is a stage as the file gives it. Those that the plan adds have none of its keys.
type origin struct {
	pipefile.Stage
	key string
	// part names the reward that it calls, where the file's stage calls several.
	part string
	// fallbacks has the column that an input reads if there is none of its own name.
	fallbacks map[string]string
	// showsFrom is set on a stage that reports or saves the columns of the stages from that one on.
	showsFrom int
}

func (c *compiler) newFlow(flow *Flow, section string, files pipefile.Files, listed []pipefile.Stage) *flowCompiler {
	fc := &flowCompiler{compiler: c, Flow: flow, section: section, files: files, listed: listed}
	flow.Data.Path = nameData(files)
	reader := readerModel
	if fc.evaluates() {
		reader = evalReaderModel
	}
	fc.addBuiltin("data", reader, spec.Method{Name: "read"})
	return fc
}

func (c *flowCompiler) evaluates() bool { return c.section != "" }

// stageErrorf reports a mistake at one of a stage's keys.
func (c *flowCompiler) stageErrorf(stage int, key, format string, args ...any) {
	c.errorf(subKey(c.origins[stage].key, key), format, args...)
}

func (c *flowCompiler) add(stage Stage, from origin) {
	if c.evaluates() {
		stage.Name = EvaluationPrefix + stage.Name
	}
	c.Stages, c.origins = append(c.Stages, stage), append(c.origins, from)
}

func (c *flowCompiler) addBuiltin(name, model string, method spec.Method) {
	method.Scope = spec.BatchScope
	c.add(Stage{Name: name, Model: model, Method: method, Deadline: builtinDeadline}, origin{key: c.section + "flow"})
}

func (c *flowCompiler) addStages() {
	for i, stage := range c.listed {
		if key := subKey(c.section+"flow", i); stage.Repeat != nil {
			c.addLoop(key, stage)
		} else {
			c.addCall(key, stage)
		}
	}
}

func (c *flowCompiler) addCall(key string, stage pipefile.Stage) {
	name, _ := stage.Target()
	if model := c.file.Model(name); model.Rewards != nil {
		c.addRewards(key, stage, model)
	} else {
		c.addMethod(origin{Stage: stage, key: key})
	}
}

func (c *flowCompiler) addMethod(stage origin) {
	modelName, methodName := stage.Target()
	model := c.plan.Model(modelName)
	method := model.Actor.Method(methodName)
	switch at := stage.key + ".call"; {
	case method == nil:
		c.errorf(at, "%s (the actor %s) has no method %q; %s", modelName, model.Actor.Name, methodName, suggest.Hint(methodName, methodNames(model.Actor)))
	case method.Takes == spec.Values:
		c.errorf(at, "%s takes plain values, which only a driver program can pass; a stage's method takes columns", stage.Call)
	case method.Returns == spec.AnyColumns:
		c.errorf(at, "%s does not declare its output columns, so no edges can follow from them; declare them", stage.Call)
	case method.Mutates && c.evaluates():
		c.errorf(at, "%s changes its actor's state, which an evaluation must leave alone; call a method that does not mutate", stage.Call)
	case method.Mutates && !model.Trains:
		c.errorf(at, "%s changes its actor's state, which must then be kept safe; set `trains: true` on %s", stage.Call, modelName)
	default:
		c.addStage(stage, model, *method)
	}
}

func methodNames(actor spec.Actor) (names []string) {
	for _, method := range actor.Methods {
		names = append(names, method.Name)
	}
	return names
}

func (c *flowCompiler) addStage(stage origin, model *Model, method spec.Method) {
	stage.fallbacks = preferNames(&method, &stage)
	c.leaveOut(&method, stage)
	uses := c.planUses(stage, model, &method)
	c.declareNamed(&method, stage)
	planned := Stage{
		Name: stage.Name, Model: model.Name, Method: withInputsFromArgs(method, stage.Args), Args: ArgsOf(stage.Stage), Outputs: map[string]string{},
		Route:          batching.Route{Kind: batching.RouteKind(stage.Route), WholeGroups: method.Scope == spec.GroupScope},
		MicroBatchRows: stage.MicroBatchRows, MicroBatchTokens: stage.MicroBatchTokens, RefillRounds: stage.RefillRounds,
		Deadline: stage.Deadline, OnDeadline: stage.OnDeadline,
		Cast: map[string]batching.DType{"f16": batching.F16, "bf16": batching.BF16}[stage.Cast],
	}
	if stage.Route == "queue" {
		planned.Route.Kind, planned.Queued = batching.Split, true
	}
	if uses != nil {
		planned.Uses, planned.Args, planned.MicroBatchRows = uses, nil, 1
	}
	for _, column := range method.Outputs {
		planned.Outputs[column.Name] = renamed(stage.Outputs, column.Name)
	}
	index := len(c.Stages)
	c.add(planned, stage)
	c.checkRenames(index, "inputs", stage.Inputs, planned.Method.Inputs)
	c.checkRenames(index, "outputs", stage.Outputs, method.Outputs)
	c.checkRoute(index, model)
	c.planPolicies(index, model)
}

// leaveOut takes from a method the optional inputs that the file maps to no column.
func (c *flowCompiler) leaveOut(method *spec.Method, stage origin) {
	method.Inputs = slices.DeleteFunc(method.Inputs, func(input spec.Column) bool {
		if renamed(stage.Inputs, input.Name) != "" {
			return false
		}
		if delete(stage.Inputs, input.Name); !input.Optional || method.Takes == spec.AnyColumns || isOn(stage.Args[input.NeededBy]) {
			c.errorf(stage.key+".inputs."+input.Name, "%s cannot do without its input %q; give it a column's name", stage.Name, input.Name)
		}
		return true
	})
}

// withInputsFromArgs declares the columns that one of a method's args names, so that it is given no others.
func withInputsFromArgs(method spec.Method, args map[string]any) spec.Method {
	if method.InputsFrom == "" {
		return method
	}
	var names []string
	switch arg := args[method.InputsFrom].(type) {
	case map[string]any:
		names = slices.Sorted(maps.Keys(arg))
	case []any:
		for _, item := range arg {
			name, _ := item.(string) // the actor has refused anything else
			names = append(names, name)
		}
	case string:
		names = []string{arg}
	}
	method.Takes, method.Inputs = spec.Columns, slices.Clone(method.Inputs)
	for _, name := range names {
		if !slices.Contains(columnNames(method.Inputs), name) {
			method.Inputs = append(method.Inputs, spec.Column{Name: name})
		}
	}
	return method
}

func renamed(names map[string]string, name string) string {
	if other, ok := names[name]; ok {
		return other
	}
	return name
}

func columnNames(columns []spec.Column) []string {
	names := make([]string, len(columns))
	for i, column := range columns {
		names[i] = column.Name
	}
	return names
}

func (c *flowCompiler) checkRenames(stage int, key string, renames map[string]string, columns []spec.Column) {
	for _, name := range slices.Sorted(maps.Keys(renames)) {
		if names := columnNames(columns); !slices.Contains(names, name) {
			c.stageErrorf(stage, key+"."+name, "the method has no %q among its %s (write METHOD_NAME: PIPELINE_NAME); %s", name, key, suggest.Hint(name, names))
		}
	}
}

func (c *flowCompiler) checkRoute(index int, model *Model) {
	stage := &c.Stages[index]
	budget := "micro_batch_rows"
	if stage.MicroBatchRows == 0 {
		budget = "micro_batch_tokens"
	}
	switch cut := stage.MicroBatchRows > 0 || stage.MicroBatchTokens > 0; {
	case stage.Method.Mutates && stage.Route.Kind == batching.Broadcast && model.Replicas > 1:
		c.stageErrorf(index, "route", "with broadcast, %s would train on each row once for every replica; choose split, stride or balance", stage.Name)
	case stage.Queued && model.Collective:
		c.stageErrorf(index, "route", "the replicas of %s work in step, so none is free before the others; choose balance", model.Name)
	case cut && stage.Method.Mutates:
		c.stageErrorf(index, budget, "%s gets its share of a step in one call, and cuts that up itself; move %s under args", stage.Name, budget)
	case cut && stage.Method.Scope == spec.BatchScope:
		c.stageErrorf(index, budget, "%s must see all of a step's rows together; remove %s", stage.Name, budget)
	}
}

func (c *flowCompiler) checkTraining() {
	for _, model := range c.plan.Models {
		switch updates := c.updatesOf(model.Name); {
		case model.Trains && len(updates) == 0:
			c.errorf("models."+model.Name+".trains", "%s trains, but no stage calls a method of it that mutates; add one to the flow, or mark the method as mutating", model.Name)
		case len(updates) > 1:
			c.stageErrorf(updates[1], "call", "%s is already updated by %s, and a step updates a model once; do both in one method", model.Name, c.Stages[updates[0]].Name)
		}
	}
}

func (c *flowCompiler) updatesOf(model string) (stages []int) {
	for i, stage := range c.Stages {
		if stage.Model == model && stage.Method.Mutates {
			stages = append(stages, i)
		}
	}
	return stages
}

// checkRefill runs once the stages are sorted, since it depends on whose rows they work on.
func (c *flowCompiler) checkRefill() {
	refiller := c.Refiller()
	for i, stage := range c.Stages {
		switch {
		case stage.RefillRounds > 0 && !stage.Method.Expands:
			c.stageErrorf(i, "refill_rounds", "%s keeps all of its rows, so there is nothing to refill; put refill_rounds on the stage that filters", stage.Name)
		case stage.RefillRounds > 0 && i != refiller:
			c.stageErrorf(i, "refill_rounds", "%s already refills the step; keep refill_rounds on the last filter alone", c.Stages[refiller].Name)
		case stage.Method.Mutates && stage.RowsOf < refiller:
			c.stageErrorf(i, "call", "%s would update %s in every round of refills; list it after %s", stage.Name, stage.Model, c.Stages[refiller].Name)
		}
	}
}

// addWriter saves rows through a training model, whose state is its place in the file. So each row is saved once.
func (c *flowCompiler) addWriter() {
	if !c.file.SaveRows {
		return
	}
	writer := builtinModel(writerModel, "row-writer", map[string]any{"path": c.RowsFile})
	writer.Trains, writer.Collective, writer.Actor.Hooks = true, true, []spec.Hook{spec.Checkpoints}
	c.plan.Models = append(c.plan.Models, writer)
	c.addBuiltin("save_rows", writerModel, spec.Method{Name: "write", Takes: spec.AnyColumns, Mutates: true})
	c.origins[len(c.origins)-1].showsFrom = 1
}
