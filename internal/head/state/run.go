package state

import (
	"fmt"
	"slices"

	"github.com/callboard/callboard/internal/run/history"
)

// A run remembers this much, so that a new leader can rebuild the ends of its files.
const (
	recentEvents  = 256
	recentTimings = 16
)

// Run is a pipeline run, or the actors that a driver has spawned.
type Run struct {
	history.Record
	Number int `json:"number"`

	// Recoveries rises when results may have been lost, and the controller must take stock.
	Recoveries int64 `json:"recoveries"`
	// Furthest is the highest step of any attempt. Passing it refills the retry budgets.
	Furthest int64   `json:"furthest"`
	Groups   []Group `json:"groups"`
	// Nodes are all that it has ever been placed on.
	Nodes []string `json:"nodes,omitempty"`
	// Failures counts those that were no one group's.
	Failures Failures `json:"failures"`
	// Waiting says why some group has no place.
	Waiting string `json:"waiting,omitempty"`
	// Stopping asks for a checkpoint, and then for the run to end.
	Stopping bool `json:"stopping,omitempty"`
	// Ending is how the run will end, once the steps that its trainers hold are saved.
	Ending *history.Outcome `json:"ending,omitempty"`
	// Redo is the step up to which an ending run trains again, since its trainers had lost the steps that it was to save.
	Redo int64 `json:"redo,omitempty"`
	// Resaves counts the times that the newest checkpoint was found gone.
	Resaves int64 `json:"resaves,omitempty"`
	// Ended is set once nothing of the run is left on any worker.
	Ended bool `json:"ended,omitempty"`
}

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
	Infrastructure int            `json:"infrastructure,omitempty"`
	User           int            `json:"user,omitempty"`
	First          *history.Cause `json:"first,omitempty"`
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
