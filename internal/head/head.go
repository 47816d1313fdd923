// Package head is the replicated control plane. Every head holds the raft state
// and serves the API. The leader also watches workers, places runs and drives them.
package head

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
	"github.com/sourcegraph/conc"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/callboard/callboard/internal/base/files"
	"github.com/callboard/callboard/internal/base/transport"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/state"
)

// How long a worker may be silent.
const (
	DefaultLostAfter = 3 * time.Second
	MinLostAfter     = 300 * time.Millisecond
)

// Config is what a head is started with.
type Config struct {
	Listen, Advertise string
	DataDir           string
	// Peers lists all of a new cluster's voters, this one included, and Join the
	// heads of a running one. Neither matters once DataDir holds a cluster.
	Peers, Join []string
	LostAfter   time.Duration
	Credentials *transport.Credentials
	Logger      *zap.Logger
	// Now, if set, is the time that runs' deadlines go by. It may stand still.
	Now func() time.Time
	// Intercept, if set, stands between controllers and workers, so that a test can repeat or hold back requests.
	Intercept func(request *rpc.Request, deliver func(*rpc.Request))
}

// Head is a running head.
type Head struct {
	rpc.UnimplementedHeadServer

	config  Config
	address string
	log     *zap.Logger
	port    *transport.Port
	server  *grpc.Server
	peers   *transport.Pool
	machine *machine
	raft    *raft.Raft
	// abstains keeps raft's traffic from a head that may have forgotten what it has promised.
	abstains atomic.Bool
	// firstFormat is what all heads knew when this one formed the cluster with them, or 0.
	firstFormat atomic.Int32
	// changing keeps the heads from changing while the format does.
	changing sync.Mutex
	// leader is nil unless this head leads and has caught up.
	leader atomic.Pointer[leader]

	// serving ends when the head closes, or with the reason why it cannot go on.
	serving context.Context
	fail    context.CancelCauseFunc
	running conc.WaitGroup
	// closers run in reverse order.
	closers []func()
}

// Start opens the head's port and data folder, and takes part in elections.
func Start(ctx context.Context, config Config) (_ *Head, err error) {
	config.LostAfter = cmp.Or(config.LostAfter, DefaultLostAfter)
	h := &Head{config: config, log: config.Logger, peers: transport.NewPool(config.Credentials.Dial)}
	h.serving, h.fail = context.WithCancelCause(context.Background())
	h.machine = newMachine(h.fail)
	h.closers = append(h.closers, h.peers.Close)
	defer func() {
		if err != nil {
			h.Close()
		}
	}()
	lock, err := files.LockDir(config.DataDir)
	if err != nil {
		return nil, fmt.Errorf("--data-dir: %w", err)
	}
	h.closers = append(h.closers, func() { _ = lock.Close() })
	if h.port, err = transport.Listen(config.Listen, config.Credentials, true); err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	h.closers = append(h.closers, h.port.Close)
	if h.address, err = h.ownAddress(ctx); err != nil {
		return nil, err
	}
	if err = h.openRaft(); err != nil {
		return nil, err
	}

	h.server = transport.NewServer()
	rpc.RegisterHeadServer(h.server, h)
	grpc_health_v1.RegisterHealthServer(h.server, health.NewServer())
	h.running.Go(func() { _ = h.server.Serve(h.port.GRPC()) }) // ends when Close does
	h.running.Go(h.followLeadership)
	h.closers = append(h.closers, func() {
		h.fail(nil)
		h.handOver()
		_ = h.raft.Shutdown().Error() // is always nil
		h.server.Stop()
		h.running.Wait()
	})
	h.log.Info("head started", zap.String("address", h.address))
	h.running.Go(func() {
		if err := h.takePlace(h.serving); err != nil {
			h.fail(err)
		}
	})
	return h, nil
}

// Wait returns nil once ctx ends, or earlier the reason why the head cannot go on.
func (h *Head) Wait(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return nil
	case <-h.serving.Done():
		return context.Cause(h.serving)
	}
}

// Address returns the address that others reach the head by.
func (h *Head) Address() string { return h.address }

// Services returns the gRPC services on the head's port.
func (h *Head) Services() map[string]grpc.ServiceInfo { return h.server.GetServiceInfo() }

// Close stops the head. Runs go on under the next leader.
func (h *Head) Close() {
	for _, closer := range slices.Backward(h.closers) {
		closer()
	}
	h.closers = nil
}

var errNotLeader = status.Error(codes.Unavailable, "this head is not the leader")

func (h *Head) leading() (*leader, error) {
	if l := h.leader.Load(); l != nil {
		return l, nil
	}
	return nil, errNotLeader
}

// Leader implements the gRPC service.
func (h *Head) Leader(ctx context.Context, request *rpc.LeaderRequest) (*rpc.Leadership, error) {
	lags := request.CheckLag && !h.catchesUp(ctx)
	leader, _ := h.raft.LeaderWithID()
	cluster, _ := h.machine.get()
	sees := request.Witness != "" && files.ExistsAfresh(request.Witness)
	return &rpc.Leadership{
		Leader: string(leader), Heads: h.members(), Self: h.address, Leading: h.leader.Load() != nil, SeesWitness: sees,
		Release: h.config.Credentials.Build.Release, KnownFormat: state.Version, ClusterFormat: int32(cluster.Version),
		BeforeFirstElection: h.raft.CurrentTerm() <= 1, Abstains: h.abstains.Load(), CommitIndex: h.raft.CommitIndex(), Lags: lags,
	}, nil
}

// followLeadership runs a leader for as long as raft says that this head is one.
func (h *Head) followLeadership() {
	ctx := h.serving
	var term conc.WaitGroup
	stop := func() {}
	for {
		leads := false
		select {
		case <-ctx.Done():
		case leads = <-h.raft.LeaderCh(): // may skip changes, so each one starts over
		}
		stop()
		term.Wait()
		if ctx.Err() != nil {
			return
		}
		if leads {
			termCtx, cancel := context.WithCancel(ctx)
			stop = cancel
			term.Go(func() {
				if err := h.lead(termCtx); err != nil && ctx.Err() == nil {
					h.log.Warn("could not take the lead", zap.Error(err))
				}
			})
		}
	}
}
