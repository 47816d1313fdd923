package head

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/raft"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/callboard/callboard/internal/base/transport"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/raftlog"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/internal/run/history"
)

// firstRelease answers as a head of format 1 does.
type firstRelease struct{ rpc.UnimplementedHeadServer }

func (firstRelease) Leader(context.Context, *rpc.LeaderRequest) (*rpc.Leadership, error) {
	return &rpc.Leadership{Release: "0.0.1"}, nil
}

func (s *site) serveFirstRelease() (stop func()) {
	port, err := transport.Listen(s.with.Listen, s.with.Credentials, false)
	must(s.t, err)
	server := transport.NewServer()
	rpc.RegisterHeadServer(server, firstRelease{})
	go func() { _ = server.Serve(port.GRPC()) }()
	return func() {
		server.Stop()
		port.Close()
	}
}

// formAsFirstRelease leaves the data folder as a head of format 1 does when it starts.
func (s *site) formAsFirstRelease() {
	store, err := raftlog.Open(s.with.DataDir)
	must(s.t, err)
	defer store.Close()
	var voters raft.Configuration
	for _, peer := range s.with.Peers {
		voters.Servers = append(voters.Servers, raft.Server{ID: raft.ServerID(peer), Address: raft.ServerAddress(peer)})
	}
	config := raft.DefaultConfig()
	config.LocalID = raft.ServerID(s.with.Listen)
	must(s.t, raft.BootstrapCluster(config, store, store, raft.NewInmemSnapshotStore(), nil, voters))
}

func TestTheFormatRisesOnceEveryHeadKnowsIt(t *testing.T) {
	t.Parallel()
	all := sites(t, 3)
	for _, s := range all {
		s.formAsFirstRelease()
	}
	last := all[2]
	start(all[:2]...)
	submit := func(want string) {
		t.Helper()
		var err error
		await(t, "a leader's answer", func() bool {
			l := settle(all[:2]...)[0].leader.Load()
			if l != nil {
				err = l.apply(state.Command{Submit: &state.Submit{Spec: &history.Spec{Key: "k", Name: "n", Plan: &planner.Plan{}}}})
			}
			return l != nil && status.Code(err) != codes.Unavailable
		})
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Fatalf("a submission got %v, and not %q", err, want)
		}
	}
	submit(last.with.Listen + " does not answer")
	stop := last.serveFirstRelease()
	leader := settle(all[:2]...)[0]
	await(t, "the old head", func() bool { return leader.askHeads(t.Context(), last.with.Peers, &rpc.LeaderRequest{})[2] != nil })
	submit(last.with.Listen + " is Callboard 0.0.1")
	commit("meanwhile", all[:2]...)
	if cluster := settle(all[:2]...)[0].state(); cluster.Version != 1 || cluster.LastRun != 0 {
		t.Fatalf("beside an old head: %+v", cluster)
	}

	stop()
	start(last)
	await(t, "the format to rise unasked", func() bool { return last.state().Version == state.Version })
	submit("<nil>")

	last.stop()
	defer last.serveFirstRelease()()
	leader = settle(all[:2]...)[0]
	_, err := leader.ChangeHeads(t.Context(), &rpc.ChangeHeadsRequest{Remove: last.with.Listen, Add: last.with.Listen})
	if !strings.Contains(fmt.Sprint(err), "reads only 1; upgrade that head") {
		t.Errorf("adding an old head: %v", err)
	}
}

func TestAHeadStopsAtACommandThatItDoesNotKnow(t *testing.T) {
	t.Parallel()
	for entry, want := range map[string]string{
		fmt.Sprintf(`{"version":%d}`, state.Version+1):                                  fmt.Sprint("has format ", state.Version+1),
		fmt.Sprintf(`{"version":%d,"resize":{}}`, state.Version):                        `"resize"`,
		fmt.Sprintf(`{"version":%d,"submit":{"spec":{"plan":{"x":1}}}}`, state.Version): `"x"`,
	} {
		s := sites(t, 1)[0]
		start(s)
		settle(s)
		later, err := json.Marshal(state.Command{Version: 1, NodeUp: &state.Node{Address: "later"}})
		must(t, err)
		s.raft.Apply([]byte(entry), 0)
		must(t, s.raft.Apply(later, 0).Error())
		for range 2 { // and again after a restart
			if err := fmt.Sprint(s.Wait(t.Context())); !strings.Contains(err, want) || !strings.Contains(err, "upgrade this head") {
				t.Errorf("%s: it stops with %s", entry, err)
			}
			if s.raft.Snapshot().Error() == nil || s.state().Nodes["later"] != nil {
				t.Errorf("%s: it has gone on", entry)
			}
			s.stop()
			start(s)
		}
	}
}
