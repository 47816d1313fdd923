package headcmd

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/callboard/callboard/internal/headclient"
	"github.com/callboard/callboard/internal/wire/rpc"
)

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
	return signals
}

func stopOnSignals(ctx context.Context, heads *headclient.Client, run string, signals <-chan os.Signal) {
	for first := true; ; first = false {
		select {
		case <-ctx.Done():
			return
		case received := <-signals:
			request := &rpc.StopRequest{Run: run, Checkpoint: first && received == syscall.SIGTERM}
			if request.Checkpoint {
				fmt.Fprintln(os.Stderr, "saving a checkpoint before stopping; another signal stops at once")
			}
			go func() {
				_ = heads.Call(ctx, 0, func(head rpc.HeadClient) error { // follow reports how the run ends
					_, err := head.Stop(ctx, request)
					return err
				})
			}()
		}
	}
}
