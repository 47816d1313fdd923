package planner

import (
	"encoding/json"
	"iter"
	"slices"
	"time"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/pipefile"
)

// WeightVersionColumn says which version of the weights made a row. It is the
// number of steps that had been trained into them.
const WeightVersionColumn = "weight_version"

// Plan is a checked pipeline, with all that is needed to run it. Heads store its JSON form.
type Plan struct {
	Name string `json:"name"`
	Seed uint64 `json:"seed"`
	// Steps is an upper bound if refills may use the data up sooner. MaxSteps is the file's `steps`.
	Steps    int64 `json:"steps"`
	MaxSteps int64 `json:"max_steps,omitempty"`
	// Models includes those that read the data and save the rows. Their names start with an underscore.
	Models []Model `json:"models"`
	Flow
	Evaluation    *Evaluation         `json:"evaluation,omitempty"`
	MaxStaleness  int64               `json:"max_staleness"`
	Deterministic bool                `json:"deterministic,omitempty"`
	Priority      int                 `json:"priority,omitempty"`
	Checkpoint    pipefile.Checkpoint `json:"checkpoint"`
	// Best is the goal of checkpoint.best, and Stop that of StopWhen.
	Best     pipefile.Goal      `json:"best,omitzero"`
	Stop     pipefile.Goal      `json:"stop,omitzero"`
	StopWhen *pipefile.StopWhen `json:"stop_when,omitempty"`
	Report   pipefile.Report    `json:"report"`
	Profile  *pipefile.Profile  `json:"profile,omitempty"`
	Retries  pipefile.Retries   `json:"retries"`
	Setup    []pipefile.Command `json:"setup,omitempty"`
	Dir      string             `json:"dir"`
}

// Flow is the data and stages of a step, or of an evaluation.
type Flow struct {
	Data Data `json:"data"`
	// Stages come after all that they wait for. The first reads the data.
	Stages []Stage `json:"stages"`
	Loops  []Loop  `json:"loops,omitempty"`
}

// Evaluation is a [pipefile.Evaluation] and its edges.
type Evaluation struct {
	Flow
	EverySteps int64 `json:"every_steps"`
	AtStart    bool  `json:"at_start,omitempty"`
	SavesRows  bool  `json:"saves_rows,omitempty"`
}

// Follows reports whether a step is evaluated even if it is not the last.
func (e *Evaluation) Follows(step int64) bool { return e.EverySteps > 0 && step%e.EverySteps == 0 }

// OnlyEvaluates reports whether the run has no steps of its own, and evaluates the weights that it starts from.
func (p *Plan) OnlyEvaluates() bool { return len(p.Stages) == 0 && p.Evaluation != nil }

// Trains reports whether one of the file's models does.
func (p *Plan) Trains() bool {
	return slices.ContainsFunc(p.Models, func(m Model) bool { return m.Trains && m.Name != writerModel })
}

// Data says which prompts each step draws.
type Data struct {
	// Path names the files in messages.
	Path             string `json:"path"`
	Records          int64  `json:"records"`
	PromptsPerStep   int64  `json:"prompts_per_step"`
	SamplesPerPrompt int    `json:"samples_per_prompt"`
	Shuffle          bool   `json:"shuffle"`
	// Limit is how many prompts the run draws at most, so its last step may be short. It is 0 for no limit.
	Limit int64 `json:"limit,omitempty"`
	// Digest is that of the files when the run was planned.
	Digest string `json:"digest,omitempty"`
	// Parts has the paths, in the order of their records.
	Parts []Part `json:"parts,omitempty"`
	// Commits has the commit that is read for each OWNER/NAME@REVISION on the hub.
	Commits  map[string]string `json:"commits,omitempty"`
	Warnings []string          `json:"warnings,omitempty"`
}

// Loop is the stages from First to Last, which repeat in order.
type Loop struct {
	First    int `json:"first"`
	Last     int `json:"last"`
	MaxTurns int `json:"max_turns"`
}

// LoopOf returns the loop that a stage is in, or nil.
func (f *Flow) LoopOf(stage int) *Loop {
	if at := slices.IndexFunc(f.Loops, func(l Loop) bool { return l.First <= stage && stage <= l.Last }); at >= 0 {
		return &f.Loops[at]
	}
	return nil
}

// Refiller returns the stage that has prompts drawn again, or 0. The stages that do not work on its rows run in every round.
func (f *Flow) Refiller() int {
	return max(slices.IndexFunc(f.Stages, func(s Stage) bool { return s.RefillRounds > 0 }), 0)
}

// Model is a [pipefile.Model] and the description of its actor.
type Model = pipefile.PlannedModel

