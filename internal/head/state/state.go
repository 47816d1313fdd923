// Package state is what the heads replicate through raft: all that a new leader
// needs to carry on. Applying a command is a pure function, and a State is
// never changed once made, so readers need no lock.
package state

import (
	"cmp"
	"maps"
	"slices"
)

// State is the cluster.
type State struct {
	// Version is the newest format of any command so far.
	Version int `json:"version"`
	// Cluster tells this cluster from an earlier one with the same token.
	Cluster string           `json:"cluster"`
	Nodes   map[string]*Node `json:"nodes"`
	Runs    map[string]*Run  `json:"runs"`
	LastRun int              `json:"last_run"`
	// Layout rises with every change that may let a run be placed, or need it to be.
	Layout int64 `json:"layout"`
}

// New returns the state of a cluster that has just been formed.
func New() *State {
	return &State{Version: 1, Nodes: map[string]*Node{}, Runs: map[string]*Run{}}
}

// SortedRuns returns the runs in the order of their submission.
func (s *State) SortedRuns() []*Run {
	return slices.SortedFunc(maps.Values(s.Runs), func(a, b *Run) int { return cmp.Compare(a.Number, b.Number) })
}

// SortedNodes returns the nodes by address.
func (s *State) SortedNodes() []*Node {
	return slices.SortedFunc(maps.Values(s.Nodes), func(a, b *Node) int { return cmp.Compare(a.Address, b.Address) })
}

// FindRun returns the newest run that matches, or nil.
func (s *State) FindRun(matches func(*Run) bool) (found *Run) {
	for _, run := range s.Runs {
		if matches(run) && (found == nil || run.Number > found.Number) {
			found = run
		}
	}
	return found
}

// NodeState says what a worker may be used for.
type NodeState string

// The states of a node.
const (
	Ready NodeState = "ready"
	// Draining nodes keep their actors until the next checkpoint, and get no new ones.
	Draining NodeState = "draining"
	Lost     NodeState = "lost"
)

// Node is a worker.
type Node struct {
	Address     string            `json:"address"`
	Incarnation uint64            `json:"incarnation"`
	State       NodeState         `json:"state"`
	Labels      map[string]string `json:"labels,omitempty"`
	CPUs        float64           `json:"cpus"`
	Memory      int64             `json:"memory"`
	GPUs        []GPU             `json:"gpus,omitempty"`
	// Links scores each pair of GPUs, row by row.
	Links []int `json:"links,omitempty"`
}

// Alive reports whether the node exists and is not lost.
func (n *Node) Alive() bool { return n != nil && n.State != Lost }

// Drains reports whether the slot's node is being drained.
func (s *State) Drains(slot Slot) bool {
	node := s.Nodes[slot.Node]
	return node != nil && node.State == Draining
}

// LeavesANode reports whether one of the run's groups is on a node that is being drained.
func (s *State) LeavesANode(run *Run) bool {
	return slices.ContainsFunc(run.Groups, func(g Group) bool { return g.On(s.Drains) })
}

// GPU is one device of a node.
type GPU struct {
	UUID      string `json:"uuid"`
	Model     string `json:"model"`
	Memory    int64  `json:"memory"`
	Simulated bool   `json:"simulated,omitempty"`
	// Unhealthy is why it is cordoned, or empty.
	Unhealthy string `json:"unhealthy,omitempty"`
}
