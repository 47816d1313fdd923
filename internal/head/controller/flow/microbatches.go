package flow

import (
	"slices"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
)

// Which rows share a call must not depend on timing. So rows are dealt out and
// cut by count before any input exists, and cut by tokens strictly in order.

// queueShares is how finely a queue is cut if the stage gives no budget: a call takes one part in so many of
// a slot's share of the rows that are left. So calls are few, and the last are short enough to end together.
const queueShares = 4

// piece is some of one replica's rows, within the row budget.
type piece struct {
	home int
	// The first ready of its units have all of their inputs.
	units [][]int
	ready int
}

// microBatch is one replica's rows in one call.
type microBatch struct {
	positions []int
	tokens    int
}

// streams reports whether the stage may begin before all of its inputs exist.
// One that shares GPUs does not, since it would have them swapped back and forth.
func (st *Stage) streams() bool {
	return !st.Callee.Collective && st.Route.Kind != batching.Balance && st.Method.Scope != spec.BatchScope && st.Callee.Colocate == ""
}

// cut makes the tasks whose inputs exist.
func (st *Stage) cut() error {
	if !st.dealt {
		if err := st.deal(); err != nil || !st.dealt {
			return err
		}
		if st.Callee.Collective {
			return st.cutInStep()
		}
	}
	var err error
	st.pieces = slices.DeleteFunc(st.pieces, func(p *piece) bool {
		var batches []microBatch
		if err == nil {
			batches, err = st.pack(p)
		}
		for i := 0; i < len(batches) && err == nil; i++ {
			err = st.addTask(p.home, batches[i:i+1])
		}
		return len(p.units) == 0
	})
	return err
}

func (st *Stage) addTask(home int, batches []microBatch) error {
	t, err := newTask(st, home, batches)
	if err == nil {
		st.add(t)
	}
	return err
}

func (st *Stage) deal() error {
	if st.KeepsRows() && !st.loop.mayDeal(st) {
		return nil
	}
	positions, ready := st.rowsToDeal()
	if st.dealt = ready; !ready || len(positions) == 0 {
		return nil
	}
	assign := st.assign
	if st.KeepsRows() {
		assign = st.keepHomes
	}
	shares, err := assign(positions, st.Route)
	for home, share := range shares {
		for units, left := st.units(share), len(share); left > 0; {
			n, rows, budget := 1, len(units[0]), st.rowBudget(left)
			for ; n < len(units) && rows+len(units[n]) <= budget; n++ {
				rows += len(units[n])
			}
			st.pieces = append(st.pieces, &piece{home: home, units: units[:n]})
			units, left = units[n:], left-rows
		}
	}
	return err
}

// assign returns each replica's rows, or for a queue all in one.
func (st *Stage) assign(positions []int, route batching.Route) ([][]int, error) {
	view, err := batching.NewView(batching.Segment{}, st.set.Take(positions), nil)
	if route.Kind == batching.Balance {
		view, err = st.measure(positions)
	}
	if err != nil {
		return nil, err
	}
	parts := st.Pass.plan.Parts(st.Stage)
	if st.Queued && !st.KeepsRows() {
		parts = 1
	}
	route.By = st.routeOver(view).By
	shares, err := batching.Assign(view, route, parts)
	for _, share := range shares {
		for i, at := range share {
			share[i] = positions[at]
		}
	}
	return shares, err
}

// units returns rows in the sets that the method's scope keeps together.
func (st *Stage) units(positions []int) [][]int {
	switch {
	case len(positions) > 0 && st.Method.Scope == spec.BatchScope:
		return [][]int{positions}
	case !st.Route.WholeGroups:
		return slices.AppendSeq(make([][]int, 0, len(positions)), slices.Chunk(positions, 1))
	}
	groups := st.set.Take(positions).ByGroup()
	for _, members := range groups {
		for i, at := range members {
			members[i] = positions[at]
		}
	}
	return groups
}

// rowBudget returns the size of the next piece, of a share with so many rows left.
func (st *Stage) rowBudget(left int) int {
	calls := max(st.Callee.Actor.Concurrency, 1) * queueShares
	if !st.KeepsRows() {
		calls *= st.Callee.Replicas
	}
	switch {
	case st.MicroBatchRows > 0:
		return st.MicroBatchRows
	case st.Queued && st.MicroBatchTokens == 0:
		return (left + calls - 1) / calls
	}
	return left
}

