// Package pipeline turns a pipeline file into a checked plan.
//
// [Load] reads and validates the YAML alone. [File.Compile] then joins it with
// what the actors declare, to find the edges between stages.
package pipeline

import (
	"strings"
	"time"
)

// Version is the version of the file format that this release reads and writes.
const Version = 1

// File is a pipeline file with its overrides and defaults applied. Its paths are absolute.
type File struct {
	Version int    `yaml:"version,required"`
	Name    string `yaml:"name"`
	Seed    uint64 `yaml:"seed"`
	// Steps is 0 for one pass over the data.
	Steps int  `yaml:"steps,omitempty"`
	Data  Data `yaml:"data,required"`
	// Models keep the order of the file, where they are a mapping by name.
	Models     []Model    `yaml:"models,required"`
	Flow       []Stage    `yaml:"flow,required"`
	Checkpoint Checkpoint `yaml:"checkpoint"`
	// MaxStaleness is how many steps the sampling weights lag behind the newest.
	MaxStaleness int `yaml:"max_staleness"`
	// SaveRows writes every row, with the columns computed for it, to rows.jsonl.
	SaveRows bool `yaml:"save_rows"`
	// Deterministic asks frameworks for deterministic kernels.
	Deterministic bool      `yaml:"deterministic"`
	Retries       Retries   `yaml:"retries"`
	Setup         []Command `yaml:"setup"`
	// Priority puts the run ahead of waiting runs with a lower one.
	Priority int `yaml:"priority,omitempty"`
	// Dir is the actors' working folder, by default the folder of the file.
	Dir string `yaml:"workdir,path"`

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

// Data says which prompts a step draws.
type Data struct {
	Path             string `yaml:"path,required,path"`
	PromptsPerStep   int    `yaml:"prompts_per_step"`
	SamplesPerPrompt int    `yaml:"samples_per_prompt"`
	// Shuffle is on by default when a model trains and rows are not saved.
	Shuffle bool `yaml:"shuffle"`
}

// Model is a named actor type with its config and layout.
type Model struct {
	Name       string   `yaml:"-"`
	Actor      ActorRef `yaml:"actor,required"`
	Replicas   int      `yaml:"replicas"`
	Ranks      int      `yaml:"ranks"`
	Collective bool     `yaml:"collective"`
	Trains     bool     `yaml:"trains"`
	// WeightsFrom names the training model whose weights this one serves.
	WeightsFrom string `yaml:"weights_from"`
	// Sync is "store", or "channel" where the two actors move the weights themselves.
	// It is empty without WeightsFrom.
	Sync string `yaml:"sync"`
	// Config holds JSON values. Numbers are json.Number, so that 1.0 stays a
	// float for Python and a large integer stays exact.
	Config map[string]any    `yaml:"config"`
	Env    map[string]string `yaml:"env"`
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
	SeeGroupDevices bool          `yaml:"see_group_devices,omitempty"`
	StartTimeout    time.Duration `yaml:"start_timeout"`
}

// Resources is what each rank of a model reserves.
type Resources struct {
	// GPUs is a whole number, or a fraction below 1.
	GPUs float64 `yaml:"gpus,omitempty" json:"gpus,omitempty"`
	CPUs float64 `yaml:"cpus,omitempty" json:"cpus,omitempty"`
	// Memory is in bytes; the file gives a size such as 16GiB.
	Memory int64 `yaml:"memory,omitempty,bytes" json:"memory,omitempty"`
	// GPUMemory is the least memory needed on each GPU.
	GPUMemory int64 `yaml:"gpu_memory,omitempty,bytes" json:"gpu_memory,omitempty"`
	// GPUModel must be part of each GPU's model name, as h100 is of NVIDIA H100 PCIe.
	GPUModel string `yaml:"gpu_model,omitempty" json:"gpu_model,omitempty"`
}

// Stage is one call in the flow.
type Stage struct {
	// Call is MODEL.METHOD.
	Call string `yaml:"call,required"`
	// Name tells two stages with the same call apart, and is the call by default.
	Name string `yaml:"name"`
	// Route is "split", "stride", "balance" or "broadcast".
	Route string `yaml:"route"`
	// BalanceBy names the columns whose lengths the balance route counts, by default all ragged inputs.
	BalanceBy []string `yaml:"balance_by"`
	// Args holds JSON values, as [Model.Config] does.
	Args map[string]any `yaml:"args"`
	// Inputs and Outputs map the method's column names to the pipeline's.
	Inputs  map[string]string `yaml:"inputs"`
	Outputs map[string]string `yaml:"outputs"`
	// Cast is "f16" or "bf16" to narrow the stage's float outputs.
	Cast string `yaml:"cast"`
	// Deadline bounds each call of the stage.
	Deadline time.Duration `yaml:"deadline"`
}

// Target returns the two halves of the stage's call.
func (s Stage) Target() (model, method string) {
	model, method, _ = strings.Cut(s.Call, ".")
	return model, method
}

// Checkpoint says when training state is saved. The last step is always saved.
type Checkpoint struct {
	EverySteps int `yaml:"every_steps" json:"every_steps"`
	// Interval is the time without a checkpoint after which the step in progress is saved.
	Interval time.Duration `yaml:"interval" json:"interval"`
	Keep     int           `yaml:"keep" json:"keep"`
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
