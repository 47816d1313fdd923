package planner

// WeightVersions returns how many versions of a trainer's weights a store must hold at once. An evaluation
// needs its step's new weights while the old ones are still kept.
func (p *Plan) WeightVersions() int64 {
	versions := min(p.MaxStaleness+1, p.Steps)
	if p.Evaluation != nil {
		versions++
	}
	return versions
}
