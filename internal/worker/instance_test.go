package worker

import (
	"context"
	"testing"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

func TestAStartWaitsForALiveActorOnlyIfItHasBeenGivenThatOnesGPU(t *testing.T) {
	on := func(run, model string, gpu int32, share float64) *instance {
		return &instance{run: run, ctx: context.Background(), start: &rpc.Start{Actor: &rpc.ActorID{Model: model}, Identity: &wire.Identity{Gpus: []int32{gpu}, GpuShare: share}}}
	}
	for name, c := range map[string]struct {
		live, next *instance
		waits      bool
	}{
		"another run's whole GPU":   {on("r1", "a", 0, 1), on("r2", "a", 0, 0.5), true},
		"another GPU":               {on("r1", "a", 0, 1), on("r2", "a", 1, 1), false},
		"a GPU that two runs share": {on("r1", "a", 0, 0.5), on("r2", "a", 0, 0.5), false},
		"models that take turns":    {on("r1", "a", 0, 1), on("r1", "b", 0, 1), false},
	} {
		if c.next.follows(c.live) != c.waits {
			t.Errorf("%s: it should wait: %v", name, c.waits)
		}
	}
}
