package controller

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/run/history"
	"github.com/callboard/callboard/internal/run/runfolder"
)

const (
	saveStage = "save"
	// maxResaves ends a race with whatever removes the checkpoints.
	maxResaves = 3
)

// saving is a checkpoint of the committed step on its way: models save, workers
// hash the files, the manifest is written, and raft commits it.
type saving struct {
	history.Checkpoint
	models          map[string]*op
	archives        map[string]*op
	sums            checksums
	written, sealed bool
	// failed means that the run folder has refused it.
	failed bool
}

// isWritten reports whether all of a step's files are. No update begins before that, since its failure would cost the checkpoint.
func (s *saving) isWritten(step int64) bool { return s != nil && s.Step == step && s.written }

// stillSaved reports whether the newest checkpoint is still there, as a run ends. If not, it is saved again.
func (c *Controller) stillSaved() bool {
	if len(c.run.Checkpoints) == 0 || !c.cluster.WindsUp(c.run) || c.plan.OnlyEvaluates() || c.run.Resaves >= maxResaves {
		return true
	}
	newest := c.run.Checkpoints[len(c.run.Checkpoints)-1].Name
	if c.world.HasCheckpoint(newest) {
		return true
	}
	if c.resaves == c.run.Resaves {
		c.resaves, c.saving = c.resaves+1, nil
		c.propose(state.Command{Gone: newest})
	}
	return false
}

// owesCheckpoint reports whether the run must save a step, and has not yet.
func (c *Controller) owesCheckpoint(step int64) bool {
	return step > c.run.Saved() && step >= c.run.Step && c.plan.CanCheckpoint() && !c.plan.OnlyEvaluates() && (step == c.standing.Best.Step || c.isTimeToSave(step))
}

func (c *Controller) isTimeToSave(step int64) bool {
	every := int64(c.plan.Checkpoint.EverySteps)
	return step == c.lastStep() || step == c.saveAt || every > 0 && step%every == 0 || step >= c.run.Furthest && c.trainerKeepsFailing()
}

// trainerKeepsFailing reports whether the step after the furthest is likely to fail again. The replay then saves
// what leads up to it, so that further tries are quick and the steps outlive the last.
func (c *Controller) trainerKeepsFailing() bool {
	return slices.ContainsFunc(c.trainers, func(t *trainer) bool {
		failures := c.run.Groups[c.groupOf(t).index].Failures
		return failures.User > 0 || failures.Infrastructure > 1
	})
}

// considerSaving chooses a step to save once the run has gone too long without
// a checkpoint. Which one that is has no effect on the weights.
func (c *Controller) considerSaving() {
	if c.unsavedSince.IsZero() || c.lastSaved != c.run.Saved() {
		c.unsavedSince, c.lastSaved = c.now, c.run.Saved()
	}
	if c.saveAt > c.run.Saved() {
		return
	}
	for _, t := range c.trainers { // an earlier leader may have chosen, and begun
		if last := c.groupOf(t).lastHeld; last.Stage == saveStage+" "+t.model.Name && last.Step == c.run.Step && last.Step > c.run.Saved() {
			c.saveAt = last.Step
			return
		}
	}
	if interval := c.plan.Checkpoint.Interval; interval > 0 && c.now.Sub(c.unsavedSince) >= interval {
		c.saveAt = c.lastBegun()
	}
}

// lastBegun returns the last step whose update or commit may have begun. No model has moved past it.
func (c *Controller) lastBegun() int64 {
	step := max(c.proposed, c.run.Base.Step)
	for _, t := range c.trainers {
		step = max(step, t.furthest)
	}
	for _, g := range c.groups {
		step = max(step, c.stepToMend(g))
	}
	return step
}

func (c *Controller) checkpoint() {
	if c.proposed > c.run.Step && c.owesCheckpoint(c.proposed) {
		for _, t := range c.trainers { // a save follows the commit, so a swap now would be wasted
			c.claim(&t.hashing, allParts, c.groupOf(t))
		}
	}
	if !c.owesCheckpoint(c.run.Step) {
		return
	}
	if c.saving == nil || c.saving.Step != c.run.Step {
		c.saving = c.planCheckpoint()
		if err := c.world.PrepareCheckpoint(c.saving.Checkpoint); err != nil {
			c.failCheckpoint(err)
		}
	}
	s, written := c.saving, true
	if s.failed {
		return
	}
	for _, t := range c.trainers {
		written = c.save(s, t) && written
	}
	if s.written = written; written {
		c.seal(s)
	}
}

func (c *Controller) seal(s *saving) {
	if s.sealed || !c.summed(&s.sums, s.Name) {
		return
	}
	if err := c.world.SealCheckpoint(s.Checkpoint, s.sums.files); err != nil {
		c.failCheckpoint(err)
		return
	}
	s.sealed = true
	c.propose(state.Command{Checkpointed: &s.Checkpoint})
}

func (c *Controller) failCheckpoint(err error) {
	c.saving.failed = true
	c.abandon(&c.saving.sums.op, c.unsavable(err))
}

func (c *Controller) unsavable(err error) history.Outcome {
	return history.Outcome{State: history.Failed, Cause: history.Cause{Message: fmt.Sprintf("cannot save step %d: %v; earlier checkpoints are whole, so mend that and use --resume", c.run.Step, err)}}
}

