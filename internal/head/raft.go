package head

import (
	"fmt"
	"time"

	"github.com/hashicorp/raft"
	"go.uber.org/zap"

	"github.com/callboard/callboard/internal/head/raftlog"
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

// openRaft starts raft on the data folder.
func (h *Head) openRaft() error {
	logger := raftLogger(h.log)
	config := raft.DefaultConfig()
	config.LocalID, config.Logger, config.ShutdownOnRemove = raft.ServerID(h.address), logger, false
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = electionTimeout+time.Millisecond, electionTimeout+time.Millisecond, electionTimeout
	config.SnapshotThreshold, config.TrailingLogs, config.SnapshotInterval = snapshotEntries, snapshotEntries, snapshotCheck

	store, err := raftlog.Open(h.config.DataDir)
	if err != nil {
		return fmt.Errorf("opening the raft log in %s: %w", h.config.DataDir, err)
	}
	h.closers = append(h.closers, func() { _ = store.Close() })
	snapshots, err := raft.NewFileSnapshotStoreWithLogger(h.config.DataDir, keptSnapshots, logger)
	if err != nil {
		return err
	}
	known, err := raft.HasExistingState(store, store, snapshots)
	if err != nil {
		return err
	}
	if err := checkSnapshots(h.config.DataDir, snapshots, store, h.log); err != nil {
		return err
	}
	h.abstains.Store(!known)
	network := &patientNetwork{NetworkTransport: raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: &raftStream{Listener: h.port.Raft(), head: h}, MaxPool: 3, Timeout: raftIOTimeout, Logger: logger,
	})}
	h.closers = append(h.closers, func() { _ = network.Close() })
	if h.raft, err = raft.NewRaft(config, h.machine, store, store, snapshots, network); err != nil {
		return fmt.Errorf("starting raft in %s: %w", h.config.DataDir, err)
	}
	network.raft.Store(h.raft)
	return nil
}

// outcome waits for a future only while the head serves, since raft abandons those that it has queued when it shuts down.
func (h *Head) outcome(future raft.Future) error {
	done := make(chan error, 1)
	go func() { done <- future.Error() }()
	select {
	case err := <-done:
		return err
	case <-h.serving.Done():
		return raft.ErrRaftShutdown
	}
}

// handOver spares the others the wait for an election, if this head leads.
func (h *Head) handOver() {
	if h.raft.State() == raft.Leader && len(h.members()) > 1 {
		err := h.raft.LeadershipTransfer().Error() // raft gives up after an election's time
		h.log.Debug("handed over the lead", zap.Error(err))
	}
}

// electAtOnce spares a lone voter the wait for a leader that cannot exist. Lowering the timeout fires raft's timer.
func (h *Head) electAtOnce() {
	config := h.raft.ReloadableConfig()
	config.HeartbeatTimeout = electionTimeout
	_ = h.raft.ReloadConfig(config) // at worst the election comes at its usual time
}
