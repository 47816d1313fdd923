// Package controller drives one run. It knows no algorithm and does no I/O: it
// takes the replicated state, workers' replies and the time, and acts through a [World].
//
// It keeps nothing that it cannot work out again. After any loss, and on a new
// leader, it fences the workers, asks what they hold, and issues every call since
// the last committed step anew. Workers answer those that they have seen with
// their first results.
package controller

import (
	"cmp"
	"time"

	"github.com/callboard/callboard/internal/base/seed"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/internal/run/history"
	"github.com/callboard/callboard/internal/run/timeline"
	"github.com/callboard/callboard/metricsreduce"
)

// World is all that a controller can do. No method may call back into it.
type World interface {
	// Send delivers a request at least once, until Hangup.
	Send(node string, request *rpc.Request)
	// Hangup abandons all requests that are still unanswered.
	Hangup()
	// Propose applies commands to the replicated state in order, for as long as this head leads.
	Propose(state.Command)

	// PrepareCheckpoint makes the folders that models save into.
	PrepareCheckpoint(history.Checkpoint) error
	// SealCheckpoint writes the manifest that makes a checkpoint complete.
	SealCheckpoint(history.Checkpoint, []*rpc.FileSum) error
	// VerifyCheckpoint compares files with the manifest, and sets aside a checkpoint for which it returns [runfolder.ErrDamaged].
	VerifyCheckpoint(history.Checkpoint, []*rpc.FileSum) error
	// HasCheckpoint reports whether a complete checkpoint is still there.
	HasCheckpoint(name string) bool
	// PrepareWeights makes the folders that models leave their weights in, where they cannot all save.
	PrepareWeights(name string, models []string) error
	// Conclude is called once the run's outcome is decided and its workers hold nothing of it.
	Conclude()
}

// Controller is not safe for concurrent use.
type Controller struct {
	world World
	term  uint64
	id    string

	now, wake time.Time
	cluster   *state.State
	run       *state.Run
	plan      *planner.Plan
	lastID    uint64
	// longest is the slowest answer so far to each kind of job, which tells the watchdog what is usual.
	longest map[string]time.Duration
	warned  map[string]bool
	missed  map[missKey]*miss
	// unsavedSince is when this controller first saw lastSaved as the newest checkpoint.
	unsavedSince time.Time
	lastSaved    int64
	// rosterChanges counts changes to what Actors returns.
	rosterChanges int
	clock         *timeline.Clock
	trace         timeline.Trace

	*epoch
}

// epoch is what the controller has learned and begun since it last took stock.
type epoch struct {
	recoveries int64
	decided    bool
	// ending is the run's, from when this controller has proposed it.
	ending *history.Outcome
	// halted is set once a proposal will end this epoch.
	halted  bool
	onReply map[uint64]func(*rpc.Reply)
	jobs    []*job

	stock
	groups  []*group
	byModel map[string][]*group
	relays  map[string][]string

	trainers     []*trainer
	updateInputs []int
	steps        []*step
	// proposed is the last step whose commit was proposed, and announced the last that workers were told of.
	proposed, announced int64
	// standing is that of the proposed step, and totals its field of that name, once it has been read.
	standing history.Standing
	totals   *metricsreduce.Set
	// stopsFor says why stop_when ends the run at that step, if it does.
	stopsFor string
	// pauseAt is the step after which the run stops or moves, or -1.
	pauseAt int64
	// pauseMoved means that the pause has changed since the phases last looked at it.
	pauseMoved  bool
	pausedSince time.Time
	// catchingUp lets updates pass work that has failed for good, so that all trainers get to the pause.
	catchingUp bool
	leaving    leaving
	// saveAt is a step that is saved because of the time.
	saveAt int64
	saving *saving
	// rollback is a trainer's fault, from when it is known.
	rollback *state.Fault
	// resaves is the run's count, with one that is proposed.
	resaves      int64
	verification *checksums
	sink         sink
}

// New returns the controller of a run, for a leader in the given term.
func New(world World, term uint64, run string) *Controller {
	return &Controller{world: world, term: term, id: run, longest: map[string]time.Duration{}, warned: map[string]bool{}, missed: map[missKey]*miss{}}
}

// Step takes in the current state and any replies, and does all that can be
// done. It returns when to call it again even if nothing happens, or the zero time.
func (c *Controller) Step(now time.Time, cluster *state.State, replies []*rpc.Reply) (wake time.Time) {
	c.now, c.wake = now, time.Time{}
	c.observe(cluster)
	for _, reply := range replies {
		if handle := c.onReply[reply.Id]; handle != nil && !c.halted {
			delete(c.onReply, reply.Id)
			handle(reply)
		}
	}
	if !c.decided && c.unanswered == 0 {
		c.advance()
	}
	return c.wake
}

