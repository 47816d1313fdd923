package state

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

func (s *State) setNode(address string, node *Node) {
	s.Nodes = maps.Clone(s.Nodes)
	if s.Nodes[address] = node; node == nil {
		delete(s.Nodes, address)
	}
	s.Layout++
}

// nodeUp registers a worker, or notes a change in what it offers.
func (s *State) nodeUp(node Node, now time.Time) {
	old := s.Nodes[node.Address]
	node.State = Ready
	switch {
	case old.Alive() && old.Incarnation == node.Incarnation:
		node.State = old.State
	case old != nil && old.Incarnation == node.Incarnation:
		return // written off for good
	case old.Alive():
		s.nodeDown(NodeDown{Address: old.Address, Incarnation: old.Incarnation, State: Lost, Reason: "it restarted"}, now)
	}
	s.setNode(node.Address, &node)
	for index, gpu := range node.GPUs {
		if gpu.Unhealthy == "" {
			continue
		}
		uses := func(slot Slot) bool { return slot.Node == node.Address && slices.Contains(slot.GPUs, index) }
		for _, run := range s.SortedRuns() {
			if run.Outcome == nil && slices.ContainsFunc(run.Groups, func(g Group) bool { return g.On(uses) }) {
				s.edit(run, now).lose(uses, fmt.Sprintf("GPU %d on %s is cordoned: %s", index, node.Address, gpu.Unhealthy))
			}
		}
	}
}

func (s *State) nodeDown(down NodeDown, now time.Time) {
	old := s.Nodes[down.Address]
	if old == nil || old.Incarnation != down.Incarnation || old.State == Lost && down.State != "" {
		return
	}
	if node := *old; down.State == "" {
		s.setNode(old.Address, nil)
	} else {
		node.State = down.State
		s.setNode(old.Address, &node)
	}
	if down.State == Draining || old.State == Lost {
		return
	}
	there := func(slot Slot) bool { return slot.Node == old.Address }
	for _, run := range s.SortedRuns() {
		if run.Ended || !slices.Contains(run.Nodes, old.Address) {
			continue
		}
		if r := s.edit(run, now); r.Outcome == nil && slices.ContainsFunc(r.Groups, func(g Group) bool { return g.On(there) }) {
			r.lose(there, fmt.Sprintf("the worker %s is lost: %s", old.Address, down.Reason))
		} else {
			r.Recoveries++ // it may still have held results
		}
	}
}
