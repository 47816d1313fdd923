package state

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/internal/timeline"
)

// A run remembers this much, so that a new leader can rebuild the ends of its files.
const (
	RecentSteps   = 256
	recentEvents  = 256
	recentTimings = 16
)

// Run is a pipeline run, or the actors that a driver has spawned.
type Run struct {
	ID     string `json:"id"`
	Number int    `json:"number"`
	Spec   *Spec  `json:"spec"`

	// Attempt rises when the run goes back to a checkpoint, which is then its Base.
	Attempt int64      `json:"attempt"`
	Base    Checkpoint `json:"base"`
	// Recoveries rises when results may have been lost, and the controller must take stock.
	Recoveries int64 `json:"recoveries"`
	// Step is the last one committed, and Cursor the prompts drawn up to it.
	Step   int64 `json:"step"`
	Cursor int64 `json:"cursor"`
	// GivenUp counts the rows that stages have given up until then.
	GivenUp GivenUp `json:"given_up,omitzero"`
	// Furthest is the highest step of any attempt. Passing it refills the retry budgets.
	Furthest int64 `json:"furthest"`
	// Checkpoints are complete, and the newest is last.
	Checkpoints []Checkpoint `json:"checkpoints,omitempty"`
	Groups      []Group      `json:"groups"`
	// Nodes are all that it has ever been placed on.
	Nodes []string `json:"nodes,omitempty"`
	// Failures counts those that were no one group's.
	Failures Failures `json:"failures"`
	// Waiting says why some group has no place.
	Waiting string `json:"waiting,omitempty"`
	// Stopping asks for a checkpoint, and then for the run to end.
	Stopping bool `json:"stopping,omitempty"`
	// Ending is how the run will end, once the steps that its trainers hold are saved.
	Ending *Outcome `json:"ending,omitempty"`
	// Redo is the step up to which an ending run trains again, since its trainers had lost the steps that it was to save.
	Redo int64 `json:"redo,omitempty"`
	// Resaves counts the times that the newest checkpoint was found gone.
	Resaves int64 `json:"resaves,omitempty"`
	// Outcome is set once it is decided, and Ended once nothing of the run is left on any worker.
	Outcome *Outcome `json:"outcome,omitempty"`
	Ended   bool     `json:"ended,omitempty"`

	// Metrics are the lines of the last steps, up to Step.
	Metrics []json.RawMessage `json:"metrics,omitempty"`
	Timings []*timeline.Step  `json:"timings,omitempty"`
	// Spent is where the time of all steps has gone.
	Spent     *timeline.Totals `json:"spent,omitempty"`
	Events    []Event          `json:"events,omitempty"`
	LastEvent int64            `json:"last_event"`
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
	// Private says that not everybody may read the pipeline file and its data, and so copies and samples are for their owner alone.
	Private bool `json:"private,omitempty"`
	// A driver's actors have a Name to be found by, or else an Owner that they end with.
	Name  string `json:"name,omitempty"`
	Owner string `json:"owner,omitempty"`
}

// Spawned reports whether the run is a driver's actors, with no flow of its own.
func (s *Spec) Spawned() bool { return len(s.Plan.Stages) == 0 }

// Group is processes that start, fail and restart together: all of a
// collective model, or else one replica.
type Group struct {
	Model string `json:"model"`
	// Replica is the first, and Replicas how many.
	Replica    int   `json:"replica"`
	Replicas   int   `json:"replicas"`
	Generation int64 `json:"generation"`
	// Slots places each rank, replica by replica. It is empty while the group waits for a place.
	Slots    []Slot   `json:"slots,omitempty"`
	Failures Failures `json:"failures"`
	// Abandoned means that it has failed in a run that is ending, and is not started again.
	Abandoned bool `json:"abandoned,omitempty"`
}

// Slot is the place of one rank.
type Slot struct {
	Node string `json:"node"`
	GPUs []int  `json:"gpus,omitempty"`
}

// On reports whether any rank's slot matches.
func (g *Group) On(matches func(Slot) bool) bool { return slices.ContainsFunc(g.Slots, matches) }

// Name names a group in messages.
func (r *Run) Name(g *Group) string {
	if model := r.Spec.Plan.Model(g.Model); model.Replicas == g.Replicas {
		return g.Model
	}
	return fmt.Sprintf("%s replica %d", g.Model, g.Replica)
}

// Failures counts against the two retry budgets.
type Failures struct {
	Infrastructure int    `json:"infrastructure,omitempty"`
	User           int    `json:"user,omitempty"`
	First          *Cause `json:"first,omitempty"`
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

// Cause is why something failed.
type Cause struct {
	Message string `json:"message,omitempty"`
	// Detail is a stack trace, or the end of a log.
	Detail string `json:"detail,omitempty"`
}

// Checkpoint is a saved step. The zero value is a run's set-up.
type Checkpoint struct {
	// Name is its folder under checkpoints/.
	Name    string  `json:"name,omitempty"`
	Step    int64   `json:"step"`
	Attempt int64   `json:"attempt"`
	Cursor  int64   `json:"cursor"`
	GivenUp GivenUp `json:"given_up,omitzero"`
	// Models are the training models, by name.
	Models map[string]SavedModel `json:"models,omitempty"`
}

// SavedModel is one model's part of a checkpoint.
type SavedModel struct {
	Replicas int `json:"replicas"`
	Ranks    int `json:"ranks"`
	// OldestWeights is the first version of its weights that the checkpoint can give back.
	OldestWeights int64 `json:"oldest_weights"`
}

// The states that a run ends in.
const (
	Succeeded = "succeeded"
	Failed    = "failed"
	Cancelled = "cancelled"
	// Stopped is after a checkpoint, for a later resume.
	Stopped = "stopped"
)

// Outcome is how a run ends.
type Outcome struct {
	State string `json:"state"`
	Cause
	// Invalid says that the config or data was at fault.
	Invalid       bool              `json:"invalid,omitempty"`
	WeightsSHA256 map[string]string `json:"weights_sha256,omitempty"`
	// Weights is the folder under weights/ that a run without checkpoints has left.
	Weights string `json:"weights,omitempty"`
}

// State returns one word for where the run stands.
func (r *Run) State() string {
	switch {
	case r.Ended:
		return r.Outcome.State
	case r.Outcome != nil || r.Ending != nil || r.Stopping:
		return "stopping"
	case r.Waiting != "":
		return "waiting"
	}
	return "running"
}

// Event is a line of events.jsonl.
type Event struct {
	Seq     int64     `json:"seq"`
	Time    time.Time `json:"time"`
	Kind    string    `json:"kind"`
	Step    int64     `json:"step"`
	Attempt int64     `json:"attempt"`
	Cause
}

// The kinds of event.
const (
	EventStarted    = "started"
	EventResumed    = "resumed"
	EventPlaced     = "placed"
	EventWaiting    = "waiting"
	EventFailure    = "failure"
	EventRestart    = "restart"
	EventRollback   = "rollback"
	EventCheckpoint = "checkpoint"
	EventMoved      = "moved"
	EventLeader     = "leader"
	EventDeadline   = "deadline"
	EventError      = "row_error"
	EventWarning    = "warning"
	EventEnded      = "ended"
)
