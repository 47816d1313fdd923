package headcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/signal"

	"github.com/spf13/cobra"

	"github.com/callboard/callboard/cluster"
	"github.com/callboard/callboard/internal/base/transport/headclient"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/cli"
	"github.com/callboard/callboard/internal/embedded"
)

var errInterrupted = errors.New("interrupted")

func setFlag(cmd *cobra.Command) *[]string {
	sets := cmd.Flags().StringArray("set", nil, "override a key of the file, as in models.policy.replicas=4 (`KEY=VALUE`); repeat for more")
	_ = cmd.RegisterFlagCompletionFunc("set", completeKeys) // fails only for an unknown flag
	return sets
}

func embeddedFlags(cmd *cobra.Command) *embedded.Options {
	var options embedded.Options
	cmd.Flags().IntVar(&options.Workers, "workers", 1, "start `N` workers on this machine")
	cmd.Flags().Var(cli.SimulatedGPUs{Count: &options.SimulateGPUs, Memory: &options.SimulatedGPUMemory},
		"simulate-gpus", "give each worker simulated GPUs in place of real ones: 8, or 8x80GiB (default size: an H100's)")
	cmd.Flags().Var((*cli.XIDs)(&options.HarmlessXIDs), "harmless-xids", "further XID errors that leave a GPU in use, such as 109,154")
	cmd.Flags().Var((*cli.Size)(&options.StoreSize), "store-size", "each worker's shared memory for batches and weights (default: 30% of the memory)")
	return &options
}

func startEmbedded(ctx context.Context, options *embedded.Options) (*embedded.Cluster, error) {
	if err := options.Validate(); err != nil {
		return nil, cli.Usagef("--workers: %w", err)
	}
	return embedded.Start(ctx, *options)
}

// withSubmission runs use under a context that ends on a signal.
func withSubmission(cmd *cobra.Command, path string, sets []string, use func(context.Context, *submission) error) error {
	ctx, stop := signal.NotifyContext(cmd.Context(), endingSignals()...)
	defer stop()
	feed := cli.FeedOf(cmd)
	feed.EndWithReader()
	s, err := newSubmission(ctx, path, sets)
	if err == nil {
		defer s.close()
		s.feed = feed
		if err = s.prepareLogs(cmd); err == nil {
			err = use(ctx, s)
		}
	}
	if _, explained := errors.AsType[cli.ExitError](err); err != nil && ctx.Err() != nil && (!explained || s == nil) {
		return errInterrupted
	}
	return err
}

func (s *submission) sendTo(ctx context.Context, cluster *remote) (*headclient.Client, *rpc.SubmitResponse, error) {
	heads, err := cluster.connect(ctx)
	if err != nil {
		return nil, nil, err
	}
	secret, err := cluster.access.Secret()
	if err == nil {
		err = s.pack(secret)
	}
	if err != nil {
		return nil, nil, err
	}
	response, err := s.send(ctx, heads)
	return heads, response, err
}

func checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "check FILE", Short: "Validate a pipeline and its data, and print its plan", Args: cobra.ExactArgs(1),
		Long: `Validate a pipeline and its data, and print its plan and the memory that it
needs. It takes no GPU, reads no weights and runs no set-up command. With --head
it checks against that cluster.`,
		Example: example("check quickstart.yaml", "check grpo.yaml --workers 2 --simulate-gpus 8x80GiB"),
	}
	sets, local, cluster := setFlag(cmd), embeddedFlags(cmd), remoteFlags(cmd)
	var to destination
	cmd.Flags().StringVar(&to.out, "out", "", "check that checkpoints fit where this `DIR` is or would be; nothing is written")
	cli.FeedFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := to.check(); err != nil {
			return err
		}
		return withSubmission(cmd, args[0], *sets, func(ctx context.Context, s *submission) (err error) {
			if to.out != "" {
				if err := to.fill(s.request); err != nil {
					return err
				}
			}
			var response *rpc.SubmitResponse
			if s.request.CheckOnly = true; !cmd.Flags().Changed("head") {
				if cmd.Flags().Changed("simulate-gpus") { // the workers stand for other machines, and nothing is stored
					local.StoreSize = cmp.Or(local.StoreSize, math.MaxInt64)
				}
				var here *embedded.Cluster
				if here, err = startEmbedded(ctx, local); err != nil {
					return err
				}
				defer here.Close()
				response, err = s.send(ctx, here.Heads)
			} else {
				_, response, err = s.sendTo(ctx, cluster)
			}
			if s.feed == nil {
				fmt.Print(response.GetPlan())
			}
			return err
		})
	}
	return cmd
}

func runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "run FILE", Short: "Run a pipeline on a cluster that is embedded in this command", Args: cobra.ExactArgs(1),
		Long: `Run a pipeline on a cluster that is embedded in this command. It works from a
snapshot of its code, so you can edit that while it runs.

Ctrl-C, SIGTERM or a closed terminal saves the run and stops it, for --resume.
A second Ctrl-C stops it at once.`,
		Example: example("run quickstart.yaml", "run quickstart.yaml --out runs/first --set steps=400 --resume"),
	}
	sets, local, web := setFlag(cmd), embeddedFlags(cmd), localHTTPFlags(cmd, httpUsage)
	to := destinationFlags(cmd, "the run's `DIR` (default: runs/NAME-TIME)")
	logsFlag(cmd)
	cli.FeedFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := to.check(); err != nil {
			return err
		}
		signals := catchSignals()
		return withSubmission(cmd, args[0], *sets, func(ctx context.Context, s *submission) (err error) {
			if to.out == "" {
				var release func()
				to.out, release = defaultOut(s.file.Name)
				defer release()
			}
			if err := to.fill(s.request); err != nil {
				return err
			}
			if local.Snapshot, err = s.takeSnapshot(); err != nil {
				return err
			}
			return runHere(ctx, s, local, web, signals)
		})
	}
	return cmd
}

func runHere(ctx context.Context, s *submission, options *embedded.Options, web *localHTTP, signals <-chan os.Signal) error {
	server, err := web.listen()
	if err != nil {
		return err
	}
	defer server.Close()
	here, end, err := s.startHere(ctx, *options)
	if err != nil {
		return err
	}
	defer end()
	response, err := s.send(ctx, here.Heads)
	if err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "writing to %s\n", s.request.Out)
	if server != nil {
		serveHead(server, here.Head(), cluster.Options{Token: here.Token})
		fmt.Fprintln(os.Stderr, "dashboard:", server.Link())
		defer fmt.Fprintf(os.Stderr, "the dashboard has ended with the run; to see it again: %s view %s\n", os.Args[0], s.request.Out)
	}

	// From here on a signal ends the run in good order, and this command follows it to its end.
	ctx, done := context.WithCancel(context.WithoutCancel(ctx))
	defer done()
	go stopOnSignals(ctx, here.Heads, response.Run, signals)
	return s.follow(ctx, here.Heads, response.Run)
}

func submitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "submit FILE --out DIR", Short: "Run a pipeline on a cluster, and follow it", Args: cobra.ExactArgs(1),
		Long: `Run a pipeline on a cluster, and follow it. Its code and small files are shipped
to the workers. The run outlives this command; with --resume, it is followed again.`,
		Example: example("submit grpo.yaml --out /shared/runs/first", "submit grpo.yaml --out /shared/runs/first --resume --detach"),
	}
	sets, cluster := setFlag(cmd), remoteFlags(cmd)
	to := destinationFlags(cmd, "the run's `DIR`, on storage that all heads and workers see")
	logsFlag(cmd)
	detach := cmd.Flags().Bool("detach", false, "print the run's id and exit")
	_ = cmd.MarkFlagRequired("out") // fails only for an unknown flag
	cli.FeedFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := to.check(); err != nil {
			return err
		}
		return withSubmission(cmd, args[0], *sets, func(ctx context.Context, s *submission) error {
			if err := to.fill(s.request); err != nil {
				return err
			}
			heads, response, err := s.sendTo(ctx, cluster)
			if err != nil {
				return err
			}
			if *detach {
				fmt.Println(response.Run)
				return nil
			}
			fmt.Fprintf(os.Stderr, "run %s writes to %s\n", response.Run, s.request.Out)
			if err = s.follow(ctx, heads, response.Run); ctx.Err() != nil {
				return cli.ExitError{Code: cli.Failed, Err: fmt.Errorf("no longer following; the run goes on until '%s'", cli.Hint("cancel", response.Run))}
			}
			return err
		})
	}
	return cmd
}
