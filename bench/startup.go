package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/callboard/callboard/bench/internal/actors"
	"github.com/callboard/callboard/cluster"
	"github.com/callboard/callboard/cluster/local"
	"github.com/callboard/callboard/internal/worker/supervise"
)

// firstAnswer is a whole driver program, from no cluster to one printed result.
func firstAnswer(ctx context.Context) error {
	embedded, err := local.Start(ctx, local.Options{})
	if err != nil {
		return err
	}
	defer embedded.Close()
	counter, err := actors.SpawnCounter(ctx, embedded.Client, &actors.Counter{}, cluster.SpawnOptions{})
	if err != nil {
		return err
	}
	count, err := counter.Calls(ctx).Get(ctx)
	if err == nil {
		fmt.Println(count)
	}
	return err
}

func (b *bench) coldStart(ctx context.Context, s settings) ([]float64, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	return s.sampleStarts(func() (func() error, error) {
		cmd := exec.CommandContext(ctx, self, "-first-answer")
		cmd.Stderr = os.Stderr
		answer, err := cmd.StdoutPipe()
		if err := cmp.Or(err, cmd.Start()); err != nil {
			return nil, err
		}
		count := -1
		if _, err := fmt.Fscanln(answer, &count); err != nil {
			return nil, errors.Join(err, cmd.Wait())
		}
		return cmd.Wait, expect("the first answer", count, 0)
	})
}

func (b *bench) startActors(ctx context.Context, s settings) ([]float64, error) {
	return b.onCluster(ctx, s, func(c *liveCluster) ([]float64, error) {
		return s.sampleStarts(func() (func() error, error) {
			counter, err := actors.SpawnCounter(ctx, c.Client, &actors.Counter{}, cluster.SpawnOptions{Replicas: s.Actors})
			if err != nil {
				return nil, err
			}
			return func() error { return counter.Kill(ctx) }, checkCounts(ctx, counter, s.Actors, 0)
		})
	})
}

// idleMemory counts the head, the worker, and the supervisor of the one actor that is up.
func (b *bench) idleMemory(ctx context.Context, s settings) ([]float64, error) {
	return b.onCluster(ctx, s, func(c *liveCluster) ([]float64, error) {
		counter, err := actors.SpawnCounter(ctx, c.Client, &actors.Counter{}, cluster.SpawnOptions{})
		if err != nil {
			return nil, err
		}
		var pids []int
		for _, server := range c.servers {
			pids = append(append(pids, server.PID), supervise.Children(server.PID)...)
		}
		if err := cmp.Or(checkCounts(ctx, counter, 1, 0), expect("the number of processes", len(pids), 3)); err != nil {
			return nil, err
		}
		return s.sampleMemory(pids...)
	})
}

// sampleMemory adds up proportional set sizes, in which a shared page counts once.
func (s settings) sampleMemory(pids ...int) ([]float64, error) {
	samples := make([]float64, s.Samples)
	for i := range samples {
		time.Sleep(time.Duration(s.SampleSeconds * float64(time.Second)))
		for _, pid := range pids {
			text, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
			_, rest, _ := strings.Cut(string(text), "\nPss:")
			var kib float64
			if _, scanErr := fmt.Sscan(rest, &kib); scanErr != nil {
				return nil, cmp.Or(err, scanErr)
			}
			samples[i] += kib * 1024
		}
	}
	return samples, nil
}
