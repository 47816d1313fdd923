package head

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/hashicorp/raft"
	"github.com/sourcegraph/conc/iter"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/callboard/callboard/internal/base/wire/rpc"
)

const peerTimeout = time.Second

func (h *Head) members() (addresses []string) {
	for _, server := range h.raft.GetConfiguration().Configuration().Servers {
		addresses = append(addresses, string(server.Address))
	}
	slices.Sort(addresses)
	return addresses
}

// askHeads returns each head's answer, or nil for one that gives none in time.
func (h *Head) askHeads(ctx context.Context, addresses []string, request *rpc.LeaderRequest) []*rpc.Leadership {
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	return iter.Mapper[string, *rpc.Leadership]{MaxGoroutines: len(addresses)}.Map(addresses, func(address *string) *rpc.Leadership {
		if *address == h.address {
			answer, _ := h.Leader(ctx, request)
			return answer
		}
		answer, _ := rpc.NewHeadClient(h.peers.Conn(*address)).Leader(ctx, request)
		return answer
	})
}

// ChangeHeads implements the gRPC service.
func (h *Head) ChangeHeads(ctx context.Context, request *rpc.ChangeHeadsRequest) (*rpc.Done, error) {
	l, err := h.leading()
	if err != nil {
		return nil, err
	}
	h.changing.Lock()
	defer h.changing.Unlock()
	// A head without data relies on the answer that it is no member, so that must be committed.
	if h.outcome(h.raft.Barrier(0)) != nil {
		return nil, errNotLeader
	}
	members := h.members()
	after := slices.DeleteFunc(slices.Clone(members), func(address string) bool { return address == request.Remove })
	answers, name := h.askHeads(ctx, after, &rpc.LeaderRequest{}), cmp.Or(request.Add, request.Remove)
	if at := slices.IndexFunc(answers, func(answer *rpc.Leadership) bool { return answer != nil && answer.Self == name }); at >= 0 {
		return nil, status.Errorf(codes.FailedPrecondition, "%s is the head that the cluster knows as %s; start it with --advertise %[2]s, on an empty data folder", name, after[at])
	}
	if request.Add == "" && !slices.Contains(members, request.Remove) {
		return nil, status.Errorf(codes.NotFound, "%s is not a head; the heads are %v", request.Remove, members)
	}
	if up := len(slices.DeleteFunc(answers, func(answer *rpc.Leadership) bool { return answer == nil || answer.Abstains })); 2*up <= len(after) {
		return nil, status.Errorf(codes.FailedPrecondition, "that would leave %d heads of which %d answer, which is no quorum; remove dead heads first, or add a new one", len(after), up)
	}
	if request.Add != "" {
		if err := l.checkNewcomer(ctx, request.Add); err != nil {
			return nil, err
		}
	}
	h.log.Info("changing the heads", zap.String("remove", request.Remove), zap.String("add", request.Add))
	if slices.Contains(members, request.Remove) {
		err = h.outcome(h.raft.RemoveServer(raft.ServerID(request.Remove), 0, 0))
	}
	if err == nil && request.Add != "" {
		err = h.outcome(h.raft.AddVoter(raft.ServerID(request.Add), raft.ServerAddress(request.Add), 0, 0))
	}
	if err != nil {
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	return &rpc.Done{}, nil
}

func (l *leader) checkNewcomer(ctx context.Context, address string) error {
	l.peers.Drop(address) // its connection may be backing off from before it started
	switch answer, format := l.askHeads(ctx, []string{address}, &rpc.LeaderRequest{})[0], l.state().Version; {
	case answer == nil:
		return status.Errorf(codes.FailedPrecondition, "the leader cannot reach %s; check its --listen and --advertise", address)
	case knownFormat(answer) < format:
		return status.Errorf(codes.FailedPrecondition, "the cluster writes format %d, and %s (Callboard %s) reads only %d; upgrade that head", format, address, answer.Release, knownFormat(answer))
	}
	return nil
}
