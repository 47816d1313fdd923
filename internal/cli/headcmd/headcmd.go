// Package headcmd is the head's command line.
package headcmd

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/callboard/callboard/internal/base/transport"
	"github.com/callboard/callboard/internal/base/transport/headclient"
	"github.com/callboard/callboard/internal/cli"
	"github.com/callboard/callboard/internal/head"
)

// Command returns the head's command, with all of its subcommands.
func Command() *cobra.Command {
	root := &cobra.Command{Short: "Run RL-from-feedback pipelines, on this machine or on a cluster"}
	root.Example = example("init demo", "run demo/quickstart.yaml", "submit demo/quickstart.yaml --head head1:7401 --out /shared/runs/first")
	cobra.EnableCommandSorting = false
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"On this machine:", []*cobra.Command{initCommand(), checkCommand(), runCommand(), viewCommand(), debugCommand(), evalCommand(), exportCommand()}},
		{"Runs on a cluster:", []*cobra.Command{submitCommand(), runsCommand(), logsCommand(), cancelCommand()}},
		{"The cluster itself:", []*cobra.Command{tokenCommand(), serveCommand(), statusCommand(), pingCommand(), execCommand(), drainCommand(), removeHeadCommand()}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range group.commands {
			cmd.GroupID = group.title
			root.AddCommand(cmd)
		}
	}
	root.AddCommand(versionCommand(), schemaCommand())
	return root
}

var example = cli.Examples

func serveCommand() *cobra.Command {
	var config head.Config
	var access transport.Access
	cmd := &cobra.Command{
		Use: "serve --listen ADDR --data-dir DIR", Short: "Run one of a cluster's heads", Args: cobra.NoArgs,
		Example: example(
			"serve --listen :7401 --data-dir /var/lib/callboard --peers head1:7401,head2:7401,head3:7401",
			"serve --listen :7401 --data-dir /var/lib/callboard --join head1:7401"),
	}
	flags := cmd.Flags()
	logger := cli.LoggerFlag(flags)
	cli.AccessFlags(flags, &access)
	flags.StringVar(&config.Listen, "listen", "", "`ADDR` of the head's one port")
	flags.StringVar(&config.Advertise, "advertise", "", "`ADDR` that others reach it by (default: its entry in --peers, --listen, or this machine's address)")
	flags.StringVar(&config.DataDir, "data-dir", "", "local `DIR` for the raft log")
	flags.StringSliceVar(&config.Peers, "peers", nil, "`ADDRS` of all of the cluster's heads, this one included, to form it or to replace the one at its address")
	flags.StringSliceVar(&config.Join, "join", nil, "`ADDRS` of a running cluster's heads, to add this one or replace the one at its address")
	flags.DurationVar(&config.LostAfter, "lost-after", head.DefaultLostAfter, "how long a worker may be silent")
	httpAddress := flags.String("http", "", httpUsage)
	for _, name := range []string{"listen", "data-dir"} {
		_ = cmd.MarkFlagRequired(name) // fails only for an unknown flag
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if len(config.Peers) > 0 && len(config.Join) > 0 {
			return cli.Usagef("--peers forms a new cluster and --join enters a running one; give one of them")
		}
		if config.LostAfter < head.MinLostAfter {
			return cli.Usagef("--lost-after is at least %s", head.MinLostAfter)
		}
		for _, list := range []*[]string{&config.Peers, &config.Join} {
			if len(*list) > 0 && err == nil {
				*list, err = headclient.Addresses(*list)
			}
		}
		if err == nil {
			config.Credentials, err = access.Load(true)
		}
		if err != nil {
			return cli.Usage(err)
		}
		config.Logger = logger()
		return serve(cmd.Context(), config, *httpAddress, access)
	}
	return cmd
}

func serve(ctx context.Context, config head.Config, httpAddress string, access transport.Access) error {
	interrupted, stop := signal.NotifyContext(ctx, syscall.SIGINT)
	defer stop()
	ctx, stop = signal.NotifyContext(interrupted, syscall.SIGTERM)
	defer stop()
	// It is opened first, so that a port in use stops the head before it takes part in an election.
	web, err := cli.ListenHTTP(httpAddress, access, config.Logger)
	if err != nil {
		return err
	}
	defer web.Close()
	h, err := head.Start(ctx, config)
	if err != nil {
		return cli.Usage(err)
	}
	defer h.Close()
	if web != nil {
		serveHead(web, h, sdkOptions(access), nil)
		fmt.Fprintln(os.Stderr, "dashboard:", web.Link())
	}
	if err := h.Wait(ctx); err != nil {
		return err
	}
	again, stop := signal.NotifyContext(interrupted, syscall.SIGTERM)
	defer stop()
	h.Linger(again)
	return nil
}
