package simulation

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/run/history"
)

const (
	requestsPerEpisode = 2
	lostEpisode        = "an episode that has lost its server"
)

// asEpisodes has an agent make the first stage's column, with the policy's answers.
func asEpisodes(d *draft) {
	policy, actor := d.file.Model("policy"), d.actors["policy"]
	policy.Ranks, policy.Collective = 1, false
	method := actor.Methods[0]
	actor.Methods, method.Agent = append(actor.Methods, spec.Method{Name: spec.Respond}), true
	d.actors["policy"] = actor
	d.model(pipefile.Model{Name: "agent", Replicas: d.from(1, 2), Ranks: 1})
	d.actors["agent"] = spec.Actor{Methods: []spec.Method{method}, Concurrency: pick(d.dice, 1, 2, 8)}
	d.file.Flow[0] = pipefile.Stage{Call: "agent.generate", Name: "agent.generate", Uses: "policy", Route: "queue", Deadline: stageDeadline, Outputs: map[string]string{"log_probs": "sampled"}}
	if e := d.file.Evaluation; e != nil {
		e.Flow[0] = d.file.Flow[0]
	}
}

// request has the episode's server answer one, as that one's worker would, and then goes on with the call.
func (e *execution) request() {
	if e.finished || e.process.hung {
		return
	}
	if e.Uses.Actor == nil {
		e.finish(nil, wire.Failf(wire.InputLost, "the episode has ended without a result"))
		return
	}
	node := e.world.worker(e.Uses.Node)
	cut := node != e.worker && (node.partitioned || e.partitioned)
	if cut && !slices.Contains(e.givenUp, node.address) {
		e.stalled = append(e.stalled, e.request)
		return
	}
	switch server := e.server(node); {
	case cut || server == nil || server.cause != nil:
		e.count(lostEpisode)
		e.finish(nil, wire.Failf(wire.PeerLost, "the server could not answer"))
	case server.hung || slices.ContainsFunc(server.calls, func(other *execution) bool { return !other.mayOverlap() }):
		e.later(time.Second, e.request)
	default:
		if e.checkVersions(server); server.resident != everything {
			e.violate(safety, "%s was answered with only the parts %03b on the GPUs", describeCall(e.Call), server.resident)
		}
		server.useGPUs(everything)
		e.answers = append(e.answers, server.state.value())
		e.later(e.upTo(10*ms), e.run)
	}
}

func (e *execution) server(node *worker) *process {
	if node.life == nil {
		return nil
	}
	for _, r := range node.life.runs {
		if r.id == e.id && r.ledger.Serves(&rpc.Call{Actor: e.Uses.Actor, Weights: e.Uses.Weights}) == nil {
			actor, _ := r.ledger.Find(e.Uses.Actor)
			return r.processOf(actor)
		}
	}
	return nil
}

func TestSchedulesWithEpisodes(t *testing.T) {
	first, count := uint64(0), 400**moreSeeds
	if *replaySeed >= 0 {
		first, count = uint64(*replaySeed), 1
		t.Log(explain(first, 1<<30, asEpisodes))
	}
	if lost := runSchedules(t, first, count, asEpisodes)[lostEpisode]; lost == 0 && count > 1 {
		t.Error("no episode has lost its server")
	}
}

