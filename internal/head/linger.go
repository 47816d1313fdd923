package head

import (
	"context"
	"time"

	"github.com/callboard/callboard/internal/base/retry"
	"github.com/callboard/callboard/internal/head/state"
)

const (
	// signalSpread is how much later than a head a worker may get the same SIGTERM, and tell of it.
	signalSpread = time.Second
	// maxLinger is how long a worker drains by default.
	maxLinger = 10 * time.Minute
)

// Linger returns once no run is being saved. A scheduler ends a job by signalling all of its
// processes at once, and the workers can save their runs only while there are heads.
func (h *Head) Linger(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, maxLinger)
	defer cancel()
	cluster, _ := h.machine.get()
	if cluster.FindRun(func(run *state.Run) bool { return !run.Ended && !run.Spec.Spawned() }) == nil || !retry.Pause(ctx, signalSpread) {
		return
	}
	for told, led := false, time.Now(); time.Since(led) < h.config.LostAfter; told = true {
		if cluster, _ = h.machine.get(); !isSaving(cluster) || !retry.Pause(ctx, peerCheck) {
			return
		}
		if !told {
			h.log.Info("waiting until runs are saved; another signal stops at once")
		}
		if leader, _ := h.raft.LeaderWithID(); leader != "" { // without one there is nothing to wait for
			led = time.Now()
		}
	}
}

func isSaving(cluster *state.State) bool {
	return cluster.FindRun(func(run *state.Run) bool { return run.State() == "stopping" || cluster.LeavesANode(run) }) != nil
}
