package controller

import (
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/controller/flow"
	"github.com/callboard/callboard/internal/planner"
)

// trainer follows a training model's state. All that reads one version of it is done before the next update.
type trainer struct {
	model *planner.Model
	// version is the last step whose update this epoch has seen finish, and furthest the last that may have begun.
	version, furthest int64
	// found is the version that its adopted ranks had, or were about to.
	found int64
	// publishes means that other models take its weights through the store.
	publishes bool
	published map[int64]*publication
	channels  map[string]*channel

	// size is the bytes of a version, or 0 until one is published.
	size int64

	hashing op
	sha256  string
}

func newTrainer(plan *planner.Plan, model *planner.Model, step int64) *trainer {
	return &trainer{
		model: model, version: step, furthest: step, published: map[int64]*publication{}, channels: map[string]*channel{},
		publishes: slices.ContainsFunc(plan.Models, func(m planner.Model) bool { return m.WeightsFrom == model.Name && !m.OwnChannel }),
	}
}

// applied returns the version of its state, if no call to it is under way.
func (t *trainer) applied() int64 { return max(t.version, t.found) }

// isOwn reports whether a model is one that the plan has added, to read data or to save rows.
func isOwn(model string) bool { return strings.HasPrefix(model, "_") }

// trainer returns the named training model, or nil.
func (c *Controller) trainer(model string) *trainer {
	if at := slices.IndexFunc(c.trainers, func(t *trainer) bool { return t.model.Name == model }); at >= 0 {
		return c.trainers[at]
	}
	return nil
}

func (c *Controller) groupOf(t *trainer) *group { return c.byModel[t.model.Name][0] }

// stateAllows reports whether the stage's model is at the right version and, for an update, may leave it.
func (c *Controller) stateAllows(st *flow.Stage) bool {
	t := c.trainer(st.Model)
	switch {
	case t == nil:
		return true
	case t.version != st.StateVersion():
		return false
	case !st.Method.Mutates:
		return true
	case t.publishes && !t.published[t.version].available():
		return false
	case c.awaitsVerdict(t.version), c.owesCheckpoint(t.version) && !c.saving.isWritten(t.version):
		return false
	case t.furthest < st.Pass.Step && slices.ContainsFunc(c.updateInputs, func(index int) bool { return !st.Pass.Finished(index) }):
		return false
	}
	return c.catchingUp || !slices.ContainsFunc(c.steps, func(s *step) bool { return slices.ContainsFunc(s.passes, t.neededBy) })
}

// inputsOfUpdates returns the stages that the models' updates wait for, and that themselves wait for none.
// They go before any update, or one's failure could leave the models at different steps, which cannot be saved,
// or cost a step its saved rows.
func inputsOfUpdates(plan *planner.Plan) (inputs []int) {
	afterUpdate, updates := make([]bool, len(plan.Stages)), 0
	for i, st := range plan.Stages {
		afterUpdate[i] = st.Method.Mutates || slices.ContainsFunc(st.After, func(before int) bool { return afterUpdate[before] })
		if st.Method.Mutates {
			updates++
			inputs = append(inputs, slices.DeleteFunc(slices.Clone(st.After), func(before int) bool { return afterUpdate[before] })...)
		}
	}
	if updates < 2 {
		return nil
	}
	return inputs
}

// neededBy reports whether a pass other than the next step's own has work left that needs the trainer's state as it is.
func (t *trainer) neededBy(p *flow.Pass) bool {
	if p.Evaluating {
		return p.Version == t.version && p.Needs(func(m *planner.Model) bool {
			return m.Name == t.model.Name || m.OwnChannel && m.WeightsFrom == t.model.Name
		})
	}
	return p.Step == t.version && p.Needs(func(m *planner.Model) bool { return m.Name == t.model.Name })
}

// readState runs a hook on all of a trainer's ranks, at one version of its state, if it can run now.
func (c *Controller) readState(t *trainer, j *job, version int64, name string, parts []string, build func() *rpc.Call) {
	g := c.groupOf(t)
	key := keyFor(g, version, name+" "+t.model.Name, 0)
	if name == saveStage {
		key.Iteration = c.run.Resaves
	}
	if !c.due(j.op) {
		return
	}
	if ready := c.prepare(g, key, j.op, parts); !ready {
		return
	}
	g.turnFor = nil
	c.addCall(j, g, key, func(int) *rpc.Call {
		call := build()
		call.StateVersion, call.Invocation.Step, call.Invocation.WeightVersion = &version, version, version
		return call
	})
	c.issue(j)
}