// Stage is a [pipefile.Stage] and its edges. Stages are referred to by their place in [Plan.Stages].
type Stage struct {
	Name   string          `json:"name"`
	Model  string          `json:"model"`
	Method spec.Method     `json:"method"`
	Args   json.RawMessage `json:"args,omitempty"`
	Route  batching.Route  `json:"route"`
	Uses   *Uses           `json:"uses,omitempty"`
	// Queued means that any free replica takes the next micro-batch.
	Queued           bool   `json:"queued,omitempty"`
	MicroBatchRows   int    `json:"micro_batch_rows,omitempty"`
	MicroBatchTokens int    `json:"micro_batch_tokens,omitempty"`
	Inputs           []Edge `json:"inputs,omitempty"`
	// Outputs maps the method's column names to the pipeline's.
	Outputs map[string]string `json:"outputs,omitempty"`
	// Summarized is those of Outputs that its calls report metrics for.
	Summarized map[string]string `json:"summarized,omitempty"`
	// Until is the output, as the method calls it, that ends a row's turns, or picks it as a sample.
	Until string `json:"until,omitempty"`
	// After lists the stages that a row must pass first. Only a loop's last stage is waited for from outside it.
	After []int `json:"after,omitempty"`
	// RowsOf is the stage that made this one's rows: the first, or one that expands.
	RowsOf int `json:"rows_of"`
	// Updated says that it runs on a training model after that step's update.
	Updated bool `json:"updated,omitempty"`
	// Versioned says that its output also has [WeightVersionColumn].
	Versioned  bool            `json:"versioned,omitempty"`
	Cast       batching.DType  `json:"cast,omitempty"`
	Deadline   time.Duration   `json:"deadline"`
	OnDeadline pipefile.Policy `json:"on_deadline,omitempty"`
	// OnError is empty for the policy of failing.
	OnError pipefile.Policy `json:"on_error,omitempty"`
	// Defaults are by the method's column names.
	Defaults     map[string]json.RawMessage `json:"defaults,omitempty"`
	RefillRounds int                        `json:"refill_rounds,omitempty"`
	// SampleRows is set on the stages that pick and save samples, which work only in the steps that have any.
	SampleRows int `json:"sample_rows,omitempty"`
}

// Edge is one column that a stage reads.
type Edge struct {
	// Name is what the reading method calls it, and Column what the pipeline does.
	Name   string `json:"name"`
	Column string `json:"column"`
	// From is the stage that writes it, and Stored what that stage's method calls it.
	From   int    `json:"from"`
	Stored string `json:"stored"`
	Turns  Turns  `json:"turns,omitempty"`
	// Lengths means that the stage gets only the length of each row's value, which the head knows.
	Lengths bool `json:"lengths,omitempty"`
}

// Turns says in which turns of a loop an edge holds. It is empty for all.
type Turns string

// A column that a loop carries from turn to turn has an edge of each kind, or only the second if it is optional.
const (
	FirstTurn Turns = "first"
	// LaterTurns reads what the turn before has written.
	LaterTurns Turns = "later"
)

func (p *Plan) flows() []*Flow {
	if p.Evaluation == nil {
		return []*Flow{&p.Flow}
	}
	return []*Flow{&p.Flow, &p.Evaluation.Flow}
}

// AllStages yields the stages of a step, and then those of an evaluation.
func (p *Plan) AllStages() iter.Seq[*Stage] {
	return func(yield func(*Stage) bool) {
		for _, flow := range p.flows() {
			for i := range flow.Stages {
				if !yield(&flow.Stages[i]) {
					return
				}
			}
		}
	}
}

// SamplesIn reports whether some of a step's rows are saved as samples, given the prompts drawn up to it.
func (p *Plan) SamplesIn(step, drawn int64) bool {
	every := int64(p.Report.SampleEverySteps)
	return every > 0 && (step%every == 0 || step == 1 || step == p.Steps || drawn == p.Data.Limit)
}

// CountSteps sets Steps for a run that has drawn so many prompts up to a step.
func (p *Plan) CountSteps(step, drawn int64) {
	if p.Steps = p.MaxSteps; p.Data.Limit == 0 {
		return
	}
	p.Steps = step + (max(p.Data.Limit-drawn, 0)+p.Data.PromptsPerStep-1)/p.Data.PromptsPerStep
	if p.MaxSteps > 0 {
		p.Steps = min(p.Steps, p.MaxSteps)
	}
}

// Model returns the model of that name, or nil.
func (p *Plan) Model(name string) *Model {
	if at := slices.IndexFunc(p.Models, func(m Model) bool { return m.Name == name }); at >= 0 {
		return &p.Models[at]
	}
	return nil
}

// CanCheckpoint reports whether every training model can save and load its state.
func (p *Plan) CanCheckpoint() bool {
	return !slices.ContainsFunc(p.Models, func(m Model) bool { return m.Trains && !m.Actor.Has(spec.Checkpoints) })
}

// Parts returns the number of replicas among which a stage's rows are dealt.
func (p *Plan) Parts(stage *Stage) int {
	if stage.Method.Scope == spec.BatchScope && stage.Route.Kind != batching.Broadcast {
		return 1
	}
	return p.Model(stage.Model).Replicas
}
