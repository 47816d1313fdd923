package head

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
	"go.uber.org/zap"

	"github.com/callboard/callboard/internal/base/transport"
)

// raftStream carries raft over the head's one port.
type raftStream struct {
	net.Listener
	head *Head
	// refusals holds those that have been logged, since raft dials again and again.
	refusals sync.Map
}

func (s *raftStream) Addr() net.Addr { return advertised(s.head.address) }

// Accept makes a head that abstains seem to be down.
func (s *raftStream) Accept() (net.Conn, error) {
	for {
		conn, err := s.Listener.Accept()
		if err != nil || !s.head.abstains.Load() {
			return conn, err
		}
		_ = conn.Close()
	}
}

func (s *raftStream) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	conn, err := s.head.config.Credentials.DialRaft(ctx, string(address))
	if errors.Is(err, transport.ErrRefused) {
		if _, logged := s.refusals.LoadOrStore(string(address)+err.Error(), true); !logged {
			s.head.log.Warn("another head refuses this one", zap.String("head", string(address)), zap.Error(err))
		}
	}
	return conn, err
}

type advertised string

func (advertised) Network() string  { return "tcp" }
func (a advertised) String() string { return string(a) }

// patientNetwork keeps offering the log to a head that is down. Told of each failure, raft
// would back off for up to 10 s, and a head that had come back would be of no use for that long.
type patientNetwork struct {
	*raft.NetworkTransport
	raft atomic.Pointer[raft.Raft]
}

func (n *patientNetwork) AppendEntries(id raft.ServerID, target raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	heartbeat := request.PrevLogEntry == 0 && len(request.Entries) == 0
	for {
		err := n.NetworkTransport.AppendEntries(id, target, request, response)
		if err == nil || heartbeat || !n.leads(id, request.Term) {
			return err
		}
		time.Sleep(peerCheck)
	}
}

func (n *patientNetwork) leads(follower raft.ServerID, term uint64) bool {
	r := n.raft.Load()
	return r != nil && r.State() == raft.Leader && r.CurrentTerm() == term &&
		slices.ContainsFunc(r.GetConfiguration().Configuration().Servers, func(server raft.Server) bool { return server.ID == follower })
}
