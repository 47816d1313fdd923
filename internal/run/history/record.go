// Package history says what a run is and has done. The heads replicate it, and the run folder writes it down.
package history

import (
	"encoding/json"
	"slices"

	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/internal/run/timeline"
)

// RecentSteps is how many steps' metrics a record keeps, so that a new leader can rebuild the end of their file.
const RecentSteps = 256

// Record is the committed part of a run, less its places in the cluster.
type Record struct {
	ID   string `json:"id"`
	Spec *Spec  `json:"spec"`

	// Attempt rises when the run goes back to a checkpoint, which is then its Base.
	Attempt int64      `json:"attempt"`
	Base    Checkpoint `json:"base"`
	// Step is the last one committed, and Cursor the prompts drawn up to it.
	Step   int64 `json:"step"`
	Cursor int64 `json:"cursor"`
	// GivenUp counts the rows that stages have given up until then.
	GivenUp  GivenUp  `json:"given_up,omitzero"`
	Standing Standing `json:"standing,omitzero"`
	// Checkpoints are complete, and the newest is last.
	Checkpoints []Checkpoint `json:"checkpoints,omitempty"`
	// Outcome is set once it is decided.
	Outcome *Outcome `json:"outcome,omitempty"`

	// Metrics are the lines of the last steps, up to Step.
	Metrics []json.RawMessage `json:"metrics,omitempty"`
	Timings []*timeline.Step  `json:"timings,omitempty"`
	// Spent is where the time of all steps has gone.
	Spent     *timeline.Totals `json:"spent,omitempty"`
	Events    []Event          `json:"events,omitempty"`
	LastEvent int64            `json:"last_event"`
}

// Saved returns the step of the newest checkpoint.
func (r *Record) Saved() int64 {
	if len(r.Checkpoints) == 0 {
		return 0
	}
	return r.Checkpoints[len(r.Checkpoints)-1].Step
}

// Best returns the checkpoint that checkpoint.best has picked, and its value. While a better step is being saved, or a new goal has none, that is the one before.
func (r *Record) Best() (Checkpoint, Track) {
	tracks := []Track{r.Standing.Best}
	if n := len(r.Checkpoints); n > 0 {
		tracks = append(tracks, r.Checkpoints[n-1].Standing.Best, r.Standing.Former)
	}
	for _, track := range tracks {
		if at := slices.IndexFunc(r.Checkpoints, func(saved Checkpoint) bool { return saved.Step == track.Step }); at >= 0 {
			return r.Checkpoints[at], track
		}
	}
	return Checkpoint{}, Track{}
}

// Spec is what was submitted. It never changes.
type Spec struct {
	// Key makes a repeated submission start one run.
	Key  string        `json:"key"`
	Plan *planner.Plan `json:"plan"`
	// Out is the run folder, and Config its config.yaml. A driver's actors have neither.
	Out    string `json:"out,omitempty"`
	Config string `json:"config,omitempty"`
	Bundle string `json:"bundle,omitempty"`
	// From is the folder of another run's checkpoint that this one starts from.
	From string `json:"from,omitempty"`
	// Private says that not everybody may read the pipeline file and its data, and so copies and samples are for their owner alone.
	Private bool `json:"private,omitempty"`
	// A driver's actors have a Name to be found by, or else an Owner that they end with.
	Name  string `json:"name,omitempty"`
	Owner string `json:"owner,omitempty"`
}

// Spawned reports whether the run is a driver's actors, with no flow of its own.
func (s *Spec) Spawned() bool { return len(s.Plan.Stages) == 0 && s.Plan.Evaluation == nil }

// ClashesWith reports whether two runs have one folder or name, and so cannot both be live.
func (s *Spec) ClashesWith(other *Spec) bool {
	return s.Out != "" && s.Out == other.Out || s.Name != "" && s.Name == other.Name
}

// GivenUp counts the rows that were dropped or given defaults.
type GivenUp struct {
	Rows int64 `json:"rows"`
	// Streak is how many steps on end have given up most of their rows, and Barren how many in all have kept none.
	Streak int64 `json:"streak,omitempty"`
	Barren int64 `json:"barren,omitempty"`
	// Evaluations is as Streak, for those.
	Evaluations int64 `json:"evaluations,omitempty"`
	// Unfit counts the training prompts that a method could not take.
	Unfit int64 `json:"unfit,omitempty"`
	// CutShort is the last step that was kept without the results of some stage.
	CutShort int64 `json:"cut_short,omitempty"`
}

// Checkpoint is a saved step. The zero value is a run's set-up.
type Checkpoint struct {
	// Name is its folder under checkpoints/.
	Name     string   `json:"name,omitempty"`
	Step     int64    `json:"step"`
	Attempt  int64    `json:"attempt"`
	Cursor   int64    `json:"cursor"`
	GivenUp  GivenUp  `json:"given_up,omitzero"`
	Standing Standing `json:"standing,omitzero"`
	// OnlyBest means that it was saved for no other reason, and so is not among those that checkpoint.keep counts.
	OnlyBest bool `json:"only_best,omitempty"`
	// Models are the training models, by name.
	Models map[string]SavedModel `json:"models,omitempty"`
}

// Whole returns the last step that a run which starts from it has nothing left to do for.
func (c Checkpoint) Whole() int64 {
	if c.Standing.Unevaluated != nil {
		return c.Step - 1
	}
	return c.Step
}

// ToEvaluate returns the checkpoint as a plan that only evaluates starts from it: with that plan's models, and its evaluation still to be made.
func (c Checkpoint) ToEvaluate(plan *planner.Plan) Checkpoint {
	all := c.Models
	c.Models, c.Standing = map[string]SavedModel{}, Standing{Unevaluated: &Unevaluated{Metrics: []byte("{}")}}
	for name, model := range all {
		if model.OldestWeights = c.Step; plan.Model(name) != nil {
			c.Models[name] = model
		}
	}
	return c
}

// SavedModel is one model's part of a checkpoint.
type SavedModel struct {
	Replicas int `json:"replicas"`
	Ranks    int `json:"ranks"`
	// OldestWeights is the first version of its weights that the checkpoint can give back.
	OldestWeights int64 `json:"oldest_weights"`
}
