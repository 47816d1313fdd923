package head

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/callboard/callboard/internal/base/retry"
	"github.com/callboard/callboard/internal/base/transport"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/state"
)

// Status implements the gRPC service.
func (h *Head) Status(ctx context.Context, _ *rpc.StatusRequest) (*rpc.StatusResponse, error) {
	l, err := h.leading()
	if err != nil {
		return nil, err
	}
	response := &rpc.StatusResponse{}
	heads := h.members()
	for i, answer := range h.askHeads(ctx, heads, &rpc.LeaderRequest{CheckLag: true}) {
		head := &rpc.HeadStatus{Address: heads[i], Leader: heads[i] == h.address, Reachable: answer != nil, Release: answer.GetRelease()}
		if other, ok := errors.AsType[transport.IncompatibleError](h.peers.DialError(heads[i])); ok && answer == nil {
			head.Release, head.Refusal = other.Theirs.Release, fmt.Sprintf("it is Callboard %s, and the leader is %s", other.Theirs, other.Ours)
		} else if answer.GetAbstains() {
			head.Refusal = "it has no data, and has yet to take its place"
		} else if answer.GetLags() {
			head.Refusal = "it has not caught up with the leader"
		}
		response.Heads = append(response.Heads, head)
	}
	if err := l.confirm(); err != nil {
		return nil, err
	}
	cluster := l.state()
	for _, node := range cluster.SortedNodes() {
		response.Workers = append(response.Workers, l.workerStatus(node))
	}
	for _, run := range cluster.SortedRuns() {
		response.Runs = append(response.Runs, runStatus(run))
		if run.Outcome == nil {
			actors, _ := l.roster(run.ID).get()
			response.Actors = append(response.Actors, actors...)
		}
	}
	return response, nil
}

// catchesUp reports whether this head has, or in a moment gets, all that its leader has committed by now.
// Knowing a leader is less, since heartbeats travel apart from the log.
func (h *Head) catchesUp(ctx context.Context) bool {
	leader, _ := h.raft.LeaderWithID()
	if leader == "" {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, peerTimeout*3/4)
	defer cancel()
	committed := h.askHeads(ctx, []string{string(leader)}, &rpc.LeaderRequest{})[0].GetCommitIndex()
	// A head's own commit index is 0 until the log has reached it. That is all there is to go by under a leader of format 1.
	for h.raft.LastIndex() < committed || h.raft.CommitIndex() == 0 || !slices.Contains(h.members(), h.address) {
		if !retry.Pause(ctx, 5*time.Millisecond) {
			return false
		}
	}
	return true
}

func (l *leader) workerStatus(node *state.Node) *rpc.WorkerStatus {
	l.liveness.mu.Lock()
	defer l.liveness.mu.Unlock()
	if report := l.liveness.workers[node.Address].report; report.GetIncarnation() == node.Incarnation {
		return &rpc.WorkerStatus{State: string(node.State), Report: report}
	}
	// A new leader vouches for no worker that it has not heard from.
	worker := &rpc.WorkerStatus{State: "unconfirmed", Report: &rpc.HeartbeatRequest{Address: node.Address, Labels: node.Labels, Cpus: node.CPUs, Memory: node.Memory}}
	if !node.Alive() {
		worker.State = string(node.State)
	}
	for _, gpu := range node.GPUs {
		worker.Report.Gpus = append(worker.Report.Gpus, &rpc.GPU{Uuid: gpu.UUID, Model: gpu.Model, Memory: gpu.Memory, Simulated: gpu.Simulated, Unhealthy: gpu.Unhealthy})
	}
	return worker
}
