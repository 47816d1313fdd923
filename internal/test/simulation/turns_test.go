package simulation

import (
	"slices"
	"testing"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

// A policy and a trainer with large weights take turns on one node. Whatever fails, each has all
// of its cores, an update knows its rows' places, and the store holds one version of the weights.
func TestSchedulesOfLargeModelsThatTakeTurns(t *testing.T) {
	starts := 0
	for _, seed := range seeds(200) {
		d := newDraft(newDice(seed, 0))
		d.model(pipefile.Model{Name: "policy", Replicas: d.from(1, 2), Ranks: 1, WeightsFrom: "trainer", Sync: "store"})
		d.model(pipefile.Model{Name: "trainer", Replicas: d.from(1, 2), Ranks: d.from(1, 2), Trains: true})
		d.stage("policy", spec.Method{Name: "generate"}, "read")
		d.stage("trainer", spec.Method{Name: "train", Mutates: true}, "generate")
		s := &scenario{plan: d.compile(), workers: 1, storeSize: 1 << 40, largeWeights: true}

		calm, faulty := newWorld(s, seed), newWorld(s, ^seed)
		watch := func(_ *life, request *rpc.Request) *rpc.Request {
			if id := request.GetStart().GetIdentity(); id.GetModel() == "policy" || id.GetModel() == "trainer" {
				if starts++; id.Threads != 8/(id.Replicas*id.RanksPerReplica) {
					t.Errorf("seed %d: %v", seed, id)
				}
			}
			if call := request.GetCall(); call.GetMutates() && !call.Invocation.Filler {
				if places := call.Invocation.Places; len(places) != len(call.Invocation.Input.RowIds) || !slices.IsSorted(places) {
					t.Errorf("seed %d: an update has the places %v", seed, places)
				}
			}
			return request
		}
		calm.tamper, faulty.tamper = watch, watch
		calm.play()
		calm.checkEnd(calm)
		faulty.planFaults(calm.requests)
		faulty.play()
		faulty.checkEnd(calm)
		for _, w := range []*world{calm, faulty} {
			if w.violation != nil {
				t.Fatalf("seed %d breaks %s: %s", seed, w.violation.kind, w.violation.message)
			}
		}
	}
	if starts == 0 {
		t.Error("no start was seen")
	}
}
