package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/callboard/callboard/internal/base/transport/headclient"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

// Command is a shell command for workers.
type Command struct {
	Run string
	// On chooses the workers that have all of these labels.
	On map[string]string
	// Retries is the number of tries after the first.
	Retries int
	// Timeout bounds each try, and kills its whole process tree. 0 is no bound.
	Timeout time.Duration
}

// CommandResult is how a command went on one worker.
type CommandResult struct {
	Worker string
	Tries  int
	// The rest is of the last try. ExitCode is -1 if that did not end by itself.
	ExitCode int
	// Stdout and Stderr keep their first and last 32 KiB.
	Stdout, Stderr []byte
	// Err is nil if it succeeded.
	Err error
}

// Exec runs a command on all chosen workers at once, and returns a result for
// each, by address. It is not repeated if the leader is lost meanwhile.
func (c *Client) Exec(ctx context.Context, command Command) ([]CommandResult, error) {
	var response *rpc.ExecResponse
	err := c.onLeader(ctx, func(head rpc.HeadClient) error {
		_, err := head.Status(ctx, &rpc.StatusRequest{}) // waits out an election, as Exec itself must not
		return err
	})
	if err == nil {
		err = c.heads.Once(ctx, func(head rpc.HeadClient) (err error) {
			response, err = head.Exec(ctx, &rpc.Command{Shell: command.Run, On: command.On, Retries: int32(command.Retries), TimeoutMs: roundUpToMilliseconds(command.Timeout)})
			return err
		})
	}
	var results []CommandResult
	for _, r := range response.GetResults() {
		result := CommandResult{Worker: r.Node, Tries: int(r.Tries), ExitCode: int(r.ExitCode), Stdout: r.Stdout, Stderr: r.Stderr}
		if r.Error != "" {
			result.Err = errors.New("the command " + r.Error)
		}
		results = append(results, result)
	}
	return results, headclient.Plain(err)
}

func roundUpToMilliseconds(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }
