package headcmd

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/callboard/callboard/internal/base/transport/headclient"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

// echoTime covers a launcher that passes on a Ctrl-C which the terminal has sent here too.
const echoTime = 20 * time.Millisecond

// endingSignals returns those that ask a command to end. Under nohup, a closed terminal does not.
func endingSignals() []os.Signal {
	if signal.Ignored(syscall.SIGHUP) {
		return []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	}
	return []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP}
}

func catchSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, endingSignals()...)
	// Ctrl-C also ends a program that reads the output, such as tee, and the run must still be saved.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return signals
}

// stopOnSignals saves and ends the run. Only a further Ctrl-C ends it unsaved: terminals and batch systems repeat their signals.
func stopOnSignals(ctx context.Context, heads *headclient.Client, run string, signals <-chan os.Signal) {
	var first time.Time
	for {
		request := &rpc.StopRequest{Run: run}
		select {
		case <-ctx.Done():
			return
		case received := <-signals:
			switch {
			case first.IsZero():
				first, request.Checkpoint = time.Now(), received != syscall.SIGINT
				fmt.Fprintln(os.Stderr, "saving a checkpoint before stopping; Ctrl-C stops at once")
			case received == syscall.SIGINT && time.Since(first) > echoTime:
				request.AtOnce = true
			default:
				continue
			}
		}
		go func() {
			_ = heads.Call(ctx, 0, func(head rpc.HeadClient) error { // follow reports how the run ends
				_, err := head.Stop(ctx, request)
				return err
			})
		}()
	}
}
