// Package pipefile reads, checks, overrides and writes pipeline files. It checks all that
// the YAML alone can tell; what depends on the actors and the data is left to the planner.
package pipefile

import (
	"iter"
	"strings"
	"time"

	"github.com/callboard/callboard/internal/base/settings"
)

// Version is the version of the file format that this release reads and writes.
const Version = 1

// File is a pipeline file with its overrides and defaults applied. Its paths are absolute.
type File struct {
	Version int `yaml:"version,required"`
	// Name names the run, and is the name of the file by default.
	Name string `yaml:"name"`
	// Seed is the root of all randomness.
	Seed uint64 `yaml:"seed"`
	// Steps is how many steps to run. Without it, the run ends with the data's last epoch.
	Steps int  `yaml:"steps,omitempty"`
	Data  Data `yaml:"data,required"`
	// Models are the actor types that the flow calls, each with its config and layout.
	//
	// They keep the order of the file, where they are a mapping by name. A model's rewards follow it.
	Models []Model `yaml:"models,required"`
	// Flow is the calls that make up one step. A stage runs once the columns that it reads exist.
	Flow []Stage `yaml:"flow,required"`
	// Evaluation is nil if there is none.
	Evaluation *Evaluation `yaml:"evaluation,omitempty"`
	Checkpoint Checkpoint  `yaml:"checkpoint"`
	// StopWhen is nil if the run takes all of its steps.
	StopWhen *StopWhen `yaml:"stop_when,omitempty"`
	Report   Report    `yaml:"report"`
	// Profile is nil if nothing is profiled.
	Profile *Profile `yaml:"profile,omitempty"`
	// MaxStaleness is how many steps the sampling weights lag behind the newest.
	MaxStaleness int `yaml:"max_staleness"`
	// SaveRows writes every row, with the columns computed for it, to rows.jsonl.
	SaveRows bool `yaml:"save_rows"`
	// Deterministic asks frameworks for deterministic kernels.
	Deterministic bool    `yaml:"deterministic"`
	Retries       Retries `yaml:"retries"`
	// Setup is shell commands that prepare workers before the actors start.
	Setup []Command `yaml:"setup"`
	// Priority puts the run ahead of waiting runs with a lower one.
	Priority int `yaml:"priority,omitempty"`
	// WorkDir is the actors' working folder, by default the folder of the file.
	WorkDir string `yaml:"workdir,path"`

	source
}

// Model returns the model of that name, or nil.
func (f *File) Model(name string) *Model {
	for i := range f.Models {
		if f.Models[i].Name == name {
			return &f.Models[i]
		}
	}
	return nil
}

// Calls yields every stage that calls a method, with its dotted key: those
// inside a repeat and those of the evaluation too.
func (f *File) Calls() iter.Seq2[string, Stage] {
	return func(yield func(string, Stage) bool) {
		if eachCall("flow", f.Flow, yield) && f.Evaluation != nil {
			eachCall("evaluation.flow", f.Evaluation.Flow, yield)
		}
	}
}

func eachCall(key string, flow []Stage, yield func(string, Stage) bool) bool {
	for i, stage := range flow {
		if at := settings.JoinKey(key, i); stage.Repeat == nil && !yield(at, stage) || !eachCall(at+".repeat", stage.Repeat, yield) {
			return false
		}
	}
	return true
}

// Evaluation runs a flow of its own over held-out data, with the weights after a step.
type Evaluation struct {
	// EverySteps is 0 to evaluate only after the last step.
	EverySteps int `yaml:"every_steps"`
	// AtStart also evaluates the weights that the run begins with.
	AtStart bool  `yaml:"at_start"`
	Data    Files `yaml:"data,required"`
	// Prompts is the size of a fixed random subset of the records, or 0 for all.
	Prompts          int `yaml:"prompts,omitempty"`
	SamplesPerPrompt int `yaml:"samples_per_prompt"`
	// By is the column for each of whose values metrics are reported, by default data_source if there is one.
	By string `yaml:"by"`
	// SaveRows writes all rows of each evaluation to a file in evaluations/.
	SaveRows bool    `yaml:"save_rows,omitempty"`
	Flow     []Stage `yaml:"flow,required"`
}

