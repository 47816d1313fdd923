package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/callboard/callboard/internal/base/retry"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/worker/supervise"
)

// keptOutputBytes is how much is kept from each end of a command's output.
const keptOutputBytes = 32 << 10

// Exec implements the gRPC service.
func (w *Worker) Exec(ctx context.Context, command *rpc.Command) (*rpc.CommandResult, error) {
	return w.runShell(ctx, command, w.config.DataDir), nil
}

// runShell runs a command until it succeeds or has no try left, and reports the last try.
func (w *Worker) runShell(ctx context.Context, command *rpc.Command, dir string) *rpc.CommandResult {
	log := w.log.With(zap.String("command", command.Shell))
	log.Info("running a shell command")
	result := &rpc.CommandResult{Node: w.address}
	policy := retry.Policy{
		Tries: int(max(command.Retries, 0)) + 1, Delay: 250 * time.Millisecond, MaxDelay: 10 * time.Second,
		OnRetry: func(err error, wait time.Duration) {
			log.Warn("a shell command failed and is tried again", zap.Error(err), zap.Duration("after", wait))
		},
	}
	err := policy.Do(ctx, func() error {
		result.Tries++
		return tryShell(ctx, command, dir, result)
	})
	if err != nil {
		result.Error = wire.Text(err.Error())
	}
	log.Info("a shell command ended", zap.Int32("tries", result.Tries), zap.Int32("exit_code", result.ExitCode), zap.Error(err))
	return result
}

func tryShell(ctx context.Context, command *rpc.Command, dir string, result *rpc.CommandResult) error {
	if timeout := time.Duration(command.TimeoutMs) * time.Millisecond; timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, fmt.Errorf("timed out after %s", timeout))
		defer cancel()
	}
	var stdout, stderr boundedOutput
	result.ExitCode = -1
	shell, err := supervise.Start(supervise.Spec{
		Path: "/bin/sh", Args: []string{"sh", "-c", command.Shell}, Env: inheritedEnv(), Dir: dir, Stdout: &stdout, Stderr: &stderr,
	})
	if err != nil {
		return err
	}
	stop := context.AfterFunc(ctx, shell.Kill)
	exit := shell.Wait()
	result.Stdout, result.Stderr = stdout.bytes(), stderr.bytes()
	if !stop() && exit.Signal != 0 {
		return fmt.Errorf("%w, and was killed with its children", context.Cause(ctx))
	}
	if result.ExitCode = int32(exit.ShellCode()); result.ExitCode != 0 {
		return errors.New(exit.String())
	}
	return nil
}

// boundedOutput keeps the start and the end of what is written to it.
type boundedOutput struct {
	head, tail []byte
	dropped    int
}

func (b *boundedOutput) Write(data []byte) (int, error) {
	room := min(keptOutputBytes-len(b.head), len(data))
	b.head, b.tail = append(b.head, data[:room]...), append(b.tail, data[room:]...)
	if excess := len(b.tail) - keptOutputBytes; excess > 0 {
		b.tail, b.dropped = b.tail[excess:], b.dropped+excess
	}
	return len(data), nil
}

func (b *boundedOutput) bytes() []byte {
	if b.dropped > 0 {
		b.head = fmt.Appendf(b.head, "\n[%d bytes left out; the limit is %d]\n", b.dropped, 2*keptOutputBytes)
	}
	return append(b.head, b.tail...)
}
