package head

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/raft"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/callboard/callboard/internal/base/retry"
	"github.com/callboard/callboard/internal/base/transport/headclient"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/state"
)

// An empty data folder may be a lost one, whose votes and entries the other heads still count on.
// So a head without data abstains from raft until one of these holds:
//
//   - Every other head says that there has never been an election. Then there was nothing to forget.
//   - The others have committed a membership without it. Then its promises are void, and it is added as a stranger.
//   - It is one of two heads. Then the other has every committed entry.

const (
	// peerCheck is well under an election's time, so that the heads of a new cluster all form it before the first.
	peerCheck = 100 * time.Millisecond
	// joinNotice is how long a head waits before it says what for.
	joinNotice = 2 * time.Second
)

var errTooOld = errors.New("upgrade this head")

// takePlace returns once this head has a vote, or is to stay without one.
func (h *Head) takePlace(ctx context.Context) error {
	switch members := h.members(); {
	case slices.Equal(members, []string{h.address}):
		h.electAtOnce()
	case slices.Contains(members, h.address):
	case len(h.config.Join) > 0:
		if err := h.join(ctx, h.config.Join, headclient.Election); err != nil {
			return fmt.Errorf("--join: %w", headclient.Plain(err))
		}
	case len(members) == 0: // one that has been removed stays out
		return h.awaitPeers(ctx)
	}
	return nil
}

// awaitPeers keeps trying, since the other heads may start at any time.
func (h *Head) awaitPeers(ctx context.Context) error {
	for began, told := time.Now(), ""; ; {
		err := h.formOrJoin(ctx)
		if err == nil || errors.Is(err, errTooOld) {
			return err
		}
		if !retry.Pause(ctx, peerCheck) {
			return nil
		}
		if reason := headclient.Plain(err).Error(); reason != told && time.Since(began) > joinNotice {
			told = reason
			h.log.Warn("this head has no data, and waits for the others", zap.String("reason", reason))
		}
	}
}

func (h *Head) formOrJoin(ctx context.Context) error {
	peers := slices.Compact(slices.Sorted(slices.Values(append([]string{h.address}, h.config.Peers...))))
	var voters raft.Configuration
	var silent []string
	format := state.Version
	for i, answer := range h.askHeads(ctx, peers, &rpc.LeaderRequest{}) {
		switch {
		case answer == nil:
			h.peers.Drop(peers[i]) // so that no back-off hides its start
			silent = append(silent, fmt.Sprintf("%s does not answer (%v)", peers[i], cmp.Or(h.peers.DialError(peers[i]), context.DeadlineExceeded)))
		case !answer.BeforeFirstElection:
			return h.join(ctx, peers, joinNotice)
		}
		format = min(format, knownFormat(answer))
		voters.Servers = append(voters.Servers, raft.Server{ID: raft.ServerID(peers[i]), Address: raft.ServerAddress(peers[i])})
	}
	if len(silent) > 0 {
		return fmt.Errorf("a new cluster needs all of --peers, and %s", strings.Join(silent, ", and "))
	}
	h.firstFormat.Store(int32(format))
	if err := h.outcome(h.raft.BootstrapCluster(voters)); err != nil {
		return fmt.Errorf("forming a cluster: %w", err)
	}
	h.abstains.Store(false)
	if len(peers) == 1 {
		h.electAtOnce()
	}
	return nil
}

// join has a running cluster add this head, in place of any earlier one at its address.
func (h *Head) join(ctx context.Context, heads []string, patience time.Duration) error {
	for _, answer := range h.askHeads(ctx, heads, &rpc.LeaderRequest{}) {
		if format := answer.GetClusterFormat(); format > state.Version {
			return fmt.Errorf("the cluster writes format %d, and this release reads up to %d; %w", format, state.Version, errTooOld)
		}
		pair := answer.GetHeads()
		if len(pair) == 2 && !slices.ContainsFunc(append([]string{h.address}, heads...), func(head string) bool { return !slices.Contains(pair, head) }) {
			h.abstains.Store(false)
		}
	}
	err := headclient.New(heads, h.peers).Call(ctx, patience, func(leader rpc.HeadClient) error {
		if h.abstains.Load() {
			if _, err := leader.ChangeHeads(ctx, &rpc.ChangeHeadsRequest{Remove: h.address}); err != nil && status.Code(err) != codes.NotFound {
				return err
			}
			h.abstains.Store(false)
		}
		_, err := leader.ChangeHeads(ctx, &rpc.ChangeHeadsRequest{Remove: h.address, Add: h.address})
		return err
	})
	if errors.Is(err, headclient.ErrNoQuorum) {
		return fmt.Errorf("%w; a head without data has no vote, so start those that have theirs, or else empty every head's --data-dir and submit each run with --resume", err)
	} else if err != nil {
		return err
	}
	h.log.Info("joined the cluster")
	return nil
}
