package pipeline

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/suggest"
)

// The models that a plan adds to the file's.
const (
	readerModel = "_data"
	writerModel = "_rows"

	builtinDeadline = time.Hour
)

// Dataset is what the built-in reader finds in a data file.
type Dataset struct {
	Records int64         `json:"records"`
	Columns []spec.Column `json:"columns"`
}

// Facts is what compiling needs to know beyond the file.
type Facts struct {
	// Actors describes each model's actor, by the model's name.
	Actors map[string]spec.Actor
	// Inspect runs the reader's method "inspect".
	Inspect func(reader PlannedModel) (Dataset, error)
	// RowsFile is where rows are saved.
	RowsFile string
}

// compiler holds stages in the file's order, after the reader, until it sorts them.
type compiler struct {
	file *File
	plan *Plan
	errs []error
}

func (c *compiler) errorf(key, format string, args ...any) {
	c.errs = append(c.errs, c.file.Errorf(key, format, args...))
}

func stageKey(stage int, key string) string { return fmt.Sprintf("flow.%d.%s", stage-1, key) }

// Compile checks the file against its actors and data, and works out the edges
// between its stages. Its errors are like those of [Parse].
func (f *File) Compile(facts Facts) (*Plan, error) {
	c := &compiler{file: f, plan: &Plan{
		Name: f.Name, Seed: f.Seed, Steps: int64(f.Steps), MaxStaleness: int64(f.MaxStaleness), Deterministic: f.Deterministic,
		Priority: f.Priority, Checkpoint: f.Checkpoint, Retries: f.Retries, Setup: f.Setup, Dir: f.Dir,
		Data: PlannedData{
			Path: f.Data.Path, PromptsPerStep: int64(f.Data.PromptsPerStep), SamplesPerPrompt: f.Data.SamplesPerPrompt,
			Shuffle: f.Data.Shuffle, OnePass: f.Steps == 0,
		},
		Stages: []PlannedStage{{Name: "data", Model: readerModel, Method: spec.Method{Name: "read", Scope: spec.BatchScope}, Deadline: builtinDeadline}},
	}}
	for _, phase := range []func(Facts){c.addModels, c.addStages, c.checkTraining, c.addWriter, c.connect, c.sort} {
		if phase(facts); len(c.errs) > 0 {
			return nil, errors.Join(c.errs...)
		}
	}
	return c.plan, nil
}

// Planned returns the model as a plan holds it, with only a name for a description.
func (m *Model) Planned() PlannedModel {
	return PlannedModel{
		Name: m.Name, Kind: m.Actor.Kind, Path: m.Actor.Path, Actor: spec.Actor{Name: m.Actor.Name},
		Config: objectJSON(m.Config), Env: m.Env, Python: m.Python, Replicas: m.Replicas, Ranks: m.Ranks,
		Collective: m.Collective, Trains: m.Trains, WeightsFrom: m.WeightsFrom, OwnChannel: m.Sync == "channel",
		Resources: m.Resources, On: m.On, Colocate: m.Colocate, Spread: m.Spread, SeeGroupDevices: m.SeeGroupDevices, StartTimeout: m.StartTimeout,
	}
}

// ArgsJSON returns the stage's args as its method receives them.
func (s Stage) ArgsJSON() []byte { return objectJSON(s.Args) }

func objectJSON(object map[string]any) json.RawMessage {
	if len(object) == 0 {
		return nil
	}
	encoded, _ := json.Marshal(object) // Parse admits only what JSON can hold
	return encoded
}

func builtinModel(name, actor string, config map[string]any) PlannedModel {
	return PlannedModel{Name: name, Kind: "builtin", Actor: spec.Actor{Name: actor}, Config: objectJSON(config), Replicas: 1, Ranks: 1, StartTimeout: builtinDeadline}
}

func (c *compiler) addModels(facts Facts) {
	for _, model := range c.file.Models {
		planned := model.Planned()
		planned.Actor = facts.Actors[model.Name]
		planned.Actor.Name = model.Actor.Name
		c.plan.Models = append(c.plan.Models, planned)
	}
	for _, model := range c.plan.Models {
		key := "models." + model.Name
		if source := c.plan.Model(model.WeightsFrom); source != nil && model.OwnChannel {
			c.requireHook(key+".sync", source, spec.SendsWeights)
			c.requireHook(key+".sync", &model, spec.ReceivesWeights)
		} else if source != nil {
			c.requireHook(key+".weights_from", source, spec.ExportsWeights)
			c.requireHook(key+".weights_from", &model, spec.ImportsWeights)
		}
		if model.Trains && c.file.Checkpoint.EverySteps > 0 {
			c.requireHook("checkpoint.every_steps", &model, spec.Checkpoints)
		}
		if model.Colocate != "" {
			c.requireHook(key+".colocate", &model, spec.Offloads)
		}
		if model.Colocate != "" && model.Resources.GPUs == 0 {
			c.errorf(key+".colocate", "%s has no GPUs to take turns on; give it resources.gpus", model.Name)
		}
	}
}