// Model is a named actor type with its config and layout.
type Model struct {
	Name  string   `yaml:"-"`
	Actor ActorRef `yaml:"actor"`
	// Rewards stand in place of all other keys. The model then answers the call score with their weighted sum.
	Rewards []Reward `yaml:"rewards"`
	// PartOf names the model among whose rewards this one is.
	PartOf string `yaml:"-"`
	// Replicas each take a share of a step's rows.
	Replicas int `yaml:"replicas"`
	// Ranks is the processes of each replica. All get its rows, and rank 0 answers.
	Ranks int `yaml:"ranks"`
	// Collective makes all replicas one group: every call reaches each, and they restart together.
	Collective bool `yaml:"collective"`
	// Trains says that the model has state, which one stage a step updates. It implies Collective.
	Trains bool `yaml:"trains"`
	// WeightsFrom names the training model whose weights this one serves.
	WeightsFrom string `yaml:"weights_from"`
	// Sync is "store", or "channel" where the two actors move the weights themselves.
	// It is empty without WeightsFrom.
	Sync string `yaml:"sync"`
	// Config is the actor's own settings.
	//
	// It holds JSON values. Numbers are json.Number, so that 1.0 stays a
	// float for Python and a large integer stays exact.
	Config map[string]any `yaml:"config"`
	// Env is variables for the model's processes. Secrets belong in the worker's environment.
	Env map[string]string `yaml:"env"`
	// Python is the interpreter of a Python actor.
	Python    string    `yaml:"python,program"`
	Resources Resources `yaml:"resources,omitempty"`
	// On keeps the model on workers that have all of these labels.
	On map[string]string `yaml:"on"`
	// Colocate names a set of models that take turns on the same GPUs.
	Colocate string `yaml:"colocate,omitempty"`
	// Spread puts replicas on different workers where it can, instead of packing them.
	Spread bool `yaml:"spread,omitempty"`
	// SeeGroupDevices shows each rank all the GPUs that its group has on its worker.
	SeeGroupDevices bool `yaml:"see_group_devices,omitempty"`
	// StartTimeout bounds set-up, and loading a checkpoint.
	StartTimeout time.Duration `yaml:"start_timeout"`
}

// Reward is a model whose scores another adds up.
type Reward struct {
	Model `yaml:",inline"`
	// Weight is its factor in the sum.
	Weight float64 `yaml:"weight"`
	// Method is the one that writes its reward.
	Method string `yaml:"method"`
}

// Resources is what each rank of a model reserves.
type Resources struct {
	// GPUs is a whole number, or a fraction below 1.
	GPUs float64 `yaml:"gpus,omitempty" json:"gpus,omitempty"`
	CPUs float64 `yaml:"cpus,omitempty" json:"cpus,omitempty"`
	// Memory is a size such as 16GiB.
	//
	// Here it is in bytes, as GPUMemory is.
	Memory int64 `yaml:"memory,omitempty,bytes" json:"memory,omitempty"`
	// GPUMemory is the least memory needed on each GPU.
	GPUMemory int64 `yaml:"gpu_memory,omitempty,bytes" json:"gpu_memory,omitempty"`
	// GPUModel must be part of each GPU's model name, as h100 is of NVIDIA H100 PCIe.
	GPUModel string `yaml:"gpu_model,omitempty" json:"gpu_model,omitempty"`
}

// Stage is one call in a flow, or else stages that repeat.
type Stage struct {
	// Call is MODEL.METHOD.
	Call string `yaml:"call"`
	// Name tells two stages with the same call apart, and is the call by default.
	Name string `yaml:"name"`
	// Uses names the model that an agent talks to. Each row is then one episode, and Args say how that model samples.
	Uses string `yaml:"uses,omitempty"`
	// Route says how rows are dealt to replicas: "split", "stride", "balance", "broadcast" or "queue".
	Route string `yaml:"route"`
	// MicroBatchRows and MicroBatchTokens bound one call. They are 0 for no bound.
	MicroBatchRows   int `yaml:"micro_batch_rows,omitempty"`
	MicroBatchTokens int `yaml:"micro_batch_tokens,omitempty"`
	// BalanceBy names the columns whose lengths count as tokens, by default all inputs of token ids.
	BalanceBy []string `yaml:"balance_by"`
	// Args is the method's own settings.
	//
	// It holds JSON values, as [Model.Config] does.
	Args map[string]any `yaml:"args"`
	// Inputs and Outputs map the method's column names to the pipeline's.
	Inputs  map[string]string `yaml:"inputs"`
	Outputs map[string]string `yaml:"outputs"`
	// Cast is "f16" or "bf16" to narrow the stage's float outputs.
	Cast string `yaml:"cast"`
	// Deadline bounds each call of the stage.
	Deadline time.Duration `yaml:"deadline,omitempty"`
	// OnDeadline says what becomes of the rows that a call does not answer in time.
	OnDeadline Policy `yaml:"on_deadline"`
	// OnError says what becomes of the rows on which an actor's code keeps raising errors.
	OnError Policy `yaml:"on_error"`
	// Defaults has a value for each output, by its name in the pipeline, for when OnDeadline or OnError is "default".
	Defaults map[string]any `yaml:"defaults"`
	// RefillRounds is how often new prompts are drawn for the groups that this stage leaves without rows.
	RefillRounds int `yaml:"refill_rounds,omitempty"`

	// Repeat runs its stages in order on each row, until the row's column Until is true or it has had MaxTurns.
	Repeat   []Stage `yaml:"repeat"`
	Until    string  `yaml:"until"`
	MaxTurns int     `yaml:"max_turns,omitempty"`
}

