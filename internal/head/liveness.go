package head

import (
	"context"
	"errors"
	"fmt"
	"net"
	"reflect"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/callboard/callboard/internal/base/retry"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/run/history"
)

const (
	// heartbeatsPerTimeout is how many in a row a worker must miss.
	heartbeatsPerTimeout = 6
	// A driver may be silent, and a worker's port out of reach, for this many times as long.
	driverTimeouts = 3
	portTimeouts   = 4
)

// liveness is when workers and drivers were last heard from. It stays out of raft.
type liveness struct {
	mu      sync.Mutex
	workers map[string]sighting
	drivers map[string]time.Time
}

type sighting struct {
	at     time.Time
	report *rpc.HeartbeatRequest
	// dialled is when the leader last tried the worker's own port, and reached when that last worked.
	dialled, reached time.Time
	// refusal is why the last session could not be opened. An older connection may work all the same.
	refusal error
}

// Heartbeat implements the gRPC service.
func (h *Head) Heartbeat(ctx context.Context, report *rpc.HeartbeatRequest) (*rpc.HeartbeatResponse, error) {
	l, err := h.leading()
	if err != nil {
		return nil, err
	}
	cluster := l.state()
	response := &rpc.HeartbeatResponse{
		Cluster: cluster.Cluster, Heads: h.members(), IntervalMs: h.config.LostAfter.Milliseconds() / heartbeatsPerTimeout,
		Reset_: writtenOff(cluster, report),
		EndedRuns: slices.DeleteFunc(slices.Clone(report.Runs), func(id string) bool {
			return cluster.Runs[id] != nil && !cluster.Runs[id].Ended
		}),
	}
	if response.Reset_ || len(response.EndedRuns) > 0 {
		// A deposed leader's state is old, and must not cost a worker its actors.
		if err := l.confirm(); err != nil || response.Reset_ {
			return response, err
		}
	}
	node, known := nodeOf(report), cluster.Nodes[report.Address]
	if known == nil || known.Incarnation != node.Incarnation {
		if err := l.dialBack(ctx, node.Address); err != nil {
			return nil, status.Errorf(codes.Aborted, "the leader cannot connect to this worker at %s; check --listen, --advertise and any firewall", node.Address)
		}
	}
	l.liveness.note(report.Address, func(s *sighting) {
		if s.at, s.report = time.Now(), report; time.Since(s.dialled) > h.config.LostAfter {
			s.dialled = time.Now()
			go func() { _ = l.dialBack(l.ctx, report.Address) }() // overdue acts on failures that last
		}
	})
	if known != nil {
		node.State = known.State
	}
	if !reflect.DeepEqual(node, known) {
		l.log.Info("a worker joins or has changed", zap.String("worker", node.Address), zap.Int("gpus", len(node.GPUs)))
		err = l.apply(state.Command{NodeUp: node})
	}
	return response, err
}

