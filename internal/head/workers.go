package head

import (
	"context"
	"maps"
	"slices"

	"github.com/sourcegraph/conc/iter"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/callboard/callboard/internal/base/suggest"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/state"
)

// Exec implements the gRPC service.
func (h *Head) Exec(ctx context.Context, command *rpc.Command) (*rpc.ExecResponse, error) {
	l, err := h.leading()
	if err != nil {
		return nil, err
	}
	nodes := slices.DeleteFunc(l.state().SortedNodes(), func(node *state.Node) bool { return !command.Selects(node.Labels) })
	if len(nodes) == 0 {
		return nil, status.Error(codes.NotFound, "no worker is chosen; the `status` command lists the workers and their labels")
	}
	l.log.Info("running a shell command", zap.String("command", command.Shell), zap.Int("workers", len(nodes)))
	results := iter.Mapper[*state.Node, *rpc.CommandResult]{MaxGoroutines: len(nodes)}.Map(nodes, func(node **state.Node) *rpc.CommandResult {
		address := (*node).Address
		if !(*node).Alive() {
			return &rpc.CommandResult{Node: address, ExitCode: -1, Error: "was not run, since the worker is lost"}
		}
		result, err := rpc.NewWorkerClient(l.peers.Conn(address)).Exec(ctx, command)
		if err != nil {
			return &rpc.CommandResult{Node: address, ExitCode: -1, Error: "has no result, since the worker does not answer: " + status.Convert(err).Message()}
		}
		return result
	})
	return &rpc.ExecResponse{Results: results}, nil
}

// Drain implements the gRPC service.
func (h *Head) Drain(ctx context.Context, request *rpc.DrainRequest) (*rpc.Done, error) {
	l, err := h.leading()
	if err != nil {
		return nil, err
	}
	nodes := l.state().Nodes
	node := nodes[request.Node]
	if node == nil {
		return nil, status.Errorf(codes.NotFound, "there is no worker %q; %s", request.Node, suggest.Hint(request.Node, slices.Sorted(maps.Keys(nodes))))
	}
	l.log.Info("draining a worker", zap.String("worker", node.Address))
	down := state.NodeDown{Address: node.Address, Incarnation: node.Incarnation, State: state.Draining}
	if err := l.apply(state.Command{NodeDown: &down}); err != nil {
		return nil, err
	}
	there := func(g state.Group) bool { return g.On(func(slot state.Slot) bool { return slot.Node == node.Address }) }
	err = l.await(ctx, func(cluster *state.State) (bool, error) {
		restarted := cluster.Nodes[node.Address] == nil || cluster.Nodes[node.Address].Incarnation != node.Incarnation
		return restarted || cluster.FindRun(func(run *state.Run) bool { return slices.ContainsFunc(run.Groups, there) }) == nil, nil
	})
	// Draining a lost worker is how an operator says that it will not be back.
	if err == nil && (request.Leave || !node.Alive()) {
		down.State, down.Reason = "", "it has left"
		err = l.apply(state.Command{NodeDown: &down})
	}
	return &rpc.Done{}, err
}
