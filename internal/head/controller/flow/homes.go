package flow

import (
	"slices"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
)

// In a loop, a row stays on one replica of each model, which may hold its sandbox or its cache.
// The model's first stage deals the rows out in the first turn, and all later ones follow that.

// KeepsRows reports whether each of the stage's tasks must run on its home.
func (st *Stage) KeepsRows() bool {
	return st.loop != nil && st.Route.Kind != batching.Broadcast && st.Method.Scope != spec.BatchScope
}

// firstTurnOf returns those of a model's stages that keep their rows.
func (l *loop) firstTurnOf(model string) []*Stage {
	return slices.DeleteFunc(slices.Clone(l.stages[:l.Last-l.First+1]), func(st *Stage) bool { return st.Model != model || !st.KeepsRows() })
}

func (l *loop) mayDeal(st *Stage) bool {
	first := l.firstTurnOf(st.Model)[0]
	return st == first || first.dealt
}

// keepHomes is assign for a stage that keeps its rows.
func (st *Stage) keepHomes(positions []int, route batching.Route) ([][]int, error) {
	l := st.loop
	if homes := l.homes[st.Model]; homes != nil {
		shares := make([][]int, st.Callee.Replicas)
		for _, position := range positions {
			shares[homes[position]] = append(shares[homes[position]], position)
		}
		return shares, nil
	}
	route.WholeGroups = slices.ContainsFunc(l.firstTurnOf(st.Model), func(other *Stage) bool { return other.Route.WholeGroups })
	shares, err := st.assign(positions, route)
	l.homes[st.Model] = make([]int, st.set.Len())
	for home, share := range shares {
		for _, position := range share {
			l.homes[st.Model][position] = home
		}
	}
	return shares, err
}

// Server returns which of so many replicas answers an episode's requests. A prompt's samples share one, and
// so its cache, unless that would leave another idle.
func (t *Task) Server(replicas int) int {
	together := min(t.Stage.Pass.Data.SamplesPerPrompt, max(t.Stage.set.Len()/replicas, 1))
	return t.Position() / together % replicas
}