// dialBack makes sure that the worker can be called, which its heartbeats do not show.
func (l *leader) dialBack(ctx context.Context, address string) error {
	patience := l.config.LostAfter
	if deadline, ok := ctx.Deadline(); ok {
		patience = time.Until(deadline) * 4 / 5 // leaves time to tell the worker
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, err := grpc_health_v1.NewHealthClient(l.peers.Conn(address)).Check(ctx, &grpc_health_v1.HealthCheckRequest{}, grpc.WaitForReady(true))
	var refused bool
	if l.liveness.note(address, func(s *sighting) { refused = s.refusal != nil }); err == nil && refused {
		var conn net.Conn
		if conn, err = l.dialSession(ctx, address); err == nil {
			_ = conn.Close()
		}
	}
	if err == nil {
		l.liveness.note(address, func(s *sighting) { s.dialled, s.reached = time.Now(), time.Now() })
	}
	return err
}

func (l *leader) dialSession(ctx context.Context, address string) (net.Conn, error) {
	conn, err := l.config.Credentials.DialSession(ctx, address)
	if !errors.Is(err, context.Canceled) {
		l.liveness.note(address, func(s *sighting) { s.refusal = err })
	}
	return conn, err
}

func (v *liveness) note(worker string, change func(*sighting)) {
	v.mu.Lock()
	defer v.mu.Unlock()
	s := v.workers[worker]
	change(&s)
	v.workers[worker] = s
}

// writtenOff reports whether the worker may hold actors or results that the cluster has replaced.
func writtenOff(cluster *state.State, report *rpc.HeartbeatRequest) bool {
	switch known := cluster.Nodes[report.Address]; {
	case report.Cluster != "" && report.Cluster != cluster.Cluster:
		return true
	case known != nil && known.Incarnation == report.Incarnation:
		return !known.Alive()
	case known.Alive() && known.Incarnation > report.Incarnation:
		return true // a late heartbeat from before a restart
	}
	return len(report.Runs) > 0
}

func nodeOf(report *rpc.HeartbeatRequest) *state.Node {
	node := &state.Node{Address: report.Address, Incarnation: report.Incarnation, CPUs: report.Cpus, Memory: report.Memory, Links: wire.Ints(report.GpuLinks)}
	if len(report.Labels) > 0 {
		node.Labels = report.Labels
	}
	for _, gpu := range report.Gpus {
		node.GPUs = append(node.GPUs, state.GPU{UUID: gpu.Uuid, Model: gpu.Model, Memory: gpu.Memory, Simulated: gpu.Simulated, Unhealthy: gpu.Unhealthy})
	}
	return node
}

// KeepAlive implements the gRPC service.
func (h *Head) KeepAlive(_ context.Context, request *rpc.KeepAliveRequest) (*rpc.Done, error) {
	l, err := h.leading()
	if err != nil {
		return nil, err
	}
	l.liveness.sawDriver(request.Owner)
	return &rpc.Done{}, nil
}

func (v *liveness) sawDriver(owner string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.drivers[owner] = time.Now()
}

// watchLiveness gives up on workers and drivers that have gone silent.
func (l *leader) watchLiveness() {
	timeout := l.config.LostAfter
	// Silence counts only while this head could have heard. Workers also need a moment to find a new leader.
	listeningSince := l.since.Add(timeout / 2)
	for slept := time.Now(); retry.Pause(l.ctx, timeout/30); slept = time.Now() {
		if time.Since(slept) > timeout/3 {
			listeningSince = time.Now()
		}
		for _, command := range l.liveness.overdue(l.state(), listeningSince, timeout) {
			if down := command.NodeDown; down != nil {
				l.log.Warn("a worker is lost", zap.String("worker", down.Address), zap.String("reason", down.Reason))
				l.peers.Drop(down.Address)
			}
			if l.apply(command) != nil {
				return
			}
		}
	}
}

func (v *liveness) overdue(cluster *state.State, listeningSince time.Time, timeout time.Duration) (commands []state.Command) {
	v.mu.Lock()
	defer v.mu.Unlock()
	silent := func(last time.Time, limit time.Duration) bool {
		return min(time.Since(last), time.Since(listeningSince)) > limit
	}
	for _, node := range cluster.Nodes {
		down := state.NodeDown{Address: node.Address, Incarnation: node.Incarnation, State: state.Lost}
		switch seen := v.workers[node.Address]; {
		case !node.Alive():
		case silent(seen.at, timeout):
			down.Reason = fmt.Sprintf("it sent no heartbeat for %s", timeout)
		case silent(seen.reached, portTimeouts*timeout):
			down.Reason = fmt.Sprintf("it sends heartbeats, but the leader could not connect to its port for %s", portTimeouts*timeout)
			if seen.refusal != nil {
				down.Reason += fmt.Sprintf(" (%v)", seen.refusal)
			}
		}
		if down.Reason != "" {
			commands = append(commands, state.Command{NodeDown: &down})
		}
	}
	for _, run := range cluster.Runs {
		if owner := run.Spec.Owner; owner != "" && run.Outcome == nil && silent(v.drivers[owner], driverTimeouts*timeout) {
			commands = append(commands, state.Command{Run: run.ID, Decide: &history.Outcome{State: history.Cancelled, Cause: history.Cause{Message: "its driver is gone"}}})
		}
	}
	for owner, last := range v.drivers {
		if silent(last, driverTimeouts*timeout) {
			delete(v.drivers, owner)
		}
	}
	return commands
}
