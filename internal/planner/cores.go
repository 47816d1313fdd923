package planner

import (
	"slices"
	"strings"
)

// Competitors returns the models with which one has to share a node's cores, itself included.
// The others take turns with it. It goes by the plan alone, since thread counts can change sums.
func (p *Plan) Competitors(model *Model) []string {
	most := []string{model.Name}
	for _, flow := range p.flows() {
		order := p.turnsIn(flow)
		for i := range flow.Stages {
			if flow.Stages[i].Model != model.Name && flow.Stages[i].Sampler() != model.Name {
				continue
			}
			beside := []string{model.Name}
			for j := range flow.Stages {
				other := p.Model(flow.Stages[j].Sampler())
				if competes(other, model) && !order.apart(i, j) && !slices.Contains(beside, other.Name) {
					beside = append(beside, other.Name)
				}
			}
			if len(beside) > len(most) {
				most = beside
			}
		}
	}
	return most
}

// competes is false where a model would give up cores for a brief helper, such as a reward function or the data's reader.
func competes(other, model *Model) bool {
	colocated := other.Colocate != "" && other.Colocate == model.Colocate
	return !colocated && !strings.HasPrefix(other.Name, "_") && (computes(other) || !computes(model))
}

func computes(m *Model) bool { return m.Actor.Threaded || m.Trains || m.WeightsFrom != "" }

// turns says which of a flow's stages are never at work together.
type turns struct {
	// follows[i][j] means that stage i of a step waits until stage j is done.
	follows [][]bool
	// inStep means that a stage waits for the update of the step before.
	inStep []bool
}

func (t turns) apart(i, j int) bool {
	return (t.follows[i][j] || t.follows[j][i]) && t.inStep[i] && t.inStep[j]
}

func (p *Plan) turnsIn(flow *Flow) turns {
	t := turns{follows: make([][]bool, len(flow.Stages)), inStep: make([]bool, len(flow.Stages))}
	ancestors := make([][]bool, len(flow.Stages))
	for i := range flow.Stages {
		stage, model := &flow.Stages[i], p.Model(flow.Stages[i].Sampler())
		ancestors[i], t.follows[i] = make([]bool, len(flow.Stages)), make([]bool, len(flow.Stages))
		t.inStep[i] = p.MaxStaleness == 0 && (model.Trains || model.WeightsFrom != "")
		needsAllRows := model.Collective || model.Replicas == 1 && !stage.inPieces()
		for _, before := range stage.After {
			t.inStep[i] = t.inStep[i] || t.inStep[before]
			for j := range before + 1 {
				if j == before || ancestors[before][j] {
					ancestors[i][j] = true
					t.follows[i][j] = needsAllRows || !flow.Stages[j].inPieces()
				}
			}
		}
	}
	return t
}

// inPieces reports whether later stages can start on some of its rows while it works on others.
func (s *Stage) inPieces() bool { return s.Queued || s.MicroBatchRows > 0 || s.MicroBatchTokens > 0 }
