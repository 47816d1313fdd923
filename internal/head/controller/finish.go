package controller

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/run/history"
	"github.com/callboard/callboard/internal/run/runfolder"
)

// finish ends the run once its last step is committed and saved, and its weights are hashed.
func (c *Controller) finish() {
	if c.run.Step >= c.finalStep() && c.stopsFor == "" {
		c.failForUnseenGoal()
	}
	if c.run.Step < c.finalStep() || c.ending != nil {
		c.completePause()
		c.feedSink("")
		return
	}
	outcome := history.Outcome{State: history.Succeeded, Cause: history.Cause{Message: c.stopsFor}, WeightsSHA256: map[string]string{}}
	complete := c.leaveWeights(&outcome) && !c.owesCheckpoint(c.run.Step) && c.stillSaved()
	for _, t := range c.trainers {
		if t.model.Actor.Has(spec.ExportsWeights) && !c.plan.OnlyEvaluates() {
			c.hashWeights(t)
			outcome.WeightsSHA256[t.model.Name], complete = t.sha256, complete && t.hashing.finished
		}
	}
	if complete && c.closeSink(outcome) {
		outcome.Metrics = c.results()
		c.decide(outcome)
	}
	c.feedSink("")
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

// leaving is the writing of the last weights, in a run that has no checkpoints. It has an op for each model once the folders are made.
type leaving map[string]*op

// leaveWeights has each training model save its state or, lacking that hook, export its weights to files.
// It reports whether that is done, and names their folder in the outcome.
func (c *Controller) leaveWeights(outcome *history.Outcome) (left bool) {
	if c.plan.CanCheckpoint() || c.plan.OnlyEvaluates() || c.run.Step == 0 || !c.cluster.WindsUp(c.run) {
		return true
	}
	var models []string
	for _, t := range c.trainers {
		if actor := t.model.Actor; !isOwn(t.model.Name) && (actor.Has(spec.Checkpoints) || actor.Has(spec.ExportsWeights)) {
			models = append(models, t.model.Name)
		}
	}
	if len(models) == 0 {
		return true
	}
	outcome.Weights = runfolder.CheckpointName(c.run.Step, c.run.Attempt)
	if c.leaving == nil {
		err := c.world.PrepareWeights(outcome.Weights, models)
		c.leaving = leaving{}
		for _, model := range models {
			if c.leaving[model] = (&op{}); err != nil {
				c.abandon(c.leaving[model], c.unsavable(err))
			}
		}
	}
	left = true
	for _, model := range models {
		t, operation := c.trainer(model), wire.Operation_OPERATION_EXPORT_WEIGHTS
		if t.model.Actor.Has(spec.Checkpoints) {
			operation = wire.Operation_OPERATION_SAVE
		}
		j := &job{op: c.leaving[model], what: "writing its last weights", done: func([]*rpc.Reply) {}}
		c.readState(t, j, c.run.Step, "leave", allParts, func() *rpc.Call {
			return &rpc.Call{KeepUntil: c.run.Step + 1, Invocation: &wire.Invocation{Operation: operation, Checkpoint: &wire.Checkpoint{
				Dir: runfolder.LeftDir(c.run.Spec.Out, outcome.Weights, model), Step: c.run.Step, Replicas: int32(t.model.Replicas), RanksPerReplica: int32(t.model.Ranks),
			}}}
		})
		left = left && j.op.finished
	}
	return left
}
