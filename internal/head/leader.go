package head

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/sourcegraph/conc"
	"go.uber.org/zap"
	"google.golang.org/grpc/status"

	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/placement"
	"github.com/callboard/callboard/internal/head/state"
)

// leader is what a head knows and does during one term.
type leader struct {
	*Head
	ctx   context.Context
	term  uint64
	since time.Time

	liveness liveness

	// rosters has the *roster of each live run: its actors, as its controller knows them.
	rosters sync.Map
}

// lead returns when the term is over.
func (h *Head) lead(ctx context.Context) error {
	l := &leader{Head: h, ctx: ctx}
	// Once this entry is applied, so are all of earlier terms.
	term, err := l.commit(state.Command{Found: rand.Text(), Version: int(h.firstFormat.Load())})
	if err != nil {
		return err
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	l.term, l.since = term, time.Now()
	l.liveness = liveness{workers: map[string]sighting{}, drivers: map[string]time.Time{}}
	h.log.Info("this head leads", zap.Uint64("term", term))
	defer h.log.Info("this head no longer leads")

	l.raiseFormat()
	var loops conc.WaitGroup
	inherited := l.state().LastRun
	h.leader.Store(l)
	defer loops.Wait()
	defer h.leader.Store(nil)
	loops.Go(l.watchLiveness)
	loops.Go(l.watchFormat)
	layout, driven := int64(-1), 0
	_ = l.await(ctx, func(cluster *state.State) (bool, error) {
		if cluster.Layout == layout {
			return false, nil
		}
		layout = cluster.Layout
		for _, run := range cluster.SortedRuns() {
			// A run gets one runner in a term, since the ids of its requests must keep rising.
			if !run.Ended && run.Number > driven {
				loops.Go(func() { newRunner(l, run.ID).drive(run.Number <= inherited) })
			}
		}
		driven = cluster.LastRun
		for _, command := range placement.Commands(cluster) {
			if err := l.apply(command); err != nil {
				return false, err
			}
		}
		return false, nil
	})
	return nil
}

func (l *leader) state() *state.State {
	current, _ := l.machine.get()
	return current
}

// await calls check with the state, and again after each change, until it is done or the term or ctx ends.
func (l *leader) await(ctx context.Context, check func(*state.State) (done bool, err error)) error {
	for {
		current, changed := l.machine.get()
		if done, err := check(current); done || err != nil {
			return err
		}
		if err := l.sleep(ctx, changed); err != nil {
			return err
		}
	}
}

func (l *leader) sleep(ctx context.Context, until <-chan struct{}) error {
	select {
	case <-until:
		return nil
	case <-l.ctx.Done():
		return errNotLeader
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
}

// commit writes a command in the cluster's format, or in the command's own if that is newer.
func (l *leader) commit(command state.Command) (term uint64, err error) {
	command.Version, command.Time, command.Term = max(command.Version, l.state().Version), time.Now().UTC(), l.term
	entry, err := state.EncodeCommand(command)
	if err != nil {
		return 0, err
	}
	future := l.raft.Apply(entry, 0)
	if err := l.outcome(future); err != nil {
		return 0, err
	}
	return future.Response().(uint64), nil
}

// apply commits a command. It refuses a submission while heads are being upgraded. Otherwise it fails
// only if the term is over, when the command may still take effect.
func (l *leader) apply(command state.Command) error {
	term, err := l.commit(command)
	if errors.Is(err, state.ErrNeedsNewerFormat) {
		if err := l.awaitFormat(command); err != nil {
			return err
		}
		term, err = l.commit(command)
	}
	if err != nil || term != l.term {
		l.log.Debug("a command was not committed", zap.Error(err))
		return errNotLeader
	}
	return nil
}

// confirm makes sure that no other head has taken the lead unnoticed.
func (l *leader) confirm() error {
	if l.outcome(l.raft.VerifyLeader()) != nil || l.ctx.Err() != nil {
		return errNotLeader
	}
	return nil
}

type roster = watched[[]*rpc.ActorStatus]

func (l *leader) roster(run string) *roster {
	found, _ := l.rosters.LoadOrStore(run, &roster{})
	return found.(*roster)
}
