package simulation

import (
	"encoding/json"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/run/history"
)

// world is one schedule: a cluster, from the submission of a run until it has ended.
type world struct {
	*scenario
	clock
	dice
	faults
	checker

	// committed is the state at the end of raft's log.
	committed *state.State
	term      uint64
	// leader is nil during an election.
	leader   *head
	workers  []*worker
	folder   folder
	meetings map[uint64]*meeting
	// stalled is what waits for a partition to heal, or for a node to be given up.
	stalled []func()
	serial  uint64
	// requests counts those that heads have sent.
	requests int

	// tamper rewrites each request as it reaches a worker.
	tamper func(*life, *rpc.Request) *rpc.Request
	// sabotage may fail a call in place of its actor.
	sabotage func(*execution) *wire.Failure

	doom *doom

	tracing bool
	trace   []string
}

func newWorld(s *scenario, seed uint64) *world { return newWorldFrom(s, seed, &state.Submit{}) }

func newWorldFrom(s *scenario, seed uint64, submit *state.Submit) *world {
	w := &world{scenario: s, dice: newDice(seed, 1), committed: state.New(), meetings: map[uint64]*meeting{}}
	w.metrics, w.finals, w.cutShort = map[int64]string{}, map[string]*update{}, map[int64]bool{}
	w.homes = map[string]int32{}
	for i := range s.workers {
		node := &worker{world: w, address: fmt.Sprintf("w%d:1", i)}
		node.boot()
		w.workers = append(w.workers, node)
		w.committed = w.committed.Apply(state.Command{NodeUp: node.describe()})
	}
	w.submit(submit)
	return w
}

// play runs the world until its run has ended for good, or a check has failed.
func (w *world) play() {
	defer func() {
		if cause := recover(); cause != nil {
			w.violate(safety, "panic: %v\n%s", cause, debug.Stack())
		}
	}()
	w.elect()
	for w.violation == nil && !w.over() {
		w.tick()
		w.checkProgress()
	}
}

// over reports whether the run has ended, and every worker has had the time to hear of it.
func (w *world) over() bool {
	return w.run().Ended && w.now > max(w.endedAt, w.calmAt)+2*heartbeatInterval
}

func (w *world) run() *state.Run { return w.current }

func (w *world) submit(submit *state.Submit) {
	submit.Spec = &history.Spec{Key: fmt.Sprint("key", w.nextSerial()), Plan: w.plan, Out: "/out"}
	w.commit(state.Command{Submit: submit})
}

// commit appends to raft's log. Some entries go through their stored form.
func (w *world) commit(command state.Command) {
	command.Version, command.Time = state.Version, origin.Add(w.now)
	if command.Submit == nil && w.oneIn(8) {
		command = must(state.DecodeCommand(must(json.Marshal(command))))
	}
	before := w.current
	w.committed = w.committed.Apply(command)
	w.current = w.committed.FindRun(func(*state.Run) bool { return true })
	w.checkCommit(before, w.current)
	if w.current.Ended && !before.Ended && (w.current.Outcome.State == history.Stopped || w.doom != nil && w.doom.befell(w)) {
		w.submit(w.folder.resume(w.current))
	}
}

func (w *world) worker(address string) *worker { return w.workers[address[1]-'0'] }

func (w *world) nextSerial() uint64 {
	w.serial++
	return w.serial
}

func (w *world) retryStalled() {
	stalled := w.stalled
	w.stalled = nil
	for _, retry := range stalled {
		w.after(w.upTo(ms), retry)
	}
}

func (w *world) tracef(format string, args ...any) {
	if w.tracing {
		w.trace = append(w.trace, fmt.Sprintf("%11.6f ", w.now.Round(time.Microsecond).Seconds())+fmt.Sprintf(format, args...))
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
