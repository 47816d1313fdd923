package headcmd

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/callboard/callboard/internal/base/transport/headclient"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/cli"
	"github.com/callboard/callboard/internal/embedded"
	"github.com/callboard/callboard/internal/run/history"
	"github.com/callboard/callboard/internal/run/runfolder"
)

func evalCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "eval RUN[@STEP]", Short: "Run a run's evaluation on one of its checkpoints", Args: cobra.ExactArgs(1),
		Long: `Run a run's evaluation on one of its checkpoints, and print its metrics. STEP is
a number or best, by default the newest, and 0 for the weights before training.
It starts only the models that the evaluation needs, and leaves the run as it is.
With --head it runs on that cluster.`,
		Example: example("eval runs/first@best", "eval runs/first@20 --json", "eval runs/first --set evaluation.data.path=test.jsonl --out runs/test"),
	}
	sets, local, cluster := setFlag(cmd), embeddedFlags(cmd), remoteFlags(cmd)
	var to destination
	cmd.Flags().StringVar(&to.out, "out", "", "keep the evaluation's rows, metrics and logs in this `DIR`")
	asJSON := cmd.Flags().Bool("json", false, "print one JSON object of all metrics, with their ranges")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		saved, err := findSaved(cmd.Context(), args[0], cluster)
		if err == nil {
			err = to.check()
		}
		if err != nil {
			return err
		}
		if to.from = fmt.Sprint(saved.Out, "@", saved.Step); !cmd.Flags().Changed("head") {
			cluster = nil
		}
		return withSubmission(cmd, runfolder.ConfigFile(saved.Dir()), *sets, func(ctx context.Context, s *submission) error {
			metrics, err := evaluate(ctx, s, to, saved, local, cluster)
			switch {
			case err != nil:
				return err
			case *asJSON:
				_, err = fmt.Printf("%s\n", metrics)
				return err
			}
			table, values := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0), runfolder.Scalars(metrics)
			for _, name := range slices.Sorted(maps.Keys(values)) {
				if !slices.Contains([]string{"min", "max", "std", "max_length"}, path.Base(name)) {
					fmt.Fprintf(table, "%s\t%.6g\n", name, values[name])
				}
			}
			return table.Flush()
		})
	}
	return cmd
}

// evaluate is a run of its own, whose folder goes afterwards unless it was asked for or has a failure to show.
func evaluate(ctx context.Context, s *submission, to destination, saved runfolder.Saved, local *embedded.Options, cluster *remote) (metrics []byte, err error) {
	if s.file.Evaluation == nil {
		return nil, cli.Usagef("%s has no evaluation; give it one, as in --set 'evaluation={data: {path: FILE}, flow: [{call: MODEL.METHOD}]}'", saved.Out)
	}
	s.file.KeepEvaluation()
	noteScriptCopies(s.file)
	var last *rpc.RunStatus
	if s.request.Evaluate = true; to.out != "" {
		if name := runfolder.Occupied(to.out); name != "" {
			return nil, cli.Usagef("%s already holds %s; choose another --out", to.out, name)
		}
		s.request.Sets = append(s.request.Sets, "evaluation.save_rows=true")
		defer func() {
			if last.GetState() != history.Failed {
				saved.GiveBack(to.out)
			}
		}()
	} else {
		// In the run's own folder, it can hold on to the checkpoint. A cluster's head makes it.
		if to.out = runfolder.ScratchDir(saved.Out, s.request.Key); cluster == nil && os.Mkdir(to.out, 0o700) != nil {
			if to.out, err = os.MkdirTemp("", "callboard-eval-"); err != nil {
				return nil, err
			}
		}
		defer func() {
			if last.GetState() != history.Failed {
				_ = os.RemoveAll(to.out) // nothing in it is of any use
			}
		}()
	}
	if err := to.fill(s.request); err != nil {
		return nil, err
	}
	heads, response, end, err := s.sendAnywhere(ctx, local, cluster)
	if err != nil {
		return nil, err
	}
	defer end()
	last, err = watch(ctx, heads, response.Run, s.printer, func(update *rpc.RunUpdate) {
		s.printer.Show(&rpc.RunUpdate{Status: update.Status, Events: update.Events})
	})
	if err != nil { // there is nothing to save
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaderSilence)
		defer cancel()
		_ = heads.Call(ctx, 0, func(head rpc.HeadClient) error { // the first error says more
			_, err := head.Stop(ctx, &rpc.StopRequest{Run: response.Run, AtOnce: true})
			return err
		})
		return nil, err
	}
	if last.State != history.Succeeded {
		return nil, failure(last, "the evaluation "+pastTense(last.State), "its logs are in "+runfolder.LogDir(last.Out))
	}
	return last.Metrics, nil
}

// sendAnywhere submits to a cluster, or without one to an embedded one, which end closes.
func (s *submission) sendAnywhere(ctx context.Context, local *embedded.Options, cluster *remote) (_ *headclient.Client, _ *rpc.SubmitResponse, end func(), err error) {
	if cluster != nil {
		heads, err := s.packFor(ctx, cluster)
		if err != nil {
			return nil, nil, nil, err
		}
		response, err := s.send(ctx, heads)
		return heads, response, func() {}, err
	}
	if local.Snapshot, err = s.takeSnapshot(); err != nil {
		return nil, nil, nil, err
	}
	here, end, err := s.startHere(ctx, *local)
	if err != nil {
		return nil, nil, nil, err
	}
	response, err := s.send(ctx, here.Heads)
	if err != nil {
		end()
	}
	return here.Heads, response, end, err
}
