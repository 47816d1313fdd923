package headcmd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/callboard/callboard/cluster"
	"github.com/callboard/callboard/internal/base/transport/headclient"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

func runsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "runs", Short: "List a cluster's runs", Args: cobra.NoArgs, Example: example("runs", "runs --json")}
	remote := remoteFlags(cmd)
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		status, err := probe(cmd.Context(), remote, 0, 0)
		switch {
		case err != nil:
			return err
		case status.State != cluster.Healthy && status.State != cluster.Degraded:
			return exitFor(status, errors.New(strings.Join(status.Problems, "; ")))
		case *asJSON:
			return printJSON(status.Runs)
		}
		printRuns(status.Runs)
		return nil
	}
	return cmd
}

func cancelCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "cancel RUN", Short: "Save a run and end it, and wait until its actors are gone", Args: cobra.ExactArgs(1),
		Example: example("cancel r1", "cancel r1 --now"),
	}
	remote := remoteFlags(cmd)
	cmd.ValidArgsFunction = completeFromCluster(remote, runChoices)
	checkpoint := cmd.Flags().Bool("checkpoint", false, "end it as stopped, and wait for its step even where actors have to be restarted")
	now := cmd.Flags().Bool("now", false, "end it at once, and lose the steps since its last checkpoint")
	cmd.MarkFlagsMutuallyExclusive("checkpoint", "now")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return remote.call(cmd.Context(), func(head rpc.HeadClient) error {
			run, err := head.Stop(cmd.Context(), &rpc.StopRequest{Run: args[0], Checkpoint: *checkpoint, AtOnce: *now})
			if err == nil {
				fmt.Printf("%s %s after step %d; its last checkpoint is of step %d\n", run.Id, pastTense(run.State), run.Step, run.Checkpoint)
			}
			return err
		})
	}
	return cmd
}

func logsCommand() *cobra.Command {
	request := &rpc.LogsRequest{Offsets: map[string]int64{}}
	cmd := &cobra.Command{
		Use: "logs RUN", Short: "Print what a run's actors have logged", Args: cobra.ExactArgs(1),
		Long:    "Print what a run's actors have logged. Each line starts with MODEL.REPLICA.RANK.",
		Example: example("logs r1 --follow", "logs r1 --model trainer --rank 0"),
	}
	remote := remoteFlags(cmd)
	cmd.ValidArgsFunction = completeFromCluster(remote, runChoices)
	cmd.Flags().BoolVarP(&request.Follow, "follow", "f", false, "go on until the run ends")
	cmd.Flags().StringVar(&request.Model, "model", "", "only the model of this `NAME`")
	replica, rank := cmd.Flags().Int32("replica", 0, "only replica `N`"), cmd.Flags().Int32("rank", 0, "only rank `N` of each replica")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if request.Run = args[0]; cmd.Flags().Changed("replica") {
			request.Replica = replica
		}
		if cmd.Flags().Changed("rank") {
			request.Rank = rank
		}
		heads, err := remote.connect(cmd.Context())
		if err != nil {
			return err
		}
		return printLogs(cmd.Context(), heads, headclient.Election, request, os.Stdout)
	}
	return cmd
}

func printLogs(ctx context.Context, heads *headclient.Client, patience time.Duration, request *rpc.LogsRequest, out io.Writer) error {
	lines := lineLabeller{}
	defer lines.flush(out)
	return heads.Call(ctx, patience, func(head rpc.HeadClient) error {
		stream, err := head.Logs(ctx, request)
		for err == nil {
			var chunk *rpc.LogChunk
			if chunk, err = stream.Recv(); err == nil {
				request.Offsets[chunk.Name] += int64(len(chunk.Data)) + chunk.Skipped // for the next leader to go on from
				lines.write(out, strings.TrimSuffix(chunk.Name, ".log"), chunk.Data)
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	})
}

// lineLabeller prints whole lines behind the name of their source, and holds back unfinished ones.
type lineLabeller map[string][]byte

func (l lineLabeller) write(out io.Writer, source string, data []byte) {
	const maxUnfinished = 1 << 20
	data, l[source] = append(l[source], data...), nil
	var text []byte
	for line := range bytes.Lines(data) {
		if !bytes.HasSuffix(line, []byte("\n")) && len(line) < maxUnfinished {
			l[source] = line
		} else {
			text = fmt.Appendf(text, "[%s] %s\n", source, bytes.TrimSuffix(line, []byte("\n")))
		}
	}
	_, _ = out.Write(text)
}

func (l lineLabeller) flush(out io.Writer) {
	for _, source := range slices.Sorted(maps.Keys(l)) {
		if len(l[source]) > 0 {
			l.write(out, source, []byte("\n"))
		}
	}
}
