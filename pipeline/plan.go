package pipeline

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
)

// WeightVersionColumn says which version of the weights made a row. It is the
// number of steps that had been trained into them.
const WeightVersionColumn = "weight_version"

// Plan is a checked pipeline, with all that is needed to run it. Heads store its JSON form.
type Plan struct {
	Name  string      `json:"name"`
	Seed  uint64      `json:"seed"`
	Steps int64       `json:"steps"`
	Data  PlannedData `json:"data"`
	// Models includes those that read the data and save the rows. Their names start with an underscore.
	Models []PlannedModel `json:"models"`
	// Stages come after all that they wait for. The first reads the data.
	Stages        []PlannedStage `json:"stages"`
	MaxStaleness  int64          `json:"max_staleness"`
	Deterministic bool           `json:"deterministic,omitempty"`
	Priority      int            `json:"priority,omitempty"`
	Checkpoint    Checkpoint     `json:"checkpoint"`
	Retries       Retries        `json:"retries"`
	Setup         []Command      `json:"setup,omitempty"`
	Dir           string         `json:"dir"`
}

// PlannedData says which prompts each step draws.
type PlannedData struct {
	Path             string `json:"path"`
	Records          int64  `json:"records"`
	PromptsPerStep   int64  `json:"prompts_per_step"`
	SamplesPerPrompt int    `json:"samples_per_prompt"`
	Shuffle          bool   `json:"shuffle"`
	// OnePass ends the run with the data, so its last step may be short.
	OnePass bool `json:"one_pass"`
}

// PlannedModel is a [Model] and the description of its actor.
type PlannedModel struct {
	Name            string            `json:"name"`
	Kind            string            `json:"kind"`
	Path            string            `json:"path,omitempty"`
	Actor           spec.Actor        `json:"actor"`
	Config          json.RawMessage   `json:"config,omitempty"`
	Env             map[string]string `json:"env,omitempty"`
	Python          string            `json:"python,omitempty"`
	Replicas        int               `json:"replicas"`
	Ranks           int               `json:"ranks"`
	Collective      bool              `json:"collective,omitempty"`
	Trains          bool              `json:"trains,omitempty"`
	WeightsFrom     string            `json:"weights_from,omitempty"`
	OwnChannel      bool              `json:"own_channel,omitempty"`
	Resources       Resources         `json:"resources"`
	On              map[string]string `json:"on,omitempty"`
	Colocate        string            `json:"colocate,omitempty"`
	Spread          bool              `json:"spread,omitempty"`
	SeeGroupDevices bool              `json:"see_group_devices,omitempty"`
	StartTimeout    time.Duration     `json:"start_timeout"`
}

// PlannedStage is a [Stage] and its edges. Stages are referred to by their place in [Plan.Stages].
type PlannedStage struct {
	Name   string          `json:"name"`
	Model  string          `json:"model"`
	Method spec.Method     `json:"method"`
	Args   json.RawMessage `json:"args,omitempty"`
	Route  batching.Route  `json:"route"`
	Inputs []Edge          `json:"inputs,omitempty"`
	// Outputs maps the method's column names to the pipeline's.
	Outputs map[string]string `json:"outputs,omitempty"`
	// After lists the stages that must be done first.
	After []int `json:"after,omitempty"`
	// RowsOf is the stage that made this one's rows: the first, or one that expands.
	RowsOf int `json:"rows_of"`
	// Updated says that it runs on a training model after that step's update.
	Updated bool `json:"updated,omitempty"`
	// Versioned says that its output also has [WeightVersionColumn].
	Versioned bool           `json:"versioned,omitempty"`
	Cast      batching.DType `json:"cast,omitempty"`
	Deadline  time.Duration  `json:"deadline"`
}

// Edge is one column that a stage reads.
type Edge struct {
	// Name is what the reading method calls it, and Column what the pipeline does.
	Name   string `json:"name"`
	Column string `json:"column"`
	// From is the stage that writes it, and Stored what that stage's method calls it.
	From   int    `json:"from"`
	Stored string `json:"stored"`
}

// Model returns the model of that name, or nil.
func (p *Plan) Model(name string) *PlannedModel {
	if at := slices.IndexFunc(p.Models, func(m PlannedModel) bool { return m.Name == name }); at >= 0 {
		return &p.Models[at]
	}
	return nil
}

// CanCheckpoint reports whether every training model can save and load its state.
func (p *Plan) CanCheckpoint() bool {
	return !slices.ContainsFunc(p.Models, func(m PlannedModel) bool { return m.Trains && !m.Actor.Has(spec.Checkpoints) })
}

// Parts returns the number of replicas among which a stage's rows are dealt.
func (p *Plan) Parts(stage *PlannedStage) int {
	if stage.Method.Scope == spec.BatchScope && stage.Route.Kind != batching.Broadcast {
		return 1
	}
	return p.Model(stage.Model).Replicas
}
