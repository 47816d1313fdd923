package simulation

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/internal/worker/ledger"
)

// drivenRun is a run whose processes have a driver's calls until some time.
type drivenRun struct {
	*hostedRun
	idleAt   map[*process]time.Duration
	stateful bool
}

func (r drivenRun) Serve(request *rpc.Request, answer ledger.Answer) {
	if request.GetRetire() == nil {
		r.hostedRun.Serve(request, answer)
		return
	}
	actor, failure := r.ledger.Find(request.GetRetire().Actor)
	if failure != nil {
		answer(&rpc.Reply{Failure: failure})
		return
	}
	r.later(max(r.idleAt[r.processOf(actor)]-r.now, 0), func() {
		answer(&rpc.Reply{Answer: &rpc.Reply_Departure{Departure: &rpc.Departure{Changed: r.stateful}}})
	})
}

// A driver keeps each first process busy for a while, and two workers are drained under it as leaders fall.
func TestSchedulesThatDrainADriversActors(t *testing.T) {
	moved, ended := 0, 0
	for _, seed := range seeds(200) {
		d := newDice(seed, 0)
		model := planner.Model{Name: "actor", Replicas: d.from(1, 4), Ranks: d.from(1, 2), Collective: d.oneIn(3), Spread: true, StartTimeout: stageDeadline}
		w := newWorld(&scenario{workers: 3, storeSize: roomyStore, plan: &planner.Plan{Name: "actor", Models: []planner.Model{model}}}, seed)
		w.severity, w.tracing = drains, *replaySeed >= 0
		stateful, idleAt := d.oneIn(3), map[*process]time.Duration{}
		w.tamper = func(l *life, request *rpc.Request) *rpc.Request {
			if len(l.runs) == 0 {
				r := &hostedRun{life: l, id: request.Run, ports: map[string]uint32{}}
				r.ledger, l.runs = ledger.New(drivenRun{r, idleAt, stateful}), []*hostedRun{r}
			}
			return request
		}
		w.elect()
		runFor := func(span time.Duration, check func()) {
			w.after(span, func() {})
			for until := w.now + span; w.violation == nil && w.now < until; check() {
				w.tick()
			}
		}
		runFor(time.Second, func() {})

		first := w.liveProcesses()
		for _, p := range first {
			idleAt[p] = w.now + w.upTo(3*time.Second)
		}
		drained := []*worker{first[0].worker, pick(d, w.workers...)}
		for _, node := range drained {
			var drain func()
			drain = func() {
				if w.leader == nil {
					w.after(100*ms, drain)
				} else if known := w.committed.Nodes[node.address]; known.Alive() && known.State != state.Draining {
					w.leader.apply(state.Command{NodeDown: &state.NodeDown{Address: node.address, Incarnation: known.Incarnation, State: state.Draining}}, nil)
				}
			}
			w.after(w.upTo(2*time.Second), drain)
		}
		w.after(w.upTo(4*time.Second), func() { w.crashLeader() })
		runFor(time.Minute, func() {
			for _, p := range first {
				if (p.stopping || p.cause != nil) && w.now < idleAt[p] {
					w.violate(safety, "%s was stopped during a call", p)
				}
			}
		})

		switch run := w.run(); {
		case slices.Contains(w.liveProcesses(), first[0]) && w.committed.Nodes[first[0].address].State == state.Ready: // the drain fell with its leader
		case stateful && run.Ended && strings.Contains(run.Outcome.Message, "was drained"):
			ended++
		case !stateful && run.Outcome == nil && len(w.liveProcesses()) == len(first) && !slices.Contains(w.liveProcesses(), first[0]):
			moved++
		default:
			w.violate(liveness, "the actors are %s, in %d processes of %d", run.State(), len(w.liveProcesses()), len(first))
		}
		requireSound(t, seed, w)
	}
	if min(moved, ended) < 20 && *replaySeed < 0 {
		t.Errorf("only %d schedules have moved, and %d have ended", moved, ended)
	}
}
