package headcmd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/callboard/callboard/internal/base/transport"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/cli"
)

const pingTimeout = 4 * time.Second

func pingCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "ping ADDR", Short: "Ask one head or worker whether it is up, as a probe does", Args: cobra.ExactArgs(1),
		Long: `Ask one head or worker whether it is up, whatever the state of the others.

It exits with 0 if the process answers, and 3 if it does not within 4 s or refuses the token.
With --ready it exits with 1 for a head that has not caught up with a leader, and a worker that has not joined.`,
		Example: example("ping 127.0.0.1:7401", "ping --ready 127.0.0.1:7411"),
	}
	var access transport.Access
	cli.AccessFlags(cmd.Flags(), &access)
	mustBeReady := cmd.Flags().Bool("ready", false, "fail unless it is part of a working cluster")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		address := args[0]
		if _, _, err := net.SplitHostPort(address); err != nil {
			return cli.Usagef("%q is not of the form HOST:PORT", address)
		}
		credentials, err := access.Load(false)
		if err != nil {
			return cli.Usage(err)
		}
		pool := transport.NewPool(credentials.Dial)
		defer pool.Close()
		ctx, cancel := context.WithTimeout(cmd.Context(), pingTimeout)
		defer cancel()
		ready, words, err := readiness(ctx, pool.Conn(address))
		if err != nil {
			if cause := pool.DialError(address); cause != nil {
				err = cause
			} else if ctx.Err() != nil {
				err = errors.New("it is silent")
			}
			return cli.ExitError{Code: cli.Unreachable, Err: fmt.Errorf("%s does not answer: %w", address, err)}
		}
		fmt.Println(address, "is", words)
		if *mustBeReady && !ready {
			return cli.ExitError{Code: cli.Failed}
		}
		return nil
	}
	return cmd
}

func readiness(ctx context.Context, conn grpc.ClientConnInterface) (ready bool, words string, _ error) {
	head, err := rpc.NewHeadClient(conn).Leader(ctx, &rpc.LeaderRequest{CheckLag: true})
	switch {
	case err == nil && head.Abstains:
		return false, "a head without data, which waits for the others", nil
	case err == nil && head.Leader == "":
		return false, "a head that knows no leader", nil
	case err == nil && head.Lags:
		return false, "a head that has not caught up with its leader, " + head.Leader, nil
	case err == nil:
		return true, "a head whose leader is " + head.Leader, nil
	case status.Code(err) != codes.Unimplemented:
		return false, "", err
	}
	worker, err := grpc_health_v1.NewHealthClient(conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{})
	if worker.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING {
		return false, "a worker that has not joined", err
	}
	return true, "a worker that has joined", nil
}