// Policy says what becomes of rows that fail.
type Policy string

// The policies.
const (
	// Retry takes the first miss for a fault of the machine.
	Retry Policy = "retry"
	// Fail ends the run.
	Fail Policy = "fail"
	// DropGroup leaves the row's whole group out of the stages that follow.
	DropGroup Policy = "drop"
	// UseDefaults gives the row the stage's defaults.
	UseDefaults Policy = "default"
)

// Target returns the two halves of the stage's call.
func (s Stage) Target() (model, method string) {
	model, method, _ = strings.Cut(s.Call, ".")
	return model, method
}

// Checkpoint says when training state is saved. The last step is always saved.
type Checkpoint struct {
	// EverySteps is how often to save, or 0 to go by Interval alone.
	EverySteps int `yaml:"every_steps" json:"every_steps"`
	// Interval is the time without a checkpoint after which the step in progress is saved.
	Interval time.Duration `yaml:"interval" json:"interval"`
	// Keep is how many of the newest checkpoints stay.
	Keep int `yaml:"keep" json:"keep"`
	// Best names a metric. The step at which it is highest, or lowest for a loss, is saved and kept too. lowest:NAME or highest:NAME says which.
	Best string `yaml:"best" json:"-"`
}

// Report says what is shown of a run, beyond its metrics.
type Report struct {
	// PrintEverySteps is how often a plain progress line is printed. At 0 there are about 20 in a run.
	PrintEverySteps int `yaml:"print_every_steps,omitempty" json:"print_every_steps,omitempty"`
	// SampleEverySteps is how often some groups go to samples.jsonl, or 0 for never: the step's extremes, and those of SampleRows random rows.
	SampleEverySteps int `yaml:"sample_every_steps" json:"sample_every_steps,omitempty"`
	SampleRows       int `yaml:"sample_rows" json:"sample_rows,omitempty"`
	// WandB is nil unless metrics go to Weights & Biases.
	WandB *WandB `yaml:"wandb,omitempty" json:"-"`
}

// WandB is what wandb.init is given. The API key belongs in the worker's environment.
type WandB struct {
	Project string   `yaml:"project,required"`
	Entity  string   `yaml:"entity"`
	Tags    []string `yaml:"tags"`
	// Mode is "online" or "offline", or empty for the client's own default.
	Mode string `yaml:"mode"`
	// Python is an interpreter that has wandb.
	Python string `yaml:"python,program"`
}

// Profile is a cycle of steps, of which the active ones are profiled, Repeat times over.
type Profile struct {
	SkipSteps   int `yaml:"skip_steps" json:"skip_steps"`
	WarmUpSteps int `yaml:"warm_up_steps" json:"warm_up_steps"`
	ActiveSteps int `yaml:"active_steps" json:"active_steps"`
	Repeat      int `yaml:"repeat" json:"repeat"`
	// Models names those that are profiled, by default all.
	Models []string `yaml:"models" json:"models,omitempty"`
}

// Retries bounds how often a run recovers without getting further than before.
type Retries struct {
	// Infrastructure counts dead processes, lost workers and missed deadlines.
	Infrastructure int `yaml:"infrastructure" json:"infrastructure"`
	// User counts errors that an actor's own code returns.
	User int `yaml:"user" json:"user"`
}

// Command is a shell command that prepares workers before the actors start.
type Command struct {
	Run     string            `yaml:"run,required" json:"run"`
	On      map[string]string `yaml:"on" json:"on,omitempty"`
	Retries int               `yaml:"retries" json:"retries"`
	Timeout time.Duration     `yaml:"timeout" json:"timeout"`
}
