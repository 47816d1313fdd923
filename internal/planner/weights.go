package planner

import (
	"slices"

	"github.com/callboard/callboard/actor/spec"
)

// WeightVersions returns how many versions of a trainer's weights a store must hold at once. An evaluation
// needs its step's new weights while the old ones are still kept.
func (p *Plan) WeightVersions() int64 {
	versions := min(p.MaxStaleness+1, p.Steps)
	if p.Evaluation != nil {
		versions++
	}
	return versions
}

// LeavesWeights reports whether a run has a way to keep what it has trained.
func (p *Plan) LeavesWeights() bool {
	return p.CanCheckpoint() || slices.ContainsFunc(p.Models, func(m Model) bool { return m.Trains && m.Actor.Has(spec.ExportsWeights) })
}