func episodeWorld(t *testing.T, seed uint64, sabotage func(*execution) *wire.Failure) *world {
	t.Helper()
	d := newDraft(newDice(seed, 0))
	d.records, d.file.Data.PromptsPerStep, d.file.Data.SamplesPerPrompt, d.file.Steps = 16, 4, 2, 2
	d.model(pipefile.Model{Name: "policy", Replicas: 2, Ranks: 1, WeightsFrom: "trainer", Sync: "store"})
	d.model(pipefile.Model{Name: "trainer", Replicas: 1, Ranks: 1, Trains: true})
	d.stage("policy", spec.Method{Name: "generate"}, "read")
	d.stage("trainer", spec.Method{Name: "train", Mutates: true}, "generate")
	asEpisodes(d)
	agent := d.actors["agent"]
	agent.Concurrency, d.file.Flow[0].OnDeadline = 1024, pipefile.DropGroup
	d.actors["agent"] = agent
	w := newWorld(&scenario{plan: d.compile(), workers: 2, storeSize: roomyStore, givesUp: true}, seed)
	w.expectFailures, w.hangs, w.sabotage = true, 1, sabotage
	w.tamper = func(l *life, request *rpc.Request) *rpc.Request {
		l.later(0, func() {
			for _, r := range l.runs {
				for _, e := range r.executions {
					e.heeds = e.Uses != nil
				}
			}
		})
		return request
	}
	if w.play(); w.violation != nil {
		t.Fatalf("seed %d breaks %s: %s", seed, w.violation.kind, w.violation.message)
	}
	return w
}

func TestAServerThatHangsIsRestartedAndNoEpisodeIsBlamed(t *testing.T) {
	for seed := range uint64(16) {
		calm, frozen := episodeWorld(t, seed, nil), false
		w := episodeWorld(t, seed, func(e *execution) *wire.Failure {
			if p := e.process; !frozen && e.operation() == wire.Operation_OPERATION_IMPORT_WEIGHTS {
				frozen = true
				e.later(7*ms, func() { p.hung = len(p.calls) == 0 })
			}
			return nil
		})
		requireOutcome(t, w.run(), history.Succeeded, "^$")
		restarts := eventsOf(w.run(), history.EventRestart)
		if len(restarts) > 1 || w.run().GivenUp.Rows > 0 || w.finals["trainer"].value() != calm.finals["trainer"].value() {
			t.Errorf("seed %d: %d rows were given up, after %+v", seed, w.run().GivenUp.Rows, w.run().Events)
		}
		if seed == 0 && (len(restarts) == 0 || w.endedAt < 2*stageDeadline) {
			t.Errorf("the server has not hung: %+v", w.run().Events)
		}
	}
}

func TestLateEpisodesCostOneDeadlineTogether(t *testing.T) {
	for seed := range uint64(16) {
		late := map[uint64]bool{}
		w := episodeWorld(t, seed, func(e *execution) *wire.Failure {
			if e.Uses != nil && e.Invocation.Step == 1 && (len(late) < 3 || late[e.Invocation.Input.RowIds[0]]) {
				e.takes, late[e.Invocation.Input.RowIds[0]] = time.Hour, true
			}
			return nil
		})
		if got := metricsOf(t, w, 1)["agent.generate/timed_out_rows"]; got != 3 || len(eventsOf(w.run(), history.EventDeadline)) != 2 || w.endedAt > stageDeadline+time.Minute || len(eventsOf(w.run(), history.EventRestart)) > 0 {
			t.Errorf("seed %d: %v rows were late, and the run took %s: %+v", seed, got, w.endedAt, w.run().Events)
		}
	}
}

func TestDeathsOfAnAgentCostLittleUnlessOneEpisodeIsToBlame(t *testing.T) {
	const takes = 10 * time.Second
	for seed := range uint64(16) {
		for _, kills := range []int{2, 100} {
			var killer uint64
			left := kills
			w := episodeWorld(t, seed, func(e *execution) *wire.Failure {
				if e.Uses == nil {
					return nil
				}
				if killer, e.takes = cmp.Or(killer, e.Invocation.Input.RowIds[0]), takes; e.Invocation.Input.RowIds[0] == killer && left > 0 {
					left--
					return wire.Failf(wire.ActorDied, "it has crashed")
				}
				return nil
			})
			if kills > 2 {
				requireOutcome(t, w.run(), history.Failed, "^sample . of data record .* kills agent every time")
			} else if requireOutcome(t, w.run(), history.Succeeded, "^$"); w.endedAt > 3*takes {
				t.Errorf("seed %d: two steps have taken %s", seed, w.endedAt)
			}
		}
	}
}
