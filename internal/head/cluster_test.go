package head

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/callboard/callboard/internal/base/transport"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/state"
)

// site is the place of one head in a test, which outlasts the heads that run there.
type site struct {
	*Head
	t    *testing.T
	with Config
	logs *observer.ObservedLogs
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting for", what)
		}
	}
}

// sites returns places that name each other as peers, on a loopback subnet of their own.
func sites(t *testing.T, n int) (all []*site) {
	credentials, err := transport.FromToken(transport.NewToken())
	must(t, err)
	var peers []string
	for subnet := fmt.Sprintf("127.%d.%d", 1+rand.N(254), rand.N(255)); len(peers) < n; {
		peers = append(peers, fmt.Sprintf("%s.%d:7401", subnet, len(peers)+1))
	}
	for _, address := range peers {
		s := &site{t: t, with: Config{Listen: address, DataDir: t.TempDir(), Peers: peers, Credentials: credentials}}
		t.Cleanup(s.stop)
		all = append(all, s)
	}
	return all
}

func (s *site) open() (err error) {
	core, logs := observer.New(zap.InfoLevel)
	s.with.Logger, s.logs = zap.New(core), logs
	s.Head, err = Start(s.t.Context(), s.with)
	return err
}

func start(all ...*site) {
	for _, s := range all {
		must(s.t, s.open())
	}
}

func (s *site) stop() {
	if s.Head != nil {
		s.Close()
		s.Head = nil
	}
}

// crash stops a head without handing over the lead.
func (s *site) crash() {
	_ = s.raft.Shutdown().Error()
	s.stop()
}

func (s *site) wipe() {
	s.crash()
	must(s.t, os.RemoveAll(s.with.DataDir))
}

func (s *site) said(text string) bool {
	return slices.ContainsFunc(s.logs.All(), func(entry observer.LoggedEntry) bool {
		return strings.Contains(fmt.Sprint(entry.Message, entry.ContextMap()), text)
	})
}

func (s *site) answer() *rpc.Leadership {
	answer, _ := s.Leader(context.Background(), &rpc.LeaderRequest{CheckLag: true})
	return answer
}

func (s *site) state() *state.State {
	current, _ := s.machine.get()
	return current
}

// settle waits until all have caught up with one of them, and returns them with that one first.
func settle(all ...*site) []*site {
	all[0].t.Helper()
	at := -1
	await(all[0].t, "the heads to settle", func() bool {
		at = slices.IndexFunc(all, func(s *site) bool { return s.leader.Load() != nil })
		return at >= 0 && !slices.ContainsFunc(all, func(s *site) bool { return s.answer().Lags })
	})
	return slices.Concat(all[at:at+1], all[:at], all[at+1:])
}

// commit has the leader among them register a worker of this name.
func commit(name string, all ...*site) {
	await(all[0].t, "a commit", func() bool {
		l := settle(all...)[0].leader.Load()
		return l != nil && l.apply(state.Command{NodeUp: &state.Node{Address: name}}) == nil
	})
}

func awaitCommit(name string, all ...*site) {
	for _, s := range all {
		await(s.t, name+" at "+s.address, func() bool { return s.state().Nodes[name] != nil })
	}
}
