package flow

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/base/seed"
	"github.com/callboard/callboard/internal/planner"
)

// A task that keeps failing is tried again in parts, and what still fails is given up. That is only for a task of one replica.

// misses counts what a stage's policies have cost.
type misses struct{ calls, timedOut, failed, defaults int }

// CountLateCall adds to the stage's metric of missed deadlines.
func (st *Stage) CountLateCall() { st.misses.calls++ }

// Policy returns what the stage does with rows that hang, or else with those that raise errors.
func (st *Stage) Policy(hung bool) pipefile.Policy {
	if hung {
		return st.OnDeadline
	}
	return cmp.Or(st.OnError, pipefile.Fail)
}

// Units counts the task's rows, or the sets of them that its method's scope keeps together.
func (t *Task) Units() int { return len(t.Stage.units(t.shards[0].positions)) }

// Position orders the tasks of one stage by their rows.
func (t *Task) Position() int { return t.shards[0].positions[0] }

// Probe returns a task for some of the units, which is only there to be tried, and is never finished.
func (t *Task) Probe(some batching.Range) *Task {
	probe := t.narrow(t.Stage.units(t.shards[0].positions)[some.Start:some.End])
	probe.digest = seed.Mix(probe.digest, seed.Text("hunt"))
	return probe
}

// Split ends the task, and returns in its place one for each range of its units.
func (t *Task) Split(ranges []batching.Range) (parts []*Task) {
	all := t.Stage.units(t.shards[0].positions)
	for _, some := range ranges {
		parts = append(parts, t.narrow(all[some.Start:some.End]))
	}
	t.Stage.unfinished += len(parts)
	t.close()
	return parts
}

func (t *Task) narrow(units [][]int) *Task {
	narrowed, err := newTask(t.Stage, t.Home, []microBatch{{positions: slices.Concat(units...)}})
	if err != nil {
		panic(fmt.Sprintf("some rows of a task cannot be joined, though all could: %v", err))
	}
	return narrowed
}

// GiveUp ends the task by its stage's policy, which drops its groups or gives its rows defaults.
func (t *Task) GiveUp(hung bool) {
	t.close()
	st, positions := t.Stage, t.shards[0].positions
	if hung {
		st.misses.timedOut += len(positions)
	} else {
		st.misses.failed += len(positions)
	}
	drops := st.Policy(hung) == pipefile.DropGroup
	if st.set.noteLost(positions, drops); drops {
		for _, position := range positions {
			st.drop(position)
		}
		return
	}
	defaults := cell{part: &part{stage: st, defaults: true, taint: seed.Mix(t.RowsDigest, seed.Text(st.Name))}}
	if until, err := planner.Constant(st.Defaults[st.Until], batching.Type{}); err == nil {
		flag, _ := batching.AsScalars[float64](until)
		defaults.ended = len(flag) > 0 && flag[0] != 0
	}
	for _, position := range positions {
		st.settle(position, defaults)
	}
	st.misses.defaults += len(positions)
}

// noteLost records rows that a stage has given up, alone or with their groups.
func (s *rowSet) noteLost(positions []int, wholeGroups bool) {
	if s.lost == nil {
		s.lost = make(map[int]bool)
	}
	groups := make(map[batching.GroupID]bool)
	for _, position := range positions {
		s.lost[position], groups[s.Groups[position]] = true, wholeGroups
	}
	for position, group := range s.Groups {
		if groups[group] {
			s.lost[position] = true
		}
	}
}

func (st *Stage) dropUnfit(position int) {
	if st.Pass.unfit == nil {
		st.Pass.unfit = make(map[batching.GroupID]bool)
	}
	st.Pass.unfit[st.set.Groups[position]] = true
	st.drop(position)
}

// Losses is what a pass has gone without so far.
type Losses struct {
	// Rows were given up, and are this Share of its work. Those lost before a stage that expands take their offspring along.
	Rows  int64
	Share float64
	// Prompts is how many it drew at first.
	Prompts int
	// Unfit counts the prompts that a method could not take, and WhyUnfit is the last reason that one gave.
	Unfit    int64
	WhyUnfit string
}

// Losses sums them up.
func (p *Pass) Losses() Losses {
	rows, kept := 0, 1.0
	for maker := range p.Stages {
		lost, of := 0, 0
		for _, set := range p.sets {
			if set.maker == maker {
				lost, of = lost+len(set.lost), of+set.Len()
			}
		}
		rows, kept = rows+lost, kept*(1-float64(lost)/float64(max(of, 1)))
	}
	return Losses{Rows: int64(rows), Share: 1 - kept, Prompts: len(p.draws[0].records), Unfit: int64(len(p.unfit)), WhyUnfit: p.whyUnfit}
}
