package head

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/raft"
	"github.com/sourcegraph/conc/iter"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/callboard/callboard/internal/headclient"
	"github.com/callboard/callboard/internal/wire/rpc"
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

// Join asks the cluster in Config.Join for a vote, unless this head has one. An
// earlier head at its address is removed first, since this one has forgotten what that one promised.
func (h *Head) Join(ctx context.Context) error {
	if len(h.config.Join) == 0 || !h.fresh && slices.Contains(h.members(), h.address) {
		return nil
	}
	err := headclient.New(h.config.Join, h.peers).Call(ctx, headclient.Election, func(leader rpc.HeadClient) error {
		_, err := leader.ChangeHeads(ctx, &rpc.ChangeHeadsRequest{Remove: h.address, Add: h.address})
		return err
	})
	if err != nil {
		return fmt.Errorf("--join: %w", headclient.Plain(err))
	}
	h.log.Info("joined the cluster")
	return nil
}

// ChangeHeads implements the gRPC service.
func (h *Head) ChangeHeads(ctx context.Context, request *rpc.ChangeHeadsRequest) (*rpc.Done, error) {
	if _, err := h.leading(); err != nil {
		return nil, err
	}
	members := h.members()
	if request.Add == "" && !slices.Contains(members, request.Remove) {
		return nil, status.Errorf(codes.NotFound, "%s is not a head; the heads are %v", request.Remove, members)
	}
	after := slices.DeleteFunc(slices.Clone(members), func(address string) bool { return address == request.Remove })
	if err := h.keepsQuorum(ctx, after); err != nil {
		return nil, err
	}
	if request.Add != "" {
		h.peers.Drop(request.Add) // its connection may be backing off from before it started
		if h.askHeads(ctx, []string{request.Add}, &rpc.LeaderRequest{})[0] == nil {
			return nil, status.Errorf(codes.FailedPrecondition, "the leader cannot reach %s; check its --listen and --advertise", request.Add)
		}
	}
	for i, answer := range h.askHeads(ctx, after, &rpc.LeaderRequest{}) {
		if request.Add != "" && answer.GetSelf() == request.Add {
			return nil, status.Errorf(codes.FailedPrecondition, "%s is the head that the cluster knows as %s; start it with --advertise %[2]s, on an empty data folder", request.Add, after[i])
		}
	}
	h.log.Info("changing the heads", zap.String("remove", request.Remove), zap.String("add", request.Add))
	var err error
	if slices.Contains(members, request.Remove) {
		err = h.raft.RemoveServer(raft.ServerID(request.Remove), 0, 0).Error()
	}
	if err == nil && request.Add != "" {
		err = h.raft.AddVoter(raft.ServerID(request.Add), raft.ServerAddress(request.Add), 0, 0).Error()
	}
	if err != nil {
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	return &rpc.Done{}, nil
}

func (h *Head) keepsQuorum(ctx context.Context, members []string) error {
	answers := h.askHeads(ctx, members, &rpc.LeaderRequest{})
	if up := len(slices.DeleteFunc(answers, func(answer *rpc.Leadership) bool { return answer == nil })); 2*up <= len(members) {
		return status.Errorf(codes.FailedPrecondition, "that would leave %d heads of which %d answer, which is no quorum; remove dead heads first, or add a new one", len(members), up)
	}
	return nil
}