func (c *compiler) requireHook(key string, model *PlannedModel, hook spec.Hook) {
	missing := map[spec.Hook]string{
		spec.Checkpoints: "save and load hooks", spec.Offloads: "offload and onload hooks",
		spec.ExportsWeights: "hook to export weights", spec.ImportsWeights: "hook to import weights",
		spec.SendsWeights: "hook to send weights", spec.ReceivesWeights: "hook to receive weights",
	}
	if !model.Actor.Has(hook) {
		c.errorf(key, "the actor %s of %s has no %s; add that to the actor, or remove this key", model.Actor.Name, model.Name, missing[hook])
	}
}

func (c *compiler) addStages(Facts) {
	for i, stage := range c.file.Flow {
		modelName, methodName := stage.Target()
		model := c.plan.Model(modelName)
		method := model.Actor.Method(methodName)
		switch key := stageKey(i+1, "call"); {
		case method == nil:
			var names []string
			for _, m := range model.Actor.Methods {
				names = append(names, m.Name)
			}
			c.errorf(key, "%s (the actor %s) has no method %q; %s", modelName, model.Actor.Name, methodName, suggest.Hint(methodName, names))
		case method.Takes == spec.Values:
			c.errorf(key, "%s takes plain values, which only a driver program can pass; a stage's method takes columns", stage.Call)
		case method.Returns == spec.AnyColumns:
			c.errorf(key, "%s does not declare its output columns, so no edges can follow from them; declare them", stage.Call)
		case method.Mutates && !model.Trains:
			c.errorf(key, "%s changes its actor's state, which must then be kept safe; set `trains: true` on %s", stage.Call, modelName)
		default:
			c.addStage(stage, modelName, *method)
		}
	}
}

func (c *compiler) addStage(stage Stage, model string, method spec.Method) {
	index := len(c.plan.Stages)
	planned := PlannedStage{
		Name: stage.Name, Model: model, Method: method, Args: stage.ArgsJSON(), Deadline: stage.Deadline, Outputs: map[string]string{},
		Route: batching.Route{Kind: batching.RouteKind(stage.Route), WholeGroups: method.Scope == spec.GroupScope},
		Cast:  map[string]batching.DType{"f16": batching.F16, "bf16": batching.BF16}[stage.Cast],
	}
	c.checkRenames(index, "inputs", stage.Inputs, method.Inputs)
	c.checkRenames(index, "outputs", stage.Outputs, method.Outputs)
	for _, column := range method.Outputs {
		planned.Outputs[column.Name] = renamed(stage.Outputs, column.Name)
	}
	if method.Mutates && planned.Route.Kind == batching.Broadcast && c.plan.Model(model).Replicas > 1 {
		c.errorf(stageKey(index, "route"), "with broadcast, %s would train on each row once for every replica; choose split, stride or balance", stage.Call)
	}
	c.plan.Stages = append(c.plan.Stages, planned)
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

func (c *compiler) checkRenames(stage int, key string, renames map[string]string, columns []spec.Column) {
	for _, name := range slices.Sorted(maps.Keys(renames)) {
		if names := columnNames(columns); !slices.Contains(names, name) {
			c.errorf(stageKey(stage, key+"."+name), "the method has no %q among its %s (write METHOD_NAME: PIPELINE_NAME); %s", name, key, suggest.Hint(name, names))
		}
	}
}

func (c *compiler) checkTraining(Facts) {
	for _, model := range c.plan.Models {
		switch updates := c.updatesOf(model.Name); {
		case model.Trains && len(updates) == 0:
			c.errorf("models."+model.Name+".trains", "%s trains, but no stage calls a method of it that mutates; add one to the flow, or mark the method as mutating", model.Name)
		case len(updates) > 1:
			c.errorf(stageKey(updates[1], "call"), "%s is already updated by %s, and a step updates a model once; do both in one method", model.Name, c.plan.Stages[updates[0]].Name)
		}
	}
}

func (c *compiler) updatesOf(model string) (stages []int) {
	for i, stage := range c.plan.Stages {
		if stage.Model == model && stage.Method.Mutates {
			stages = append(stages, i)
		}
	}
	return stages
}

// addWriter saves rows through a training model, whose state is its place in the file. So each row is saved once.
func (c *compiler) addWriter(facts Facts) {
	if !c.file.SaveRows {
		return
	}
	writer := builtinModel(writerModel, "row-writer", map[string]any{"path": facts.RowsFile})
	writer.Trains, writer.Collective, writer.Actor.Hooks = true, true, []spec.Hook{spec.Checkpoints}
	c.plan.Models = append(c.plan.Models, writer)
	c.plan.Stages = append(c.plan.Stages, PlannedStage{
		Name: "save_rows", Model: writerModel, Deadline: builtinDeadline,
		Method: spec.Method{Name: "write", Takes: spec.AnyColumns, Scope: spec.BatchScope, Mutates: true},
	})
}
