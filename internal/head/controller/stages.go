package controller

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/internal/seed"
	"github.com/callboard/callboard/internal/wire/rpc"
	"github.com/callboard/callboard/pipeline"
)

// stage is a planned stage at work on one set of rows, in one round or turn. It
// cuts the rows into tasks as their inputs come to exist, and keeps what became of each.
type stage struct {
	*planner.Stage
	index     int
	model     *planner.Model
	pass      *pass
	set       *rowSet
	loop      *loop
	iteration int
	// weights is nil if the model keeps its own.
	weights *rpc.WeightVersion

	outcomes
	// pieces are the rows that are dealt out but in no task yet. Before dealt is set, resolved counts the rows whose inputs are settled.
	dealt    bool
	resolved int
	pieces   []*piece
	// waiting are the tasks that have not finished. Unfinished counts them, since that list is tidied late.
	waiting    []*task
	unfinished int
	// answered are the shards whose results count.
	answered []*shard
	misses   misses
	done     bool
}

func newStage(set *rowSet, index int, in *loop, iteration int) *stage {
	planned := &set.pass.Stages[index]
	return &stage{
		Stage: planned, index: index, model: set.pass.plan.Model(planned.Model), pass: set.pass, set: set, loop: in, iteration: iteration,
		outcomes: newOutcomes(set.Rows, planned.May(pipeline.DropGroup)),
	}
}

func newReadStage(p *pass, d draw, round int) *stage {
	st := &stage{Stage: &p.Stages[0], model: p.plan.Model(p.Stages[0].Model), pass: p, iteration: round}
	values, _ := json.Marshal([]any{d.records}) // cannot fail for numbers
	st.add(&task{stage: st, shards: []*shard{{positions: positionsUpTo(len(d.records))}}, values: values, digest: seed.Mix(st.salt(), uint64(d.cursor))})
	return st
}

// salt tells the stage's calls from those of its other turns, and from another evaluation's in the same step.
func (st *stage) salt() uint64 { return seed.Mix(uint64(st.pass.version), uint64(st.iteration)) }

func (st *stage) add(t *task) {
	at := len(st.waiting)
	if st.Queued && len(st.Route.By) > 0 { // the longest first, so that the last to finish is short
		at, _ = slices.BinarySearchFunc(st.waiting, t, func(queued, t *task) int { return cmp.Or(cmp.Compare(t.tokens, queued.tokens), -1) })
	}
	st.waiting = slices.Insert(st.waiting, at, t)
	st.unfinished++
}

func (st *stage) advance() error {
	if st.done {
		return nil
	}
	if err := st.cut(); err != nil {
		return fmt.Errorf("%s: %w", st.describe(), err)
	}
	if st.done = st.dealt && len(st.pieces) == 0 && st.unfinished == 0; !st.done || !st.Method.Expands {
		return nil
	}
	rows := 0
	for _, s := range st.answered {
		rows += len(s.result.Parents)
	}
	if rows > pipeline.MaxRows {
		return fmt.Errorf("%s has made %d rows, above the limit of %d; take fewer prompts and more steps", st.describe(), rows, pipeline.MaxRows)
	}
	st.pass.open(st.children())
	return nil
}

// describe names the stage in messages.
func (st *stage) describe() string {
	if st.loop != nil {
		return fmt.Sprintf("%s of step %d, turn %d", st.Name, st.pass.step, st.iteration+1)
	}
	return fmt.Sprintf("%s of step %d", st.Name, st.pass.step)
}

// gate says whether the stage gets a row, as far as that is settled.
func (st *stage) gate(position int) (settled, gets bool) {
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
func (st *stage) sampled(d draw) *rowSet {
	rows := len(d.groups) * st.pass.Data.SamplesPerPrompt
	set := &rowSet{pass: st.pass, round: st.iteration, made: make([]cell, 0, rows)}
	set.IDs, set.Groups = slices.Grow(set.IDs, rows), slices.Grow(set.Groups, rows)
	for prompt, group := range d.groups {
		for sample := range st.pass.Data.SamplesPerPrompt {
			set.IDs, set.Groups = append(set.IDs, group.Sample(sample)), append(set.Groups, group)
			set.made = append(set.made, cell{part: st.answered[0].part, row: int32(prompt)})
		}
	}
	return set
}

// children returns the rows that the stage has made, in the order of their parents, whatever the route.
func (st *stage) children() *rowSet {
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
	set := &rowSet{pass: st.pass, round: st.set.round, maker: st.index}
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

func (s *rowSet) rowsAt(positions []int) batching.Rows {
	rows := batching.Rows{IDs: make([]batching.RowID, len(positions)), Groups: make([]batching.GroupID, len(positions))}
	for i, position := range positions {
		rows.IDs[i], rows.Groups[i] = s.IDs[position], s.Groups[position]
	}
	return rows
}