func (c *Controller) observe(cluster *state.State) {
	previous := c.run
	c.cluster, c.run = cluster, cluster.Runs[c.id]
	c.plan = c.run.Spec.Plan
	decided := c.run.Outcome != nil
	switch {
	case c.epoch == nil || c.recoveries != c.run.Recoveries || c.decided != decided:
		c.beginEpoch(decided)
	case c.run.Step > c.proposed: // a commit of the last epoch has landed in this one
		c.beginEpoch(decided)
	case !decided && c.run != previous:
		c.followGroups()
	}
	c.ending = cmp.Or(c.run.Ending, c.ending)
}

func (c *Controller) beginEpoch(decided bool) {
	c.world.Hangup()
	if c.epoch == nil {
		c.startClock()
	} else {
		for _, j := range c.jobs {
			c.end(j)
		}
	}
	c.epoch = &epoch{
		recoveries: c.run.Recoveries, decided: decided, onReply: map[uint64]func(*rpc.Reply){},
		proposed: c.run.Step, announced: -1, pauseAt: -1, resaves: c.run.Resaves, updateInputs: inputsOfUpdates(c.plan),
	}
	c.rosterChanges++
	if decided {
		c.cleanUp()
		return
	}
	c.stand(c.run.Standing.For(c.plan, 0, nil))
	c.followGroups()
	for i := range c.plan.Models {
		if model := &c.plan.Models[i]; model.Trains {
			c.trainers = append(c.trainers, newTrainer(c.plan, model, max(c.run.Step, c.run.Base.Step)))
		}
	}
	c.takeStock()
}

// advance goes through its phases in order of precedence, which matters where models compete for a GPU.
func (c *Controller) advance() {
	phases := []func(){c.watchJobs, c.considerPause, c.startGroups}
	if !c.run.Spec.Spawned() {
		phases = append(phases, c.considerSaving, c.advanceSteps, c.checkpoint, c.publishWeights, c.resumeImports, c.dispatchTasks, c.finish)
	}
	if c.rollback != nil {
		c.watchJobs()
		c.rollBackOnceSealed()
		return
	}
	for _, phase := range append(phases, c.resolveBrokenCalls) {
		if !c.halted && c.rollback == nil {
			phase()
		}
	}
	if c.endUnwantedTurns() || !c.halted && (c.rollback != nil || c.unsettled() || c.reconsider()) {
		c.advance()
	}
}

// reached reports whether a time has come, and otherwise asks to be woken then.
func (c *Controller) reached(at time.Time) bool {
	if !c.now.Before(at) {
		return true
	}
	if c.wake.IsZero() || at.Before(c.wake) {
		c.wake = at
	}
	return false
}

// send issues a request. Its reply goes to handle, which may be nil.
func (c *Controller) send(node string, request *rpc.Request, handle func(*rpc.Reply)) {
	c.lastID++
	request.Id, request.Run, request.Term, request.Attempt = c.lastID, c.id, c.term, c.run.Attempt
	request.Incarnation = c.cluster.Nodes[node].Incarnation
	if handle != nil {
		c.onReply[request.Id] = handle
	}
	c.world.Send(node, request)
}

// unique returns a number for the id of a call that is never the same as an earlier one.
func (c *Controller) unique() uint64 { return seed.Mix(c.term, c.lastID) }

func (c *Controller) propose(command state.Command) {
	command.Run, command.Attempt = c.id, c.run.Attempt
	c.world.Propose(command)
}

// proposeAndHalt makes a proposal that begins a new epoch, and does nothing more until it has.
func (c *Controller) proposeAndHalt(command state.Command) {
	if !c.halted {
		c.halted = true
		c.propose(command)
	}
}

func (c *Controller) note(kind string, cause history.Cause) {
	c.propose(state.Command{Note: &history.Event{Kind: kind, Cause: cause}})
}

func (c *Controller) warnOnce(topic, message string) {
	if !c.warned[topic] {
		c.warned[topic] = true
		c.note(history.EventWarning, history.Cause{Message: message})
	}
}

func (c *Controller) liveNodes() (nodes []string) {
	for _, node := range c.run.Nodes {
		if c.cluster.Nodes[node].Alive() {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// cleanUp has every worker drop the run, so that its GPUs are really free when it is seen to end.
func (c *Controller) cleanUp() {
	nodes := c.liveNodes()
	left := len(nodes)
	for _, node := range nodes {
		c.send(node, &rpc.Request{Order: &rpc.Request_EndRun{EndRun: true}}, func(*rpc.Reply) {
			if left--; left == 0 {
				c.world.Conclude()
			}
		})
	}
	if left == 0 {
		c.world.Conclude()
	}
}
