package flow

import (
	"slices"

	"github.com/callboard/callboard/internal/planner"
)

// restsInStep reports whether the stage picks or saves samples, and its step has none.
func (st *Stage) restsInStep() bool {
	p := st.Pass
	return st.SampleRows > 0 && !p.Evaluating && !p.plan.SamplesIn(p.Step, p.Cursor())
}

// picked leaves the stage that saves samples those rows that the one before it has picked. Any other keeps all.
func (st *Stage) picked(positions []int) []int {
	if st.SampleRows == 0 || st.Until != "" {
		return positions
	}
	at := slices.IndexFunc(st.Inputs, func(edge planner.Edge) bool { return st.Pass.Stages[edge.From].SampleRows > 0 })
	if at < 0 { // a plan of format 1 has no such stage
		return positions[:min(len(positions), st.SampleRows)]
	}
	return slices.DeleteFunc(positions, func(position int) bool { return !st.set.find(st.Inputs[at].From, position).ended })
}
