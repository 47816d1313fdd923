// Package embedded runs a whole cluster on this machine: a head in this process,
// and workers that are this program started again. They are the same head and
// workers as on any cluster, with a token that nobody else knows.
package embedded

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/sourcegraph/conc"
	"go.uber.org/zap/zapcore"

	"github.com/callboard/callboard/internal/base/bundle"
	"github.com/callboard/callboard/internal/base/program"
	"github.com/callboard/callboard/internal/base/retry"
	"github.com/callboard/callboard/internal/base/transport"
	"github.com/callboard/callboard/internal/base/transport/headclient"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head"
	"github.com/callboard/callboard/internal/worker"
)

const (
	// maxWorkers keeps a slip of the keyboard from filling the machine with processes.
	maxWorkers = 64
	// joinPatience is generous, since it passes only if something is broken.
	joinPatience = time.Minute
	loopback     = "127.0.0.1:0"
)

// Options sizes the cluster.
type Options struct {
	Workers int
	// These are for each worker, as in [worker.Config].
	SimulateGPUs       int
	SimulatedGPUMemory int64
	HarmlessXIDs       []uint
	StoreSize          int64
	// Snapshot pins the code of the one run that the cluster is for.
	Snapshot bundle.Snapshot
	// Env is added to the environment of the workers, and so of their actors.
	Env []string
}

// Validate refuses a number of workers that cannot be meant.
func (o Options) Validate() error {
	if o.Workers < 1 || o.Workers > maxWorkers {
		return fmt.Errorf("an embedded cluster has from 1 to %d workers, not %d", maxWorkers, o.Workers)
	}
	return nil
}

// Cluster is a running embedded cluster.
type Cluster struct {
	Token string
	Heads *headclient.Client

	dir     string
	clock   clock
	head    *head.Head
	pool    *transport.Pool
	stop    context.CancelFunc
	workers conc.WaitGroup
}

// Start returns once all workers have joined.
func Start(ctx context.Context, options Options) (_ *Cluster, err error) {
	if err := errors.Join(options.Validate(), wire.CheckNotAnActor()); err != nil {
		return nil, err
	}
	c := &Cluster{Token: transport.NewToken()}
	credentials, err := transport.FromToken(c.Token)
	if err != nil {
		return nil, err
	}
	if c.dir, err = os.MkdirTemp("", "callboard-"); err != nil {
		return nil, err
	}
	c.clock.marker = filepath.Join(c.dir, "paused")
	c.head, err = head.Start(ctx, head.Config{
		Now:    c.clock.now,
		Listen: loopback, DataDir: filepath.Join(c.dir, "head"), Credentials: credentials, Logger: program.NewLogger(os.Stderr, zapcore.ErrorLevel),
	})
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(c.dir))
	}
	c.pool = transport.NewPool(credentials.Dial)
	c.Heads = headclient.New([]string{c.Address()}, c.pool)

	lifetime, stop := context.WithCancel(context.Background())
	c.stop = stop
	ctx, failed := context.WithCancelCause(ctx)
	defer failed(nil)
	for i := range options.Workers {
		launch := workerLaunch{Token: c.Token, env: options.Env, Config: worker.Config{
			Heads: []string{c.Address()}, Listen: loopback, DataDir: filepath.Join(c.dir, fmt.Sprint("worker-", i)),
			SimulateGPUs: options.SimulateGPUs, SimulatedGPUMemory: options.SimulatedGPUMemory, HarmlessXIDs: options.HarmlessXIDs,
			StoreSize: options.StoreSize, Snapshot: options.Snapshot, PauseMarker: c.clock.marker,
		}}
		// Real GPUs go to one worker, or each would be handed out several times.
		launch.Config.HideGPUs = i > 0
		c.workers.Go(func() { failed(launch.keepRunning(lifetime)) })
	}
	if err := c.awaitWorkers(ctx, options.Workers); err != nil {
		c.Close()
		return nil, errors.Join(context.Cause(ctx), err)
	}
	return c, nil
}

func (c *Cluster) awaitWorkers(ctx context.Context, want int) error {
	return retry.Policy{Patience: joinPatience, Delay: 2 * time.Millisecond, MaxDelay: 10 * time.Millisecond}.Do(ctx, func() error {
		status, err := c.head.Status(ctx, &rpc.StatusRequest{})
		if err == nil && len(status.Workers) < want {
			err = fmt.Errorf("only %d of %d local workers have started", len(status.Workers), want)
		}
		return err
	})
}

// Address returns the head's address.
func (c *Cluster) Address() string { return c.head.Address() }

// Head returns the head itself.
func (c *Cluster) Head() *head.Head { return c.head }

// Close returns once all of the cluster's processes and files are gone.
func (c *Cluster) Close() {
	c.pool.Close()
	c.head.Close()
	c.stop()
	c.workers.Wait()
	_ = os.RemoveAll(c.dir) // it is in the system's temporary folder
}
