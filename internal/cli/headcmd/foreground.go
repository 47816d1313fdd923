package headcmd

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/sourcegraph/conc"
	"github.com/spf13/cobra"

	"github.com/callboard/callboard/internal/base/suggest"
	"github.com/callboard/callboard/internal/base/transport/headclient"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/cli"
	"github.com/callboard/callboard/internal/cli/headcmd/debugger"
	"github.com/callboard/callboard/internal/embedded"
	"github.com/callboard/callboard/internal/run/logfile"
	"github.com/callboard/callboard/internal/run/runfolder"
)

// startHere starts an embedded cluster whose actors can stop at breakpoints, until ctx ends. The caller calls end.
func (s *submission) startHere(ctx context.Context, options embedded.Options) (_ *embedded.Cluster, end func(), _ error) {
	desk, err := debugger.Open()
	if err != nil {
		return nil, nil, err
	}
	options.Env = []string{desk.Env()}
	here, err := startEmbedded(ctx, &options)
	if err != nil {
		desk.Close()
		return nil, nil, err
	}
	context.AfterFunc(ctx, desk.Close)
	desk.Serve(func() func() {
		resume, redraw := here.Pause(), s.printer.Hold()
		return func() {
			redraw()
			resume()
		}
	}, func() { _ = syscall.Kill(os.Getpid(), syscall.SIGINT) }) // a process may signal itself
	return here, func() {
		desk.Close()
		here.Close()
	}, nil
}

const logsFlagName = "logs"

func logsFlag(cmd *cobra.Command) {
	cmd.Flags().StringSlice(logsFlagName, nil, "show what this `MODEL`'s actors print, as they do; repeat for more")
}

// prepareLogs takes the models of --logs, with their rewards, and notes where the logs of any earlier attempts end.
func (s *submission) prepareLogs(cmd *cobra.Command) error {
	wanted, _ := cmd.Flags().GetStringSlice(logsFlagName) // a command without it wants none
	var names []string
	for _, model := range s.file.Models {
		if names = append(names, model.Name); slices.Contains(wanted, model.Name) || model.PartOf != "" && slices.Contains(wanted, model.PartOf) {
			s.logs = append(s.logs, &rpc.LogsRequest{Model: model.Name, Follow: true, Offsets: map[string]int64{}})
		}
	}
	for _, name := range wanted {
		if !slices.Contains(names, name) {
			return cli.Usagef("--logs: the pipeline has no model %q; %s", name, suggest.Hint(name, names))
		}
	}
	return nil
}

// skipOldLogs has --logs begin where the logs in the run folder end now, as far as that is to be seen from here.
func (s *submission) skipOldLogs() {
	dir := runfolder.LogDir(s.request.Out)
	for _, request := range s.logs {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if !strings.HasPrefix(entry.Name(), request.Model+".") {
				continue
			}
			if log, err := logfile.Open(filepath.Join(dir, entry.Name())); err == nil {
				request.Offsets[entry.Name()] = log.End()
				_ = log.Close() // it was only read
			}
		}
	}
}

// showLogs prints those of --logs until the run or ctx has ended. The caller waits for that.
func (s *submission) showLogs(ctx context.Context, heads *headclient.Client, run string) *conc.WaitGroup {
	var showing conc.WaitGroup
	for _, request := range s.logs {
		request.Run = run
		showing.Go(func() { _ = printLogs(ctx, heads, followPatience, request, s.printer) }) // follow says why a run cannot be followed
	}
	return &showing
}
