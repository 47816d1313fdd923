package headcmd

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/callboard/callboard/internal/base/transport/headclient"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/cli/headcmd/progress"
)

const (
	// leaderSilence is several of the pulses that a leader sends on a quiet stream.
	leaderSilence = 3 * time.Second
	// followPatience is how long a follower waits for the heads to come back.
	followPatience = 5 * time.Minute
)

// follow shows a run's progress until it ends, across changes of leader. It returns its last status, if it has ended, and its outcome.
func (s *submission) follow(ctx context.Context, heads *headclient.Client, run string) (*rpc.RunStatus, error) {
	s.printer.Begin()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	printer, relay, logs := s.printer, relay{feed: s.feed}, s.showLogs(ctx, heads, run)
	last, err := watch(ctx, heads, run, printer, func(update *rpc.RunUpdate) {
		printer.Show(update)
		relay.pass(update, printer.Line(update.Status.Steps))
	})
	if err != nil {
		return nil, err
	}
	logs.Wait()
	progress.Summarize(os.Stderr, last.Timing)
	for _, symptom := range last.Symptoms {
		fmt.Fprintln(os.Stderr, "notice:", progress.Printable(symptom))
	}
	err = outcome(last)
	relay.end(last, err)
	return last, err
}

// followHere is for a run that ends with this command. A signal ends it in good order, and it is followed to that end.
func (s *submission) followHere(ctx context.Context, heads *headclient.Client, run string, signals <-chan os.Signal) (*rpc.RunStatus, error) {
	ctx, done := context.WithCancel(context.WithoutCancel(ctx))
	defer done()
	go stopOnSignals(ctx, heads, run, signals)
	return s.follow(ctx, heads, run)
}

// watch hands a run's updates to show, and returns its last status.
func watch(ctx context.Context, heads *headclient.Client, run string, printer *progress.Printer, show func(*rpc.RunUpdate)) (last *rpc.RunStatus, _ error) {
	watch := func(head rpc.HeadClient) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		frozen := time.AfterFunc(leaderSilence, cancel)
		defer frozen.Stop()
		stream, err := head.Watch(ctx, &rpc.WatchRequest{Run: run, AfterEvent: printer.LastEvent()})
		for err == nil && !last.GetEnded() {
			var update *rpc.RunUpdate
			if update, err = stream.Recv(); err == nil && frozen.Stop() {
				last = update.Status
				show(update)
				frozen.Reset(leaderSilence)
			}
		}
		if err != nil && !frozen.Stop() {
			return status.Error(codes.Unavailable, "it has gone silent")
		}
		return err
	}
	err := heads.Call(ctx, headclient.Election, watch)
	if headclient.IsTransient(err) && ctx.Err() == nil {
		printer.Close()
		fmt.Fprintf(os.Stderr, "%v; the run waits for them, and this command does for %s\n", err, followPatience)
		err = heads.Call(ctx, followPatience, watch)
	}
	printer.Close()
	return last, err
}

// terminalWidth returns the columns of standard error, or 0 if it is no terminal that a line can be redrawn on.
func terminalWidth() int {
	size, err := unix.IoctlGetWinsize(int(os.Stderr.Fd()), unix.TIOCGWINSZ)
	if err != nil || os.Getenv("TERM") == "dumb" {
		return 0
	}
	return cmp.Or(int(size.Col), 80)
}
