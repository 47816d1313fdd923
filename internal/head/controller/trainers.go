package controller

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/internal/wire"
	"github.com/callboard/callboard/internal/wire/rpc"
)

// trainer follows a training model's state. All that reads one version of it is done before the next update.
type trainer struct {
	model *planner.Model
	// version is the last step whose update this epoch has seen finish, and furthest the last that may have begun.
	version, furthest int64
	// publishes means that other models take its weights through the store.
	publishes bool
	published map[int64]*publication
	channels  map[string]*channel

	hashing op
	sha256  string
}

func newTrainer(plan *planner.Plan, model *planner.Model, step int64) *trainer {
	return &trainer{
		model: model, version: step, furthest: step, published: map[int64]*publication{}, channels: map[string]*channel{},
		publishes: slices.ContainsFunc(plan.Models, func(m planner.Model) bool { return m.WeightsFrom == model.Name && !m.OwnChannel }),
	}
}

// trainer returns the named training model, or nil.
func (c *Controller) trainer(model string) *trainer {
	if at := slices.IndexFunc(c.trainers, func(t *trainer) bool { return t.model.Name == model }); at >= 0 {
		return c.trainers[at]
	}
	return nil
}

func (c *Controller) groupOf(t *trainer) *group { return c.byModel[t.model.Name][0] }

// stateVersion returns the version of its training model that a stage runs on.
func (st *stage) stateVersion() int64 {
	switch {
	case st.pass.evaluating:
		return st.pass.version
	case st.Updated:
		return st.pass.step
	}
	return st.pass.step - 1
}

// stateAllows reports whether the stage's model is at the right version and, for an update, may leave it.
func (c *Controller) stateAllows(st *stage) bool {
	t := c.trainer(st.Model)
	switch {
	case t == nil:
		return true
	case t.version != st.stateVersion():
		return false
	case !st.Method.Mutates:
		return true
	case t.publishes && !t.published[t.version].available():
		return false
	case c.owesCheckpoint(t.version) && !c.saving.hasSaved(t):
		return false
	}
	return !slices.ContainsFunc(c.steps, func(s *step) bool { return slices.ContainsFunc(s.passes, t.neededBy) })
}

// neededBy reports whether a pass other than the next step's own has work left that needs the trainer's state as it is.
func (t *trainer) neededBy(p *pass) bool {
	if p.evaluating {
		return p.version == t.version && p.needs(func(m *planner.Model) bool {
			return m.Name == t.model.Name || m.OwnChannel && m.WeightsFrom == t.model.Name
		})
	}
	return p.step == t.version && p.needs(func(m *planner.Model) bool { return m.Name == t.model.Name })
}

// readState runs a hook on all of a trainer's ranks, at one version of its state, if it can run now.
func (c *Controller) readState(t *trainer, j *job, version int64, name string, parts []string, build func() *rpc.Call) {
	g := c.groupOf(t)
	key := keyFor(g, version, name+" "+t.model.Name, 0)
	if !c.due(j.op) || !c.inHand(g, key) && !c.claim(j.op, parts, g) || !c.accepts(g, key) {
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

// finish ends the run once its last step is committed and saved, and its weights are hashed.
func (c *Controller) finish() {
	if c.run.Step < c.finalStep() {
		c.feedSink(false)
		c.completePause()
		return
	}
	hashes := make(map[string]string)
	complete := c.feedSink(true) && !c.owesCheckpoint(c.run.Step)
	for _, t := range c.trainers {
		if t.model.Actor.Has(spec.ExportsWeights) {
			c.hashWeights(t)
			hashes[t.model.Name], complete = t.sha256, complete && t.hashing.finished
		}
	}
	if complete {
		c.proposeAndHalt(state.Command{Decide: &state.Outcome{State: state.Succeeded, WeightsSHA256: hashes}})
	}
}

// hashWeights hashes the tensors by name, so that the result does not depend on how ranks share them out.
func (c *Controller) hashWeights(t *trainer) {
	j := &job{op: &t.hashing, what: "exporting its final weights", done: func(replies []*rpc.Reply) {
		digests := make(map[string][]byte)
		for _, reply := range replies {
			maps.Copy(digests, reply.GetResult().GetDigests())
		}
		hash := sha256.New()
		for _, name := range slices.Sorted(maps.Keys(digests)) {
			fmt.Fprintf(hash, "%q%x", name, digests[name])
		}
		t.sha256 = hex.EncodeToString(hash.Sum(nil))
	}}
	c.readState(t, j, c.run.Step, "hash", weightsOnly, func() *rpc.Call {
		return &rpc.Call{KeepUntil: c.run.Step + 1, Digest: true, Invocation: &wire.Invocation{Operation: wire.Operation_OPERATION_EXPORT_WEIGHTS}}
	})
}
