package simulation

import (
	"maps"
	"slices"
	"time"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/head/state"
)

// severity says which faults a schedule has. The milder they are, the more is promised.
type severity int

const (
	undisturbed severity = iota
	// From here on the network may be rough too.
	leaderChanges
	drains
	// replicaDeaths spares the training models, and has no leader changes or drains.
	replicaDeaths
	crashes
)

type fault struct {
	name     string
	severity severity
	// inject reports whether there was anything for it to hit.
	inject func(*world) bool
}

var faultKinds = []fault{
	{"a leader crash", leaderChanges, (*world).crashLeader},
	{"a deposed leader", leaderChanges, (*world).isolateLeader},
	{"a drain", drains, (*world).drainWorker},
	{"a stop and resume", drains, (*world).stopRun},
	{"an actor's death", replicaDeaths, (*world).killActor},
	{"an actor's death", replicaDeaths, (*world).killActor},
	{"a worker's death", crashes, (*world).killWorker},
	{"a partition", crashes, (*world).partitionWorker},
	{"a hang", crashes, (*world).hangActor},
	{"an actor's error", crashes, (*world).failCall},
	{"a damaged checkpoint", crashes, (*world).damageCheckpoint},
}

// faults is a schedule's faults, past and to come.
type faults struct {
	severity severity
	// rough makes messages go astray, and flaky makes transfers between workers fail.
	rough, flaky bool
	// left faults are to come, the next one at request number nextAt and each at most gap requests after the last.
	left, nextAt, gap int
	hangs             int
	// calmAt is when the last fault so far is over.
	calmAt time.Duration
	counts map[string]int
}

// planFaults spaces faults by requests and not by time, so that they land where something happens.
func (w *world) planFaults(calmRequests int) {
	w.severity = pick(w.dice, leaderChanges, leaderChanges, drains, drains, replicaDeaths, crashes, crashes, crashes)
	w.rough, w.flaky = !w.oneIn(3), w.severity == crashes && w.oneIn(3)
	w.left, w.gap = w.from(1, 8), calmRequests
	w.nextAt = w.from(1, w.gap)
	w.counts = map[string]int{}
}

func (w *world) roughOneIn(n int) bool {
	hit := w.rough && w.left > 0 && w.oneIn(n)
	if hit {
		w.calmAt = max(w.calmAt, w.now)
	}
	return hit
}

func (w *world) count(what string) {
	if w.counts != nil {
		w.counts[what]++
	}
}

func (w *world) mendAfter(delay time.Duration, mend func()) {
	w.calmAt = max(w.calmAt, w.now+delay)
	w.after(delay, mend)
}

func (w *world) considerFault() {
	if w.left == 0 || w.requests != w.nextAt {
		return
	}
	w.left--
	w.nextAt += w.from(1, pick(w.dice, 10, w.gap/3, w.gap/2))
	w.mendAfter(w.upTo(8*ms), func() {
		allowed := slices.DeleteFunc(slices.Clone(faultKinds), func(f fault) bool {
			return f.severity > w.severity || w.severity == replicaDeaths && f.severity != replicaDeaths
		})
		f, places := pick(w.dice, allowed...), w.places()
		if w.tracef("FAULT: %s", f.name); f.inject(w) {
			w.count(f.name)
			for _, place := range places {
				w.count(f.name + " " + place)
			}
		}
	})
}

// The places where a fault is most likely to do harm.
const (
	inAllReduce  = "in an all-reduce"
	beforeCommit = "between an update and its commit"
	inCheckpoint = "in a checkpoint"
	inTransfer   = "in a weight transfer"
	inSwap       = "in a swap"
	inRecovery   = "in a recovery"
)

func (w *world) places() []string {
	run := w.run()
	now := map[string]bool{inCheckpoint: slices.ContainsFunc(w.folder.checkpoints, func(dir *checkpointDir) bool { return dir.Step > run.Saved() })}
	for _, p := range w.liveProcesses() {
		now[inRecovery] = now[inRecovery] || !p.ready && p.actor.Start.Actor.Generation > 0
		now[beforeCommit] = now[beforeCommit] || p.model.Trains && p.state.version() > run.Step && !p.stopping
		for _, e := range p.calls {
			now[inAllReduce] = now[inAllReduce] || e.Mutates && p.waiting != nil
			now[inTransfer] = now[inTransfer] || e.Weights != nil && e.operation() != wire.Operation_OPERATION_METHOD
			now[inSwap] = now[inSwap] || len(e.Invocation.Parts) > 0
		}
	}
	maps.DeleteFunc(now, func(_ string, hit bool) bool { return !hit })
	return slices.Collect(maps.Keys(now))
}

