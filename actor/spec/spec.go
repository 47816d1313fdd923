// Package spec describes an actor: its methods, their columns and its hooks.
// A pipeline's edges and checks all follow from these descriptions. actorgen
// writes them for Go actors, and the Python SDK for Python ones.
package spec

import (
	"slices"

	"github.com/callboard/callboard/batching"
)

// Actor describes an actor type.
type Actor struct {
	Name    string   `json:"name"`
	Methods []Method `json:"methods"`
	Hooks   []Hook   `json:"hooks,omitempty"`
	// Concurrency is how many calls that do not mutate may run at once. 0 means 1.
	Concurrency int `json:"concurrency,omitempty"`
	// LoadsAnyLayout says that it can load what other numbers of replicas and ranks saved.
	LoadsAnyLayout bool `json:"loads_any_layout,omitempty"`
	// TakesAdapters says that a Hugging Face trainer may send it a LoRA adapter in place of the whole model.
	TakesAdapters bool `json:"takes_adapters,omitempty"`
	// TakesFiles says that it imports weights by way of actor.WeightFiles.
	TakesFiles bool `json:"takes_files,omitempty"`
	// AdapterRank is that of the LoRA adapter that it can export.
	AdapterRank int `json:"adapter_rank,omitempty"`
	// NCCLGroup says that on GPUs its ranks talk by NCCL, and NCCLChannel that it sends or receives weights so.
	NCCLGroup   bool `json:"nccl_group,omitempty"`
	NCCLChannel bool `json:"nccl_channel,omitempty"`
	// Threaded says that it keeps all the cores busy that it is given, as torch does.
	Threaded bool `json:"threaded,omitempty"`
}

// Method returns the named method, or nil.
func (a *Actor) Method(name string) *Method {
	if at := slices.IndexFunc(a.Methods, func(m Method) bool { return m.Name == name }); at >= 0 {
		return &a.Methods[at]
	}
	return nil
}

// Has reports whether the actor implements a hook.
func (a *Actor) Has(hook Hook) bool { return slices.Contains(a.Hooks, hook) }

// Hook names an optional ability that pipelines depend on.
type Hook string

// The hooks.
const (
	// Checkpoints is save and load.
	Checkpoints     Hook = "checkpoints"
	ExportsWeights  Hook = "exports_weights"
	ImportsWeights  Hook = "imports_weights"
	SendsWeights    Hook = "sends_weights"
	ReceivesWeights Hook = "receives_weights"
	// Offloads is offload and onload.
	Offloads Hook = "offloads"
	// Estimates gives a [Footprint].
	Estimates Hook = "estimates"
)

// Scope is the rows that a method must see together.
type Scope string

// The scopes.
const (
	// RowScope is the default: any subset of the rows will do.
	RowScope Scope = "row"
	// GroupScope keeps the samples of a prompt together.
	GroupScope Scope = "group"
	// BatchScope sends all of a step's rows to one replica.
	BatchScope Scope = "batch"
)

// Form is what a method takes or returns.
type Form string

// The forms.
const (
	// Values is plain values, which travel as JSON, or nothing at all.
	Values Form = ""
	// Columns is a batch with the declared columns.
	Columns Form = "columns"
	// AnyColumns is a batch whose other columns are known only at run time. In a
	// pipeline such an input has the data's columns and those of the stages listed earlier.
	AnyColumns Form = "any_columns"
)

// Method describes one method.
type Method struct {
	Name    string   `json:"name"`
	Takes   Form     `json:"takes,omitempty"`
	Returns Form     `json:"returns,omitempty"`
	Inputs  []Column `json:"inputs,omitempty"`
	Outputs []Column `json:"outputs,omitempty"`
	// InputsFrom, for a method that takes any columns, names the arg whose keys or items are the columns that it gets.
	InputsFrom string `json:"inputs_from,omitempty"`
	Scope      Scope  `json:"scope,omitempty"`
	// Mutates says that it changes the actor's state, so it is applied at most once.
	Mutates bool `json:"mutates,omitempty"`
	// Expands says that it returns zero or more rows for each that it is given.
	Expands bool `json:"expands,omitempty"`
	// Compares says that it measures a group's rows against each other, which groups of one make pointless.
	Compares bool `json:"compares,omitempty"`
	// Drops says that it may drop rows that it cannot take, each with its group.
	Drops bool `json:"drops,omitempty"`
	// Agent says that each call is one row's episode, which makes requests of the model that its stage `uses`.
	Agent bool `json:"agent,omitempty"`
	// Overlaps says that any number of its calls may run at once, whatever the actor's concurrency. An agent's do.
	Overlaps bool `json:"overlaps,omitempty"`
	// Function is set where the method calls a plain reward function, whose reward is the first output.
	Function *Function `json:"function,omitempty"`
}

// Function is what a reward function's source shows beyond its signature. It may have more of either.
type Function struct {
	// Reads are the columns that it looks for among those that it does not declare.
	Reads []string `json:"reads,omitempty"`
	// Keys are those of the other values that it returns beside the reward.
	Keys []string `json:"keys,omitempty"`
}

// Extras is the column in which a reward function returns those other values to a
// pipeline: for each row the text of a JSON object, or nothing. The Python SDK writes it.
const Extras = "__extras__"

// Column describes a column that a method reads or writes. An empty kind or
// element type is known only at run time.
type Column struct {
	Name string `json:"name"`
	batching.Type
	// AnyShape says that the shape is known only at run time.
	AnyShape bool `json:"any_shape,omitempty"`
	// Optional marks an input that the method can do without.
	Optional bool `json:"optional,omitempty"`
	// NeededBy names an arg that has no effect without this optional input.
	NeededBy string `json:"needed_by,omitempty"`
	// Unless names another input, without which this optional one is required.
	Unless string `json:"unless,omitempty"`
	// Holds names what every value of an input must be: "messages" (or text), "messages-with-media", "conversation"
	// (messages with the assistant's among them), "tools", "final-number", "maths", or "text" (or null).
	// Where the input comes from the data, all of that is checked before a run.
	Holds string `json:"holds,omitempty"`
	// Prefers is a column that a pipeline gives this input instead, if it has one. Either way the input then has that name.
	Prefers string `json:"prefers,omitempty"`
}

// Accepts reports whether a method that declares c can read the column given,
// as far as the two declarations tell.
func (c Column) Accepts(given Column) bool {
	switch {
	case c.Kind == "" || given.Kind == "":
		return true
	case c.DType != "" && given.DType != "" && !given.DType.ConvertsTo(c.DType):
		return false
	case c.Kind == batching.Ragged && given.Kind == batching.Dense:
		return given.AnyShape || len(given.Shape) > 0 && (c.AnyShape || slices.Equal(c.Shape, given.Shape[1:]))
	case c.Kind == batching.Dense && given.Kind == batching.Dense && len(c.Shape) == 0 && !c.AnyShape:
		// A reward model's [rows, 1] is still one number per row.
		return given.AnyShape || !slices.ContainsFunc(given.Shape, func(dim int) bool { return dim != 1 })
	case c.Kind == batching.Bytes && given.Kind == batching.String:
		return true
	}
	return c.Kind == given.Kind && (c.AnyShape || given.AnyShape || slices.Equal(c.Shape, given.Shape))
}
