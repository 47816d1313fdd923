package head

import (
	"strings"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/callboard/callboard/internal/base/retry"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/state"
)

// formatCheck is how often a leader asks whether the last head has been upgraded.
const formatCheck = 500 * time.Millisecond

// knownFormat takes a head that says nothing to know the first format alone.
func knownFormat(answer *rpc.Leadership) int { return max(int(answer.GetKnownFormat()), 1) }

// raiseFormat moves the cluster to this release's format, or returns the heads that have not said that they know it.
func (l *leader) raiseFormat() (older []string) {
	if l.state().Version == state.Version {
		return nil
	}
	l.changing.Lock()
	defer l.changing.Unlock()
	members := l.members()
	for i, answer := range l.askHeads(l.ctx, members, &rpc.LeaderRequest{}) {
		if answer == nil {
			older = append(older, members[i]+" does not answer")
		} else if knownFormat(answer) < state.Version {
			older = append(older, members[i]+" is Callboard "+answer.Release)
		}
	}
	if len(older) == 0 {
		if _, err := l.commit(state.Command{Version: state.Version}); err == nil {
			l.log.Info("all heads know a newer format, which the cluster writes from now on", zap.Int("format", state.Version))
		}
	}
	return older
}

func (l *leader) watchFormat() {
	for l.state().Version < state.Version && retry.Pause(l.ctx, formatCheck) {
		l.raiseFormat()
	}
}

// awaitFormat is for a command that the cluster's format cannot hold. A submission can be refused, but a run cannot do without its commands.
func (l *leader) awaitFormat(command state.Command) error {
	older := strings.Join(l.raiseFormat(), ", and ")
	switch {
	case older == "":
		return nil
	case command.Submit != nil:
		return status.Errorf(codes.FailedPrecondition,
			"the heads are being upgraded, and start nothing new until all know format %d: %s; upgrade each such head, or use remove-head", state.Version, older)
	}
	l.log.Warn("a run waits until all heads are upgraded", zap.String("run", command.Run), zap.String("heads", older))
	return l.await(l.ctx, func(cluster *state.State) (bool, error) { return cluster.Version == state.Version, nil })
}
