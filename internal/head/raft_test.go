package head

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/sourcegraph/conc"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/state"
)

func TestClosingEndsEveryWaitForRaft(t *testing.T) {
	t.Parallel()
	s := sites(t, 1)[0]
	for range 30 {
		start(s)
		l := settle(s)[0].leader.Load()
		var callers conc.WaitGroup
		var calls atomic.Int64
		for i := range 16 {
			callers.Go(func() {
				for i%2 == 0 && l.confirm() == nil || i%2 == 1 && l.apply(state.Command{}) == nil {
					calls.Add(1)
				}
			})
		}
		await(t, "calls", func() bool { return calls.Load() > 50 })
		s.stop()
		var ended atomic.Bool
		go func() {
			callers.Wait()
			ended.Store(true)
		}()
		await(t, "the calls to end", ended.Load)
	}
}

func TestALeaderThatClosesHandsOver(t *testing.T) {
	t.Parallel()
	all := sites(t, 3)
	start(all...)
	all = settle(all...)
	var handed atomic.Bool
	for _, s := range all[1:] {
		s.raft.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
			if request, ok := o.Data.(raft.RequestVoteRequest); ok && request.LeadershipTransfer {
				handed.Store(true)
			}
			return false
		}))
	}
	all[0].stop()
	if settle(all[1:]...); !handed.Load() {
		t.Error("the others had to notice for themselves")
	}
}

func TestAHeadThatCannotStoreTheLogIsNotReadyAndSaysWhy(t *testing.T) {
	t.Parallel()
	all := sites(t, 3)
	start(all...)
	all = settle(all...)
	behind := all[2]
	// The leader will have only a snapshot to offer, and there will be nowhere to put it.
	snapshots := filepath.Join(behind.with.DataDir, "snapshots")
	must(t, os.Remove(snapshots))
	must(t, os.WriteFile(snapshots, nil, 0o600))
	must(t, all[0].raft.RemoveServer(raft.ServerID(behind.address), 0, 0).Error())
	for i := range 3 {
		commit(fmt.Sprint(i), all[:2]...)
	}
	leader := settle(all[:2]...)[0]
	config := leader.raft.ReloadableConfig()
	config.TrailingLogs = 0
	must(t, leader.raft.ReloadConfig(config))
	must(t, leader.raft.Snapshot().Error())
	must(t, leader.raft.AddVoter(raft.ServerID(behind.address), raft.ServerAddress(behind.address), 0, 0).Error())

	await(t, "the reason", func() bool { return behind.said("not a directory") })
	status, err := leader.Status(t.Context(), &rpc.StatusRequest{})
	must(t, err)
	if answer := behind.answer(); answer.Leader == "" || !answer.Lags || !strings.Contains(status.String(), "not caught up") {
		t.Errorf("it says %v, and the status is %v", answer, status)
	}
	must(t, os.Remove(snapshots))
	awaitCommit("2", settle(all...)...)
}

func TestRaftsErrorsAreLoggedButNotRepeated(t *testing.T) {
	core, logs := observer.New(zap.InfoLevel)
	logger := raftLogger(zap.New(core))
	for range 100 {
		logger.Error("failed to append to logs", "error", errors.New("no space left on device"))
		logger.With("id", "2-7").Error("failed to restore snapshot", "error", errors.New("damaged"))
		logger.Error("failed to make requestVote RPC")
		logger.Info("entering follower state")
	}
	if all := logs.All(); len(all) != 2 || all[0].ContextMap()["error"] != "no space left on device" {
		t.Errorf("the log has %v", all)
	}
}

func TestDamagedSnapshots(t *testing.T) {
	t.Parallel()
	spoil := func(file string) func(string) error {
		return func(snapshot string) error { return os.WriteFile(filepath.Join(snapshot, file), []byte("{"), 0o600) }
	}
	for name, c := range map[string]struct {
		damage func(snapshot string) error
		// cut says that the log does not reach back to the snapshot before.
		cut  bool
		want string
	}{
		"the log makes up for the state":    {damage: spoil("state.bin")},
		"the log makes up for the metadata": {damage: spoil("meta.json")},
		"the state":                         {damage: spoil("state.bin"), cut: true, want: "is damaged"},
		"the metadata":                      {damage: spoil("meta.json"), cut: true, want: "is damaged"},
		"all of it is gone":                 {damage: os.RemoveAll, cut: true, want: "is missing"},
		"the log is gone":                   {damage: func(snapshot string) error { return os.Remove(filepath.Join(snapshot, "../../raft.db")) }, want: "has lost raft.db"},
	} {
		t.Run(name, func(t *testing.T) {
			s := sites(t, 1)[0]
			start(s)
			config := settle(s)[0].raft.ReloadableConfig()
			if c.cut {
				config.TrailingLogs = 1
			}
			must(t, s.raft.ReloadConfig(config))
			for i := range 6 {
				if commit(fmt.Sprint(i), s); i%3 == 2 {
					must(t, s.raft.Snapshot().Error())
				}
			}
			s.stop()
			stored, err := listSnapshots(filepath.Join(s.with.DataDir, "snapshots"))
			must(t, err)
			must(t, c.damage(filepath.Join(s.with.DataDir, "snapshots", stored[0].id)))

			switch err := s.open(); {
			case c.want == "":
				must(t, err)
				if nodes := settle(s)[0].state().Nodes; len(nodes) != 6 || !s.said("set aside") {
					t.Errorf("it has %v, and has said %v", nodes, s.logs.All())
				}
			case err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), startOver):
				t.Errorf("it starts with %v", err)
			}
		})
	}
}