func (c *Controller) planCheckpoint() *saving {
	step := c.run.Step
	s := &saving{models: map[string]*op{}, archives: map[string]*op{}, Checkpoint: history.Checkpoint{
		Name: runfolder.CheckpointName(step, c.run.Attempt), Step: step, Attempt: c.run.Attempt, Cursor: c.run.Cursor, GivenUp: c.run.GivenUp,
		Standing: c.run.Standing, OnlyBest: step == c.run.Standing.Best.Step && !c.isTimeToSave(step), Models: map[string]history.SavedModel{},
	}}
	for _, t := range c.trainers {
		saved := history.SavedModel{Replicas: t.model.Replicas, Ranks: t.model.Ranks, OldestWeights: step}
		if t.publishes {
			saved.OldestWeights = c.versionFor(t.model.Name, step+1)
		}
		s.Models[t.model.Name], s.models[t.model.Name] = saved, &op{}
	}
	return s
}

// save has a trainer write its state, and its worker the older weights that later steps sample from.
func (c *Controller) save(s *saving, t *trainer) (written bool) {
	name, g := t.model.Name, c.groupOf(t)
	j := &job{op: s.models[name], what: fmt.Sprintf("saving step %d", s.Step), done: func([]*rpc.Reply) {}}
	c.readState(t, j, s.Step, saveStage, allParts, func() *rpc.Call {
		return &rpc.Call{KeepUntil: s.Step + 1, Invocation: &wire.Invocation{
			Operation: wire.Operation_OPERATION_SAVE, Checkpoint: c.modelCheckpoint(s.Checkpoint, name, s.Models[name]),
		}}
	})
	written = j.op.finished
	for version := s.Models[name].OldestWeights; version < s.Step; version++ {
		dir := runfolder.WeightsDir(c.run.Spec.Out, s.Name, name, version)
		s.archives[dir] = cmp.Or(s.archives[dir], &op{})
		if p := t.published[version]; p.available() && g.phase == ready && c.due(s.archives[dir]) {
			c.issue(archiveJob(s.archives[dir], g.slots[0].Node, "writing "+dir, func([]*rpc.Reply) {}, &rpc.Call{
				Id: &rpc.CallID{Step: s.Step, Stage: "write " + name, Iteration: version, Rows: uint64(c.run.Resaves)}, KeepUntil: s.Step + 1, Archive: dir,
				Invocation: &wire.Invocation{Frames: p.frames},
			}))
		}
		written = written && s.archives[dir].finished
	}
	return written
}

func (c *Controller) modelCheckpoint(of history.Checkpoint, model string, saved history.SavedModel) *wire.Checkpoint {
	return &wire.Checkpoint{
		Dir: runfolder.ModelDir(c.run.Spec.Out, of.Name, model), Step: of.Step, Replicas: int32(saved.Replicas), RanksPerReplica: int32(saved.Ranks),
	}
}

// checksums is a checkpoint's files as the training models' workers see them, each hashing a share.
type checksums struct {
	op
	files []*rpc.FileSum
	// checked means that they were found to match the manifest.
	checked bool
}

func (c *Controller) summed(sums *checksums, checkpoint string) bool {
	var nodes []string
	for _, t := range c.trainers {
		g := c.groupOf(t)
		if !c.reachable(g) {
			return false
		}
		for _, slot := range g.slots {
			nodes = append(nodes, slot.Node)
		}
	}
	if len(nodes) == 0 || !c.due(&sums.op) {
		return len(nodes) == 0 || sums.finished
	}
	dir := runfolder.CheckpointDir(c.run.Spec.Out, checkpoint)
	j := &job{op: &sums.op, what: "hashing " + dir, kind: "checksum", deadline: hookDeadline, done: func(replies []*rpc.Reply) {
		for _, reply := range replies {
			sums.files = append(sums.files, reply.GetSums().GetFiles()...)
		}
		slices.SortFunc(sums.files, func(a, b *rpc.FileSum) int { return cmp.Compare(a.Path, b.Path) })
	}}
	for share, node := range nodes {
		j.addFor(node, &rpc.Request{Order: &rpc.Request_Checksum{Checksum: &rpc.Checksum{Dir: dir, Share: int32(share), Shares: int32(len(nodes))}}})
	}
	c.issue(j)
	return false
}

// baseVerified reports whether the checkpoint that this attempt starts from is whole.
func (c *Controller) baseVerified() bool {
	base := c.run.Base
	c.verification = cmp.Or(c.verification, &checksums{checked: base.Name == ""})
	if v := c.verification; !v.checked && !c.halted && c.summed(v, base.Name) {
		switch err := c.world.VerifyCheckpoint(base, v.files); {
		case errors.Is(err, runfolder.ErrDamaged):
			c.proposeAndHalt(state.Command{Damaged: &history.Cause{Message: err.Error()}})
		case err != nil:
			c.decide(history.Outcome{State: history.Failed, Cause: history.Cause{Message: fmt.Sprintf("cannot check %s: %v", base.Name, err)}})
		default:
			v.checked = true
		}
	}
	return c.verification.checked
}
