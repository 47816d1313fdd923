// Package planner joins a pipeline file with what its actors declare and its data
// holds, into the plan that heads store and run. It does no I/O.
package planner

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/internal/base/pipefile"
)

// The models that a plan adds to the file's.
const (
	readerModel     = "_data"
	evalReaderModel = "_eval_data"
	writerModel     = "_rows"

	builtinDeadline = time.Hour
)

const (
	// ReportModel sums up columns for the run as a whole, so its metrics go without its name.
	ReportModel = "_report"
	// SinkModel is told of each committed step, and passes its metrics on.
	SinkModel = "_wandb"
	// EvaluationPrefix starts the names of an evaluation's stages.
	EvaluationPrefix = "eval:"
)

// Inspection is what the built-in reader finds in the data.
type Inspection struct {
	Records int64         `json:"records"`
	Columns []spec.Column `json:"columns"`
	Digest  string        `json:"digest"`
	// Sources counts the values of the column data_source. It is 0 if there are too many to report by.
	Sources int `json:"sources"`
	// Parts, Commits and Warnings are those of [Data].
	Parts    []Part            `json:"parts"`
	Commits  map[string]string `json:"commits"`
	Warnings []string          `json:"warnings"`
}

// Facts is what compiling needs to know beyond the file.
type Facts struct {
	// Actors describes each model's actor, by the model's name.
	Actors map[string]spec.Actor
	// Inspect runs the reader's method "inspect".
	Inspect func(reader Model) (Inspection, error)
	// Commits has those that the data must keep to, by its key in the file. Other data on the hub is read as it is now.
	Commits map[string]map[string]string
	// Out is the run folder. RowsFile is where rows are saved, and SamplesDir where samples wait for their step's commit.
	Out, RowsFile, SamplesDir string
}

type compiler struct {
	Facts
	file *pipefile.File
	plan *Plan
	errs []error
}

func (c *compiler) errorf(key, format string, args ...any) {
	c.errs = append(c.errs, c.file.Errorf(key, format, args...))
}

func subKey(parent string, child any) string { return fmt.Sprint(parent, ".", child) }

// Compile checks the file against its actors and data, and works out the edges
// between its stages. Its errors are like those of [pipefile.Parse].
func Compile(f *pipefile.File, facts Facts) (*Plan, error) {
	c := &compiler{Facts: facts, file: f, plan: &Plan{
		Name: f.Name, Seed: f.Seed, MaxSteps: int64(f.Steps), MaxStaleness: int64(f.MaxStaleness), Deterministic: f.Deterministic,
		Priority: f.Priority, Checkpoint: f.Checkpoint, Retries: f.Retries, Setup: f.Setup, Dir: f.WorkDir, Report: f.Report, Profile: f.Profile,
		StopWhen: f.StopWhen,
	}}
	c.plan.Best, c.plan.Stop = f.Goals()
	phases := []func(){c.addModels, c.addSink}
	if f.Flow != nil { // see [pipefile.File.KeepEvaluation]
		step := c.newFlow(&c.plan.Flow, "", f.Data.Files, f.Flow)
		phases = append(phases, step.addStages, step.checkTraining, step.addWriter, step.connect, step.checkNeeds, step.checkSequences, step.checkGoals, step.addSamples, step.sort, step.checkRefill, step.addSourceReports, c.countPrompts)
	}
	if e := f.Evaluation; e != nil {
		c.plan.Evaluation = &Evaluation{EverySteps: int64(e.EverySteps), AtStart: e.AtStart, SavesRows: e.SaveRows}
		evaluation := c.newFlow(&c.plan.Evaluation.Flow, "evaluation.", e.Data, e.Flow)
		phases = append(phases, evaluation.addStages, evaluation.addEvaluationReport, evaluation.addEvaluationWriter,
			evaluation.connect, evaluation.checkNeeds, evaluation.checkSequences, evaluation.checkGoals, evaluation.addSamples, evaluation.sort, c.countHeldOut)
	}
	for _, phase := range phases {
		if phase(); len(c.errs) > 0 {
			return nil, errors.Join(c.errs...)
		}
	}
	return c.plan, nil
}

