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
	"github.com/callboard/callboard/internal/monitor/dashboard"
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
	sweep, _ := cmd.Flags().GetStringArray(sweepName) // not every command has it
	s, err := newSubmission(ctx, path, sets, sweep)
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

// packFor returns a client of the cluster, with what is to be shipped there ready.
func (s *submission) packFor(ctx context.Context, cluster *remote) (*headclient.Client, error) {
	heads, err := cluster.connect(ctx)
	if err != nil {
		return nil, err
	}
	secret, err := cluster.access.Secret()
	if err == nil {
		err = s.pack(secret)
	}
	return heads, err
}

func (s *submission) check(ctx context.Context, heads *headclient.Client) (err error) {
	var plan string
	if s.request.CheckOnly = true; s.variants == nil {
		var response *rpc.SubmitResponse
		response, err = s.send(ctx, heads)
		plan = response.GetPlan()
	} else if plan, err = s.checkSweep(ctx, heads); err == nil {
		plan += fmt.Sprintf("\nthat is the plan of %s; all %d runs pass\n", s.variants[0].Label, len(s.variants))
		s.feed.Send("plan", cli.Record{"text": plan})
	}
	if s.feed == nil && err == nil {
		fmt.Print(plan)
	}
	return err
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
	sweepFlag(cmd)
	cli.FeedFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := to.check(); err != nil {
			return err
		}
		return withSubmission(cmd, args[0], *sets, func(ctx context.Context, s *submission) error {
			if to.out != "" {
				if err := to.fill(s.request); err != nil {
					return err
				}
			}
			if cmd.Flags().Changed("head") {
				heads, err := s.packFor(ctx, cluster)
				if err != nil {
					return err
				}
				return s.check(ctx, heads)
			}
			if cmd.Flags().Changed("simulate-gpus") { // the workers stand for other machines, and nothing is stored
				local.StoreSize = cmp.Or(local.StoreSize, math.MaxInt64)
			}
			here, err := startEmbedded(ctx, local)
			if err != nil {
				return err
			}
			defer here.Close()
			return s.check(ctx, here.Heads)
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
		Example: example("run quickstart.yaml", "run quickstart.yaml --out runs/first --set steps=400 --resume", "run quickstart.yaml --out runs/seeds --sweep seed=1,2,3"),
	}
	sets, local, web := setFlag(cmd), embeddedFlags(cmd), localHTTPFlags(cmd, httpUsage)
	to := destinationFlags(cmd, "the run's `DIR` (default: runs/NAME-TIME)")
	logsFlag(cmd)
	sweepFlag(cmd)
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
	var response *rpc.SubmitResponse
	if s.variants == nil {
		if response, err = s.send(ctx, here.Heads); err != nil {
			return err
		}
	}
	fmt.Fprintf(os.Stderr, "writing to %s\n", s.request.Out)
	if server != nil {
		ending := dashboard.NewEnding()
		defer ending.Await()
		serveHead(server, here.Head(), cluster.Options{Token: here.Token}, ending)
		fmt.Fprintln(os.Stderr, "dashboard:", server.Link())
		defer fmt.Fprintf(os.Stderr, "the dashboard has ended with the run; to see it again: %s view %s\n", os.Args[0], s.request.Out)
	}
	if s.variants != nil {
		return s.runSweep(ctx, here.Heads, signals)
	}
	_, err = s.followHere(ctx, here.Heads, response.Run, signals)
	return err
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
	sweepFlag(cmd)
	cli.FeedFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := to.check(); err != nil {
			return err
		}
		return withSubmission(cmd, args[0], *sets, func(ctx context.Context, s *submission) error {
			if err := to.fill(s.request); err != nil {
				return err
			}
			heads, err := s.packFor(ctx, cluster)
			if err != nil {
				return err
			}
			if s.variants != nil {
				return s.submitSweep(ctx, heads, *detach)
			}
			response, err := s.send(ctx, heads)
			if err != nil {
				return err
			}
			if *detach {
				fmt.Println(response.Run)
				return nil
			}
			fmt.Fprintf(os.Stderr, "run %s writes to %s\n", response.Run, s.request.Out)
			if _, err = s.follow(ctx, heads, response.Run); ctx.Err() != nil {
				return cli.ExitError{Code: cli.Failed, Err: fmt.Errorf("no longer following; the run goes on until '%s'", cli.Hint("cancel", response.Run))}
			}
			return err
		})
	}
	return cmd
}
