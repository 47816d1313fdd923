package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/callboard/callboard/cluster"
	"github.com/callboard/callboard/internal/base/retry"
	"github.com/callboard/callboard/internal/base/transport"
	"github.com/callboard/callboard/internal/worker/supervise"
)

// liveCluster is the head and worker programs as an operator starts them, and a client.
type liveCluster struct {
	*cluster.Client
	bench   *bench
	dir     string
	env     []string
	log     *os.File
	servers []*supervise.Process
}

// onCluster runs measure on a new cluster, whose i-th worker has the label node=i.
func (b *bench) onCluster(ctx context.Context, s settings, measure func(*liveCluster) ([]float64, error)) (samples []float64, err error) {
	c := &liveCluster{bench: b}
	if c.dir, err = os.MkdirTemp(b.scratch, "cluster"); err != nil {
		return nil, err
	}
	if c.log, err = os.Create(filepath.Join(c.dir, "log")); err != nil {
		return nil, err
	}
	defer c.close()
	if err = c.start(ctx, s.Workers); err == nil {
		samples, err = measure(c)
	}
	if err != nil {
		log, _ := os.ReadFile(c.log.Name())
		return nil, fmt.Errorf("%w\nthe cluster's log:\n%s", err, log)
	}
	return samples, nil
}

func (c *liveCluster) start(ctx context.Context, workers int) error {
	free, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	head, token := free.Addr().String(), transport.NewToken()
	c.env = append(os.Environ(), "CALLBOARD_TOKEN="+token, "CALLBOARD_HEAD="+head, "CALLBOARD_PYTHON="+c.bench.python)
	if err := errors.Join(free.Close(), c.serve("head", "serve", "--listen", head, "--data-dir", "head")); err != nil {
		return err
	}
	if c.Client, err = cluster.Connect(ctx, cluster.Options{Heads: []string{head}, Token: token, SharedFiles: true, NetworkOnly: c.bench.remoteDriver}); err != nil {
		return err
	}
	for i := range workers {
		if err := c.serve("worker", "--listen", "127.0.0.1:0", "--data-dir", fmt.Sprint("worker", i), "--label", fmt.Sprint("node=", i)); err != nil {
			return err
		}
	}
	return retry.Policy{Patience: time.Minute, Delay: 5 * time.Millisecond, MaxDelay: 20 * time.Millisecond}.Do(ctx, func() error {
		return expect("the number of workers", len(c.Status(ctx).Workers), workers)
	})
}

// serve starts a program that cannot outlive the benchmark.
func (c *liveCluster) serve(program string, args ...string) error {
	server, err := supervise.Start(supervise.Spec{
		Path: filepath.Join(c.bench.programs, program), Args: append([]string{program}, args...), Env: c.env, Dir: c.dir, Stdout: c.log, Stderr: c.log,
	})
	if err == nil {
		c.servers = append(c.servers, server)
	}
	return err
}

// command runs the head program as a client.
func (c *liveCluster) command(ctx context.Context, args ...string) error {
	cmd := exec.CommandContext(ctx, filepath.Join(c.bench.programs, "head"), args...)
	cmd.Env, cmd.Dir, cmd.Stdout, cmd.Stderr = c.env, c.dir, c.log, c.log
	return cmd.Run()
}

func (c *liveCluster) close() {
	if c.Client != nil {
		_ = c.Close() // all is killed next
	}
	for _, server := range c.servers {
		server.Kill()
		server.Wait()
	}
	_ = c.log.Close()
	_ = os.RemoveAll(c.dir)
}
