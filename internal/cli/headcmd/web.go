package headcmd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/callboard/callboard/cluster"
	"github.com/callboard/callboard/internal/base/transport"
	"github.com/callboard/callboard/internal/cli"
	"github.com/callboard/callboard/internal/head"
	"github.com/callboard/callboard/internal/monitor/dashboard"
	"github.com/callboard/callboard/internal/monitor/httpd"
	"github.com/callboard/callboard/internal/monitor/telemetry"
)

const (
	httpUsage = "serve the dashboard, /metrics and pprof on `ADDR`; a bare port is on loopback"
	// viewPort is fixed so that an SSH tunnel can be set up once.
	viewPort = "7480"
)

func tokenCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "token", Short: "Print a new cluster token, or the read-only one of a cluster", Args: cobra.NoArgs,
		Long: `Print a new cluster token. Whoever has it can run code on the cluster.

With --read-only, print the token for the dashboard and /metrics of the cluster
whose token is given. That one cannot run code, or change anything.`,
		Example: example("token > cluster.token", "token --read-only --token-file cluster.token"),
	}
	var access transport.Access
	readOnly := cmd.Flags().Bool("read-only", false, "derive the token for --http from the cluster's")
	cli.AccessFlags(cmd.Flags(), &access)
	cmd.RunE = func(*cobra.Command, []string) (err error) {
		token := transport.NewToken()
		if *readOnly {
			token, err = cli.ReadOnlyToken(access)
		} else if access != (transport.Access{}) {
			err = cli.Usagef("a new token needs no credentials; add --read-only to derive that token from them")
		}
		if err == nil {
			fmt.Println(token)
		}
		return err
	}
	return cmd
}

// serveHead serves a head's dashboard and metrics. The options need not name the head.
func serveHead(server *httpd.Server, h *head.Head, options cluster.Options, ending *dashboard.Ending) {
	options.Heads = []string{h.Address()}
	server.Serve(telemetry.Handler(h.Measure), dashboard.New(dashboard.Source{
		Runs:    func() []dashboard.Run { return dashboard.ClusterRuns(h.Runs()) },
		Cluster: func(ctx context.Context) (cluster.Status, error) { return cluster.Probe(ctx, options) },
		Ending:  ending,
	}))
}

// localHTTP is --http for the commands that need no cluster token.
type localHTTP struct {
	address string
	access  transport.Access
}

func localHTTPFlags(cmd *cobra.Command, usage string) *localHTTP {
	var l localHTTP
	cmd.Flags().StringVar(&l.address, "http", "", usage)
	cmd.Flags().StringVar(&l.access.TokenFile, "token-file", "", "`FILE` with a token, in place of "+transport.TokenEnv+", to derive the read-only one from (default: a new one)")
	return &l
}

// listen returns nil without --http. Given a token, the link stays the same from one start to the next.
func (l *localHTTP) listen() (*httpd.Server, error) {
	if l.address == "" {
		return nil, nil
	}
	token := httpd.ReadOnlyToken(transport.NewToken())
	if given, err := l.access.Secret(); err != nil || given != "" {
		if token, err = cli.ReadOnlyToken(l.access); err != nil {
			return nil, err
		}
	}
	return cli.OpenHTTP(l.address, token, func(warning string) { fmt.Fprintln(os.Stderr, "warning:", warning) })
}

func viewCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "view DIR...", Short: "Show run folders in the dashboard", Args: cobra.MinimumNArgs(1),
		Long: `Show run folders in the dashboard, until Ctrl-C. Each DIR is a run's folder, or
has some up to three levels down. The runs may be over or going on.`,
		Example: example("view runs/first", "view runs --http 8080"),
	}
	web := localHTTPFlags(cmd, "`ADDR` to serve on; a bare port is on loopback (default: "+viewPort+", or else any free port)")
	cmd.RunE = func(cmd *cobra.Command, dirs []string) error {
		runs, err := dashboard.Folders(dirs)
		if err != nil {
			return cli.Usage(err)
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
		defer stop()
		anyPort := web.address == ""
		if anyPort {
			web.address = viewPort
		}
		server, err := web.listen()
		if anyPort && errors.Is(err, syscall.EADDRINUSE) {
			web.address = "0"
			server, err = web.listen()
		}
		if err != nil {
			return err
		}
		defer server.Close()
		server.Serve(nil, dashboard.New(dashboard.Source{Runs: runs}))
		fmt.Println(server.Link())
		fmt.Fprintln(os.Stderr, "open that link in a browser; Ctrl-C stops serving it")
		<-ctx.Done()
		return nil
	}
	return cmd
}
