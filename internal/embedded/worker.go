package embedded

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"go.uber.org/zap/zapcore"

	"github.com/callboard/callboard/internal/base/program"
	"github.com/callboard/callboard/internal/base/retry"
	"github.com/callboard/callboard/internal/base/transport"
	"github.com/callboard/callboard/internal/worker"
)

const (
	workerRole = "worker"
	// exitPatience is how long a worker gets to stop before it is killed.
	exitPatience = 10 * time.Second
)

func init() {
	program.Become(workerRole, func() int {
		if err := workerMain(); err != nil {
			fmt.Fprintln(os.Stderr, "callboard worker:", err)
			return 1
		}
		return 0
	})
}

// workerLaunch reaches a worker on its standard input, where no other process can read the token.
type workerLaunch struct {
	Token  string
	Config worker.Config
	env    []string
}

// workerMain serves until its standard input closes, as it does however its parent ends.
func workerMain() error {
	program.CollectSeldom()
	// A signal to the whole job is the parent's to act on.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	var launch workerLaunch
	err := json.NewDecoder(os.Stdin).Decode(&launch)
	if err == nil {
		launch.Config.Credentials, err = transport.FromToken(launch.Token)
	}
	if err != nil {
		return err
	}
	launch.Config.Logger = program.NewLogger(os.Stderr, zapcore.ErrorLevel)
	w, err := worker.Start(launch.Config)
	if err != nil {
		return err
	}
	defer w.Close()
	fmt.Println(w.Address())
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

var errWorkerDied = errors.New("a local worker died")

// keepRunning does for a local worker what an operator's service manager would, until ctx ends.
func (l *workerLaunch) keepRunning(ctx context.Context) error {
	policy := retry.Policy{Delay: 20 * time.Millisecond, MaxDelay: time.Second, Retryable: func(err error) bool { return errors.Is(err, errWorkerDied) }}
	return policy.Do(ctx, func() error { return l.run(ctx) })
}

func (l *workerLaunch) run(ctx context.Context) error {
	cmd := exec.CommandContext(ctx, program.Executable())
	cmd.Args, cmd.Env, cmd.Stderr = []string{"callboard-worker"}, slices.Concat(os.Environ(), l.env, []string{program.RoleEnv(workerRole)}), os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	cmd.Cancel, cmd.WaitDelay = stdin.Close, exitPatience
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("starting a local worker: %w", err)
	}
	// The head notices at once when a worker comes back at its old address.
	restart := l.Config.Listen != loopback
	if err = json.NewEncoder(stdin).Encode(l); err == nil {
		_, err = fmt.Fscanln(stdout, &l.Config.Listen)
	}
	if exit := cmd.Wait(); err != nil && !restart {
		return fmt.Errorf("a local worker did not start: %w", errors.Join(exit, err))
	}
	return errWorkerDied
}
