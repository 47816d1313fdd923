package state

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/callboard/callboard/internal/run/history"
	"github.com/callboard/callboard/internal/run/timeline"
)

// keptRuns is how many ended runs the cluster remembers.
const keptRuns = 200

// Command is one entry in the raft log, with exactly one change set. A commit
// can be in doubt when a leader falls, so each is harmless when repeated or late.
type Command struct {
	Version int       `json:"version"`
	Time    time.Time `json:"time"`
	// Term is that of the leader that decided on it, or 0.
	Term uint64 `json:"term,omitempty"`

	Found    string    `json:"found,omitempty"`
	NodeUp   *Node     `json:"node_up,omitempty"`
	NodeDown *NodeDown `json:"node_down,omitempty"`
	Submit   *Submit   `json:"submit,omitempty"`

	// The rest change the run with this id, if it is still at this attempt.
	Run     string `json:"run,omitempty"`
	Attempt int64  `json:"attempt,omitempty"`

	Place        *Place              `json:"place,omitempty"`
	Wait         *Wait               `json:"wait,omitempty"`
	Commit       *Commit             `json:"commit,omitempty"`
	Checkpointed *history.Checkpoint `json:"checkpointed,omitempty"`
	Damaged      *history.Cause      `json:"damaged,omitempty"`
	// Gone names a checkpoint that somebody has removed.
	Gone  string `json:"gone,omitempty"`
	Fault *Fault `json:"fault,omitempty"`
	Move  bool   `json:"move,omitempty"`
	// Retired moves a driver's groups, whose calls are over, off draining nodes.
	Retired []FailedGroup `json:"retired,omitempty"`

	// These hold at any attempt.
	Note   *history.Event   `json:"note,omitempty"`
	Stop   bool             `json:"stop,omitempty"`
	WindUp *history.Outcome `json:"wind_up,omitempty"`
	Decide *history.Outcome `json:"decide,omitempty"`
	End    bool             `json:"end,omitempty"`
}

// NodeDown takes a node out of use.
type NodeDown struct {
	Address     string `json:"address"`
	Incarnation uint64 `json:"incarnation"`
	// State is Draining or Lost, or empty to forget the node.
	State  NodeState `json:"state,omitempty"`
	Reason string    `json:"reason,omitempty"`
}

// Submit starts a run, from the newest of Checkpoints if there are any.
type Submit struct {
	Spec        *history.Spec        `json:"spec"`
	Checkpoints []history.Checkpoint `json:"checkpoints,omitempty"`
	Attempt     int64                `json:"attempt,omitempty"`
	// Metrics are the lines that lead up to the newest checkpoint.
	Metrics []json.RawMessage `json:"metrics,omitempty"`
	// LastEvent continues the numbering of a resumed run's events.
	LastEvent int64           `json:"last_event,omitempty"`
	Notes     []history.Event `json:"notes,omitempty"`
}

// Place gives slots to the groups that lack them, by index.
type Place struct {
	Slots map[int][]Slot `json:"slots"`
}

// Wait says why groups cannot be placed.
type Wait struct {
	Reason string `json:"reason"`
	// Yield gives up the other groups' places too.
	Yield bool `json:"yield,omitempty"`
}

// Commit makes a step final.
type Commit struct {
	Step     int64            `json:"step"`
	Cursor   int64            `json:"cursor"`
	Metrics  json.RawMessage  `json:"metrics"`
	Timing   *timeline.Step   `json:"timing,omitempty"`
	GivenUp  history.GivenUp  `json:"given_up,omitzero"`
	Standing history.Standing `json:"standing,omitzero"`
	// Down lists the groups that are not serving, whose failures still count.
	Down []int `json:"down,omitempty"`
}

// Blame says which retry budget a fault counts against.
type Blame string

// The budgets.
const (
	Infrastructure Blame = "infrastructure"
	User           Blame = "user"
	// Nobody is for a failure that was provoked to find its cause.
	Nobody Blame = "nobody"
)

// Fault restarts groups, or with none makes the controller take stock.
type Fault struct {
	// The first of Groups takes the blame.
	Groups []FailedGroup `json:"groups,omitempty"`
	Blame  Blame         `json:"blame"`
	Cause  history.Cause `json:"cause"`
	// Recoveries is the run's count when it happened. Without groups, a later recovery has dealt with it.
	Recoveries int64 `json:"recoveries,omitempty"`
}

// FailedGroup is one generation of a group.
type FailedGroup struct {
	Index      int   `json:"index"`
	Generation int64 `json:"generation"`
}

// Apply returns the state after a command.
func (s *State) Apply(c Command) *State {
	next := *s
	next.Version = max(s.Version, c.Version)
	switch {
	case c.Found != "":
		if s.Cluster == "" {
			next.Cluster = c.Found
		}
	case c.NodeUp != nil:
		next.nodeUp(*c.NodeUp, c.Time)
	case c.NodeDown != nil:
		next.nodeDown(*c.NodeDown, c.Time)
	case c.Submit != nil:
		next.submit(c.Submit, c.Time)
	case s.Runs[c.Run] != nil && !s.Runs[c.Run].Ended:
		next.edit(s.Runs[c.Run], c.Time).apply(c)
		if c.End {
			next.forgetOldRuns()
		}
	}
	return &next
}

// change is a private copy of a run, in the state that is being made.
type change struct {
	*Run
	state *State
	now   time.Time
}

func (s *State) edit(run *Run, now time.Time) change {
	edited := *run
	edited.Groups = slices.Clone(run.Groups)
	s.Runs = maps.Clone(s.Runs)
	s.Runs[run.ID] = &edited
	return change{Run: &edited, state: s, now: now}
}

func (s *State) submit(submit *Submit, now time.Time) {
	spec := submit.Spec
	if s.FindRun(func(r *Run) bool { return r.Spec.Key == spec.Key || !r.Ended && spec.ClashesWith(r.Spec) }) != nil {
		return
	}
	s.LastRun++
	s.Layout++
	r := s.edit(&Run{Number: s.LastRun, Record: history.Record{
		ID: fmt.Sprintf("r%d", s.LastRun), Spec: spec,
		Attempt: submit.Attempt, Checkpoints: submit.Checkpoints, Metrics: submit.Metrics, LastEvent: submit.LastEvent,
	}}, now)
	r.rewind()
	r.Furthest = r.Step
	for _, model := range spec.Plan.Models {
		size := 1
		if model.Collective {
			size = model.Replicas
		}
		for replica := 0; replica < model.Replicas; replica += size {
			r.Groups = append(r.Groups, Group{Model: model.Name, Replica: replica, Replicas: size})
		}
	}
	for _, note := range submit.Notes {
		r.record(note.Kind, note.Cause)
	}
}

func (s *State) forgetOldRuns() {
	ended := slices.DeleteFunc(s.SortedRuns(), func(r *Run) bool { return !r.Ended })
	for _, run := range ended[:max(len(ended)-keptRuns, 0)] {
		delete(s.Runs, run.ID)
	}
}