func (w *world) liveProcesses() (live []*process) {
	for _, node := range w.workers {
		if node.life != nil {
			live = append(live, node.life.processes...)
		}
	}
	return slices.DeleteFunc(live, func(p *process) bool { return p.cause != nil })
}

// election returns how long there is no leader. Some times there is no quorum for one.
func (w *world) election() time.Duration {
	if w.oneIn(8) {
		w.count("a time without quorum")
		return 10 * time.Second
	}
	return w.upTo(pick(w.dice, 20*ms, time.Second))
}

func (w *world) crashLeader() bool {
	h := w.leader
	if h != nil {
		h.gone = true
		h.depose(w.election())
	}
	return h != nil
}

// isolateLeader cuts the leader off from the other heads, or pauses it. It still reaches the workers.
func (w *world) isolateLeader() bool {
	h := w.leader
	if h == nil {
		return false
	}
	election := w.election()
	h.depose(election)
	if h.frozen = w.oneIn(2); h.frozen {
		w.after(election+w.upTo(20*ms), func() {
			h.frozen = false
			h.runner.poke()
		})
	}
	w.mendAfter(election+w.upTo(time.Second), func() { h.gone = true })
	return true
}

func (w *world) drainWorker() bool {
	node := w.committed.Nodes[pick(w.dice, w.workers...).address]
	if w.leader == nil || !node.Alive() {
		return false
	}
	w.leader.apply(state.Command{NodeDown: &state.NodeDown{Address: node.Address, Incarnation: node.Incarnation, State: state.Draining}}, nil)
	return true
}

func (w *world) stopRun() bool {
	if w.leader != nil {
		w.leader.apply(state.Command{Run: w.run().ID, Stop: true}, nil)
	}
	return w.leader != nil
}

// victim prefers a process that is busy.
func (w *world) victim() *process {
	live := slices.DeleteFunc(w.liveProcesses(), func(p *process) bool { return p.model.Trains && w.severity == replicaDeaths })
	if busy := slices.DeleteFunc(slices.Clone(live), func(p *process) bool { return p.ready && len(p.calls) == 0 }); len(busy) > 0 && !w.oneIn(3) {
		live = busy
	}
	if len(live) == 0 {
		return nil
	}
	return pick(w.dice, live...)
}

func (w *world) killActor() bool {
	p := w.victim()
	if p != nil {
		p.exit(wire.Failf(wire.ActorDied, "its process was killed"))
	}
	return p != nil
}

func (w *world) failCall() bool {
	p := w.victim()
	if p == nil || len(p.calls) == 0 || !p.calls[0].started || p.hung {
		return false
	}
	p.calls[0].finish(nil, wire.Failf(wire.User, "it has raised an error"))
	return true
}

func (w *world) hangActor() bool {
	p := w.victim()
	if p != nil {
		w.tracef("%s: %s hangs", p.address, p)
		p.hung = true
		w.hangs++
	}
	return p != nil
}

func (w *world) killWorker() bool {
	node := pick(w.dice, w.workers...)
	if node.life == nil {
		return false
	}
	w.tracef("%s dies", node.address)
	node.die()
	w.mendAfter(w.upTo(4*lostAfter), node.boot)
	return true
}

func (w *world) partitionWorker() bool {
	node := pick(w.dice, w.workers...)
	if !node.reachable() {
		return false
	}
	w.tracef("%s is cut off", node.address)
	node.partitioned = true
	node.breakSessions()
	w.mendAfter(w.upTo(6*lostAfter), func() {
		w.tracef("%s is back", node.address)
		node.partitioned = false
		w.retryStalled()
	})
	return true
}

// damageCheckpoint spoils the newest, and kills a trainer so that it is needed.
// One that is being loaded is left alone: nothing could tell once it has been verified.
func (w *world) damageCheckpoint() bool {
	run := w.run()
	if len(run.Checkpoints) == 0 || run.Saved() == run.Base.Step || !trains(w.plan) {
		return false
	}
	files := w.folder.find(run.Checkpoints[len(run.Checkpoints)-1].Name).files
	files[pick(w.dice, slices.Sorted(maps.Keys(files))...)] = &file{&update{hash: w.Uint64()}}
	if live := slices.DeleteFunc(w.liveProcesses(), func(p *process) bool { return !p.model.Trains }); len(live) > 0 {
		pick(w.dice, live...).exit(wire.Failf(wire.ActorDied, "its process was killed"))
	}
	return true
}