func (c *compiler) countPrompts() {
	given, data := c.file.Data, &c.plan.Data
	data.PromptsPerStep, data.SamplesPerPrompt, data.Shuffle = int64(given.PromptsPerStep), given.SamplesPerPrompt, given.Shuffle
	if given.Epochs > 0 || c.file.Steps == 0 {
		data.Limit = int64(max(given.Epochs, 1)) * data.Records
	}
	c.plan.CountSteps(0, 0)
}

func (c *compiler) countHeldOut() {
	given, data := c.file.Evaluation, &c.plan.Evaluation.Data
	data.PromptsPerStep, data.SamplesPerPrompt = data.Records, given.SamplesPerPrompt
	if data.Shuffle = given.Prompts > 0 && int64(given.Prompts) < data.Records; data.Shuffle {
		data.PromptsPerStep = int64(given.Prompts)
	}
	if rows := data.PromptsPerStep * int64(data.SamplesPerPrompt); rows > pipefile.MaxRows {
		c.errorf("evaluation.data.path", "the evaluation has %d rows, above the limit of %d; take a subset with evaluation.prompts", rows, pipefile.MaxRows)
	}
}

// ModelOf returns a model as a plan holds it, with only a name for a description.
func ModelOf(m pipefile.Model) Model {
	return Model{
		Name: m.Name, Kind: m.Actor.Kind, Path: m.Actor.Path, Actor: spec.Actor{Name: m.Actor.Name},
		Config: objectJSON(m.Config), Env: m.Env, Python: m.Python, Replicas: m.Replicas, Ranks: m.Ranks,
		Collective: m.Collective, Trains: m.Trains, WeightsFrom: m.WeightsFrom, OwnChannel: m.Sync == "channel",
		Resources: m.Resources, On: m.On, Colocate: m.Colocate, Spread: m.Spread, SeeGroupDevices: m.SeeGroupDevices, StartTimeout: m.StartTimeout,
	}
}

// ArgsOf returns a stage's args as its method receives them.
func ArgsOf(s pipefile.Stage) []byte { return objectJSON(s.Args) }

func objectJSON(object map[string]any) json.RawMessage {
	if len(object) == 0 {
		return nil
	}
	encoded, _ := json.Marshal(object) // Parse admits only what JSON can hold
	return encoded
}

func builtinModel(name, actor string, config map[string]any) Model {
	return Model{Name: name, Kind: "builtin", Actor: spec.Actor{Name: actor}, Config: objectJSON(config), Replicas: 1, Ranks: 1, StartTimeout: builtinDeadline}
}

func (c *compiler) addModels() {
	for _, model := range c.file.Models {
		planned := ModelOf(model)
		planned.Actor = c.Actors[model.Name]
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
		if model.Trains && c.file.Checkpoint.Best != "" {
			c.requireHook("checkpoint.best", &model, spec.Checkpoints)
		}
		if model.Colocate != "" {
			c.requireHook(key+".colocate", &model, spec.Offloads)
		}
		if model.Colocate != "" && model.Resources.GPUs == 0 {
			c.errorf(key+".colocate", "%s has no GPUs to take turns on; give it resources.gpus", model.Name)
		}
	}
}

func (c *compiler) requireHook(key string, model *Model, hook spec.Hook) {
	missing := map[spec.Hook]string{
		spec.Checkpoints: "save and load hooks", spec.Offloads: "offload and onload hooks",
		spec.ExportsWeights: "hook to export weights", spec.ImportsWeights: "hook to import weights",
		spec.SendsWeights: "hook to send weights", spec.ReceivesWeights: "hook to receive weights",
	}
	if !model.Actor.Has(hook) {
		c.errorf(key, "the actor %s of %s has no %s; add that to the actor, or remove this key", model.Actor.Name, model.Name, missing[hook])
	}
}

// DataKey returns the key in the pipeline of the data that a reader reads.
func DataKey(reader Model) string {
	if reader.Name == evalReaderModel {
		return "evaluation.data"
	}
	return "data"
}
