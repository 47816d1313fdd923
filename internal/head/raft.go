package head

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"go.uber.org/zap"
	"go.uber.org/zap/zapio"

	"github.com/callboard/callboard/internal/raftlog"
	"github.com/callboard/callboard/internal/transport"
)

const (
	electionTimeout = 500 * time.Millisecond
	// raftIOTimeout bounds one exchange with a peer.
	raftIOTimeout = 2 * time.Second
	keptSnapshots = 2
	// The log is cut at this length, and this much of it stays for followers that lag.
	snapshotEntries = 1024
	// The log outgrows that length between two looks at it, and bbolt never gives back what its file has grown by.
	snapshotCheck = time.Second
)

// openRaft starts raft on the data folder, and reports whether that was empty.
func (h *Head) openRaft() (fresh bool, err error) {
	logger := hclog.New(&hclog.LoggerOptions{Name: "raft", Level: hclog.Info, DisableTime: true, Output: &zapio.Writer{Log: h.log, Level: zap.DebugLevel}})
	config := raft.DefaultConfig()
	config.LocalID, config.Logger, config.ShutdownOnRemove = raft.ServerID(h.address), logger, false
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = electionTimeout+time.Millisecond, electionTimeout+time.Millisecond, electionTimeout
	config.SnapshotThreshold, config.TrailingLogs, config.SnapshotInterval = snapshotEntries, snapshotEntries, snapshotCheck

	store, err := raftlog.Open(h.config.DataDir)
	if err != nil {
		return false, fmt.Errorf("opening the raft log in %s: %w", h.config.DataDir, err)
	}
	h.closers = append(h.closers, func() { _ = store.Close() })
	snapshots, err := raft.NewFileSnapshotStoreWithLogger(h.config.DataDir, keptSnapshots, logger)
	if err != nil {
		return false, err
	}
	known, err := raft.HasExistingState(store, store, snapshots)
	if err != nil {
		return false, err
	}
	network := raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: &raftStream{Listener: h.port.Raft(), address: h.address, credentials: h.config.Credentials, log: h.log}, MaxPool: 3, Timeout: raftIOTimeout, Logger: logger,
	})
	h.closers = append(h.closers, func() { _ = network.Close() })
	if !known && len(h.config.Join) == 0 {
		if err := raft.BootstrapCluster(config, store, store, snapshots, network, h.firstVoters()); err != nil {
			return false, fmt.Errorf("forming a cluster: %w", err)
		}
	}
	if h.raft, err = raft.NewRaft(config, h.machine, store, store, snapshots, network); err != nil {
		return false, fmt.Errorf("starting raft in %s: %w", h.config.DataDir, err)
	}
	if slices.Equal(h.members(), []string{h.address}) {
		h.running.Go(h.electAtOnce)
	}
	return !known, nil
}

// electAtOnce spares a lone voter the wait for a leader that cannot exist. Lowering the timeout fires raft's timer.
func (h *Head) electAtOnce() {
	config := h.raft.ReloadableConfig()
	config.HeartbeatTimeout = electionTimeout
	_ = h.raft.ReloadConfig(config) // at worst the election comes at its usual time
}

func (h *Head) firstVoters() (voters raft.Configuration) {
	for _, address := range slices.Compact(slices.Sorted(slices.Values(append([]string{h.address}, h.config.Peers...)))) {
		voters.Servers = append(voters.Servers, raft.Server{ID: raft.ServerID(address), Address: raft.ServerAddress(address)})
	}
	return voters
}

// raftStream carries raft over the head's one port.
type raftStream struct {
	net.Listener
	address     string
	credentials *transport.Credentials
	log         *zap.Logger
	// refusals holds those that have been logged, since raft dials again and again.
	refusals sync.Map
}

func (s *raftStream) Addr() net.Addr { return advertised(s.address) }

func (s *raftStream) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	conn, err := s.credentials.DialRaft(ctx, string(address))
	if errors.Is(err, transport.ErrRefused) {
		if _, logged := s.refusals.LoadOrStore(string(address)+err.Error(), true); !logged {
			s.log.Warn("another head refuses this one", zap.String("head", string(address)), zap.Error(err))
		}
	}
	return conn, err
}

type advertised string

func (advertised) Network() string  { return "tcp" }
func (a advertised) String() string { return string(a) }
