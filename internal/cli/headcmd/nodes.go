package headcmd

import (
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/callboard/callboard/cluster"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/cli"
)

func execCommand() *cobra.Command {
	var command cluster.Command
	cmd := &cobra.Command{
		Use: "exec -- 'SHELL COMMAND'", Short: "Run a shell command on workers, in parallel", Args: cobra.MinimumNArgs(1),
		Long: `Run a shell command on workers, in parallel, in each one's data folder.

Each line of the last try's output is printed behind its worker's address.`,
		Example: example("exec -- 'nvidia-smi -L'", "exec --on rack=a --retries 2 --timeout 5m -- 'pip install peft'"),
	}
	remote := remoteFlags(cmd)
	cmd.Flags().Var((*cli.Labels)(&command.On), "on", "only on workers with this label; repeat for more")
	cmd.Flags().IntVar(&command.Retries, "retries", 0, "try `N` more times after a failure")
	cmd.Flags().DurationVar(&command.Timeout, "timeout", 10*time.Minute, "kill a try, with all its children, after this long; 0 is never")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if command.Run = strings.Join(args, " "); command.Retries < 0 || command.Timeout < 0 {
			return cli.Usagef("--retries and --timeout cannot be negative")
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
		defer stop()
		options, err := remote.options()
		if err != nil {
			return err
		}
		client, err := cluster.Connect(ctx, options)
		if err != nil {
			return err
		}
		defer client.Close()
		results, err := client.Exec(ctx, command)
		if err != nil {
			return err
		}
		return printResults(results)
	}
	return cmd
}

func printResults(results []cluster.CommandResult) error {
	failed := 0
	for _, result := range results {
		for line := range strings.Lines(string(result.Stdout)) {
			fmt.Printf("[%s] %s\n", result.Worker, strings.TrimSuffix(line, "\n"))
		}
		for line := range strings.Lines(string(result.Stderr)) {
			fmt.Fprintf(os.Stderr, "[%s] %s\n", result.Worker, strings.TrimSuffix(line, "\n"))
		}
		outcome := "ok"
		if result.Err != nil {
			outcome, failed = result.Err.Error(), failed+1
		}
		fmt.Printf("%s: %s (tries: %d)\n", result.Worker, outcome, result.Tries)
	}
	if failed > 0 {
		return fmt.Errorf("the command failed on %d of %d workers", failed, len(results))
	}
	return nil
}

func drainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "drain NODE", Short: "Move all actors off a worker, losing no step", Args: cobra.ExactArgs(1),
		Long: `Move all actors off a worker, losing no step: its runs save a checkpoint first.
It gets no more work until it is restarted. A worker that is lost is forgotten.`,
		Example: example("drain 10.0.0.7:7411"),
	}
	remote := remoteFlags(cmd)
	cmd.ValidArgsFunction = completeFromCluster(remote, workerChoices)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return remote.call(cmd.Context(), func(head rpc.HeadClient) error {
			_, err := head.Drain(cmd.Context(), &rpc.DrainRequest{Node: args[0]})
			if err == nil {
				fmt.Println(args[0], "is drained")
			}
			return err
		})
	}
	return cmd
}

func removeHeadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "remove-head ADDR", Short: "Take a head's vote away, before or after stopping it for good", Args: cobra.ExactArgs(1),
		Example: example("remove-head head3:7401"),
	}
	remote := remoteFlags(cmd)
	cmd.ValidArgsFunction = completeFromCluster(remote, headChoices)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return remote.call(cmd.Context(), func(head rpc.HeadClient) error {
			_, err := head.ChangeHeads(cmd.Context(), &rpc.ChangeHeadsRequest{Remove: args[0]})
			if err == nil {
				fmt.Println(args[0], "is no longer a head")
			}
			return err
		})
	}
	return cmd
}