// rowsToDeal returns all rows if the stage streams, and otherwise those that it gets, once that is known.
func (st *Stage) rowsToDeal() (positions []int, ready bool) {
	if st.restsInStep() {
		return nil, true
	}
	if st.streams() {
		return positionsUpTo(st.set.Len()), true
	}
	// An update also waits for work on rows that it does not get, which may need the state that it replaces.
	if st.Method.Mutates && slices.ContainsFunc(st.After, func(index int) bool { return !st.Pass.Finished(index) }) {
		return nil, false
	}
	for ; st.resolved < st.set.Len(); st.resolved++ {
		if settled, _ := st.gate(st.resolved); !settled {
			return nil, false
		}
	}
	positions = positionsUpTo(st.set.Len())
	st.admit(positions)
	return st.picked(st.admitted(positions)), true
}

// admit reports whether it is known for all of the rows if the stage gets them. It settles those that it does not get.
func (st *Stage) admit(positions []int) bool {
	for _, position := range positions {
		settled, gets := st.gate(position)
		if !settled {
			return false
		}
		if !gets && st.cells[position].pending() {
			st.settle(position, absent)
		}
	}
	return true
}

// admitted keeps the rows that admit has not settled.
func (st *Stage) admitted(positions []int) []int {
	return slices.DeleteFunc(positions, func(position int) bool { return !st.cells[position].pending() })
}

// pack takes the micro-batches that are complete off the front of a piece.
func (st *Stage) pack(p *piece) (batches []microBatch, err error) {
	before := p.ready
	for p.ready < len(p.units) && st.admit(p.units[p.ready]) {
		p.ready++
	}
	whole := p.ready == len(p.units)
	if p.ready == before || !whole && st.MicroBatchTokens == 0 {
		return nil, nil
	}
	if !st.countsTokens() {
		if positions := st.admitted(slices.Concat(p.units...)); len(positions) > 0 {
			batches = append(batches, microBatch{positions: positions})
		}
		*p = piece{home: p.home}
		return batches, nil
	}
	var positions, sizes []int
	for i := range p.ready {
		unit := st.admitted(slices.Clone(p.units[i]))
		positions, sizes = append(positions, unit...), append(sizes, len(unit))
	}
	tokens, err := st.tokens(positions)
	if err != nil {
		return nil, err
	}
	var open microBatch
	taken := 0
	for i, rows := range sizes {
		size := 0
		for _, n := range tokens[:rows] {
			size += n
		}
		if len(open.positions) > 0 && st.MicroBatchTokens > 0 && open.tokens+size > st.MicroBatchTokens {
			batches, open, taken = append(batches, open), microBatch{}, i
		}
		open.positions, open.tokens = append(open.positions, positions[:rows]...), open.tokens+size
		positions, tokens = positions[rows:], tokens[rows:]
	}
	if whole {
		if taken = len(p.units); len(open.positions) > 0 {
			batches = append(batches, open)
		}
	}
	p.units = p.units[taken:]
	p.ready -= taken
	return batches, nil
}

func (st *Stage) countsTokens() bool {
	return st.MicroBatchTokens > 0 || st.Queued && len(st.Route.By) > 0
}

func (st *Stage) measure(positions []int) (*batching.View, error) {
	in, err := st.join(positions)
	return in.view, err
}

func (st *Stage) tokens(positions []int) ([]int, error) {
	if len(positions) == 0 {
		return nil, nil
	}
	view, err := st.measure(positions)
	if err != nil {
		return nil, err
	}
	return batching.Tokens(view, st.routeOver(view).By)
}

// routeOver leaves out the columns to count that a loop's first turn does not have yet.
func (st *Stage) routeOver(view *batching.View) batching.Route {
	route := st.Route
	route.By = slices.DeleteFunc(slices.Clone(route.By), func(name string) bool { return !slices.Contains(view.Names(), name) })
	return route
}

// cutInStep gives all replicas of a collective equally many calls. An update is called even without rows, to keep count of steps.
func (st *Stage) cutInStep() error {
	var calls [][]microBatch
	if st.Method.Mutates {
		calls = append(calls, make([]microBatch, st.Callee.Replicas))
	}
	made := make([]int, st.Callee.Replicas)
	for _, p := range st.pieces {
		batches, err := st.pack(p)
		if err != nil {
			return err
		}
		for _, batch := range batches {
			if made[p.home] == len(calls) {
				calls = append(calls, make([]microBatch, st.Callee.Replicas))
			}
			calls[made[p.home]][p.home] = batch
			made[p.home]++
		}
	}
	st.pieces = nil
	for _, batches := range calls {
		if err := st.addTask(0, batches); err != nil {
			return err
		}
	}
	return nil
}
