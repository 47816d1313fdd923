package flow

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/base/seed"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/planner"
)

// Stage is a planned stage at work on one set of rows, in one round or turn. It
// cuts the rows into tasks as their inputs come to exist, and keeps what became of each.
type Stage struct {
	*planner.Stage
	Pass   *Pass
	Callee *planner.Model
	// Weights is for whoever runs its tasks to set, unless its sampler keeps its own.
	Weights *rpc.WeightVersion

	index     int
	set       *rowSet
	loop      *loop
	iteration int

	outcomes
	// pieces are the rows that are dealt out but in no task yet. Before dealt is set, resolved counts the rows whose inputs are settled.
	dealt    bool
	resolved int
	pieces   []*piece
	// unfinished counts its tasks.
	unfinished int
	// answered are the shards whose results count.
	answered []*shard
	misses   misses
	done     bool
}

func newStage(set *rowSet, index int, in *loop, iteration int) *Stage {
	planned := &set.pass.Stages[index]
	return &Stage{
		Stage: planned, index: index, Callee: set.pass.plan.Model(planned.Model), Pass: set.pass, set: set, loop: in, iteration: iteration,
		outcomes: newOutcomes(set.Rows, planned.May(pipefile.DropGroup)),
	}
}

func newReadStage(p *Pass, d draw, round int) *Stage {
	st := &Stage{Stage: &p.Stages[0], Callee: p.plan.Model(p.Stages[0].Model), Pass: p, iteration: round}
	values, _ := json.Marshal([]any{d.records}) // cannot fail for numbers
	st.add(&Task{Stage: st, shards: []*shard{{positions: positionsUpTo(len(d.records))}}, values: values, digest: seed.Mix(st.salt(), uint64(d.cursor))})
	return st
}

// salt tells the stage's calls from those of its other turns, and from another evaluation's in the same step.
func (st *Stage) salt() uint64 { return seed.Mix(uint64(st.Pass.Version), uint64(st.iteration)) }

// ReadsData reports whether it fetches the prompts, and so has no rows of its own.
func (st *Stage) ReadsData() bool { return st.index == 0 }

func (st *Stage) add(t *Task) {
	st.Pass.fresh = append(st.Pass.fresh, t)
	st.unfinished++
}

func (st *Stage) advance() error {
	if st.done {
		return nil
	}
	if err := st.cut(); err != nil {
		return fmt.Errorf("%s: %w", st.Describe(), err)
	}
	if st.done = st.dealt && len(st.pieces) == 0 && st.unfinished == 0; !st.done || !st.Method.Expands {
		return nil
	}
	rows := 0
	for _, s := range st.answered {
		rows += len(s.result.Parents)
	}
	if rows > pipefile.MaxRows {
		return fmt.Errorf("%s has made %d rows, above the limit of %d; take fewer prompts and more steps", st.Describe(), rows, pipefile.MaxRows)
	}
	st.Pass.open(st.children())
	return nil
}

// Describe names the stage in messages.
func (st *Stage) Describe() string {
	if st.loop != nil {
		return fmt.Sprintf("%s of step %d, turn %d", st.Name, st.Pass.Step, st.iteration+1)
	}
	return fmt.Sprintf("%s of step %d", st.Name, st.Pass.Step)
}

// gate says whether the stage gets a row, as far as that is settled.
func (st *Stage) gate(position int) (settled, gets bool) {
	if l := st.loop; l != nil && (st.index > l.First || st.iteration > 0) {
		var before cell
		if st.index > l.First {
			before = l.stage(st.index-1, st.iteration).at(position)
		} else {
			before = l.entering(position, st.iteration)
		}
		return !before.pending(), before.present()
	}
	gets = true
	for _, index := range st.After {
		before := st.set.find(index, position)
		if before.pending() {
			return false, false
		}
		gets = gets && before.present()
	}
	return true, gets
}

// sampled returns the rows of a draw that this stage has read: one for each sample of each prompt.
func (st *Stage) sampled(d draw) *rowSet {
	rows := len(d.groups) * st.Pass.Data.SamplesPerPrompt
	set := &rowSet{pass: st.Pass, round: st.iteration, made: make([]cell, 0, rows)}
	set.IDs, set.Groups = slices.Grow(set.IDs, rows), slices.Grow(set.Groups, rows)
	for prompt, group := range d.groups {
		for sample := range st.Pass.Data.SamplesPerPrompt {
			set.IDs, set.Groups = append(set.IDs, seed.Sample(group, sample)), append(set.Groups, group)
			set.made = append(set.made, cell{part: st.answered[0].part, row: int32(prompt)})
		}
	}
	return set
}

// children returns the rows that the stage has made, in the order of their parents, whatever the route.
func (st *Stage) children() *rowSet {
	type child struct {
		parent int
		cell
	}
	var born []child
	for _, s := range st.answered {
		for row, parent := range s.result.Parents {
			if position := s.positions[parent]; st.at(position).present() {
				born = append(born, child{position, cell{part: s.part, row: int32(row)}})
			}
		}
	}
	slices.SortStableFunc(born, func(a, b child) int { return cmp.Compare(a.parent, b.parent) })
	set := &rowSet{pass: st.Pass, round: st.set.round, maker: st.index}
	positions := make([]int, len(born))
	for i, c := range born {
		positions[i], set.made, set.parents = c.parent, append(set.made, c.cell), append(set.parents, parent{st.set, c.parent})
	}
	set.Rows = st.set.Expand(positions)
	return set
}

func positionsUpTo(n int) []int {
	positions := make([]int, n)
	for i := range positions {
		positions[i] = i
	}
	return positions
}

// StateVersion returns the version of its training model that a stage runs on.
func (st *Stage) StateVersion() int64 {
	switch {
	case st.Pass.Evaluating:
		return st.Pass.Version
	case st.Updated:
		return st.Pass.Step
	}
	return st.Pass.Step - 1
}
