package headcmd

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/callboard/callboard/cluster"
	"github.com/callboard/callboard/internal/base/transport"
	"github.com/callboard/callboard/internal/base/transport/headclient"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/cli"
)

// remote is the flags by which a command reaches a cluster.
type remote struct {
	heads  func() ([]string, error)
	access transport.Access
}

func remoteFlags(cmd *cobra.Command) *remote {
	r := &remote{heads: cli.HeadsFlag(cmd.Flags())}
	cli.AccessFlags(cmd.Flags(), &r.access)
	return r
}

// connect returns a client that has found the leader. Its connections end with the process.
func (r *remote) connect(ctx context.Context) (*headclient.Client, error) {
	addresses, err := r.heads()
	if err != nil {
		return nil, err
	}
	credentials, err := r.access.Load(false)
	if err != nil {
		return nil, cli.Usage(err)
	}
	heads := headclient.New(addresses, transport.NewPool(credentials.Dial))
	return heads, heads.Find(ctx)
}

// call makes one request of the leader.
func (r *remote) call(ctx context.Context, call func(rpc.HeadClient) error) error {
	heads, err := r.connect(ctx)
	if err != nil {
		return err
	}
	return heads.Call(ctx, headclient.Election, call)
}

func (r *remote) options() (cluster.Options, error) {
	heads, err := r.heads()
	if err == nil {
		_, err = r.access.Load(false)
	}
	options := sdkOptions(r.access)
	options.Heads = heads
	return options, cli.Usage(err)
}

func sdkOptions(a transport.Access) cluster.Options {
	return cluster.Options{TokenFile: a.TokenFile, CAFile: a.CAFile, CertFile: a.CertFile, KeyFile: a.KeyFile}
}
