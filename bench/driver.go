package main

import (
	"cmp"
	"context"
	"path/filepath"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/bench/internal/actors"
	"github.com/callboard/callboard/cluster"
)

func (b *bench) pythonActor(name string) string {
	return "python:" + filepath.Join(b.scratch, "python", "callboard_actors.py") + ":" + name
}

func (b *bench) calls(ctx context.Context, s settings) ([]float64, error) {
	return b.onCluster(ctx, s, func(c *liveCluster) ([]float64, error) {
		var actor any = &actors.Counter{}
		if s.python {
			actor = cluster.External{Actor: b.pythonActor("Counter")}
		}
		group, err := c.Spawn(ctx, actor, cluster.SpawnOptions{Replicas: s.Actors})
		if err != nil {
			return nil, err
		}
		counter, pings := actors.CounterClient{Group: group}, make([]*cluster.Future[struct{}], s.InFlight)
		samples, rounds, err := s.sample(ctx, s.InFlight, func(int) (err error) {
			for i := range pings {
				pings[i] = counter.Ping(ctx)
			}
			for _, ping := range pings {
				err = cmp.Or(err, ping.Wait(ctx))
			}
			return err
		})
		return samples, cmp.Or(err, checkCounts(ctx, counter, s.Actors, rounds*s.InFlight))
	})
}

func checkCounts(ctx context.Context, counter actors.CounterClient, replicas, want int) error {
	counts, err := counter.Calls(ctx).Each(ctx)
	for _, count := range counts {
		err = cmp.Or(err, expect("an actor's count of calls", count, want))
	}
	return cmp.Or(err, expect("the number of answers", len(counts), replicas))
}

// checkSum checks the sum of a payload of ones whose first word is stamp.
func (s settings) checkSum(sum uint64, stamp int) error {
	return expect("the payload's sum", sum, uint64(stamp+s.Bytes/8-1))
}

func (b *bench) send(ctx context.Context, s settings) ([]float64, error) {
	return b.onCluster(ctx, s, func(c *liveCluster) ([]float64, error) {
		reader, err := actors.SpawnCarrier(ctx, c.Client, &actors.Carrier{}, cluster.SpawnOptions{})
		if err != nil {
			return nil, err
		}
		words := actors.Ones(s.Bytes)
		samples, _, err := s.sample(ctx, 1, func(round int) error {
			words[0] = uint64(round)
			sum, err := reader.Read(ctx, actors.Payload{Words: batching.Tensor[uint64]{Shape: []int{1, len(words)}, Data: words}}).Get(ctx)
			return cmp.Or(err, s.checkSum(sum, round))
		})
		return samples, err
	})
}

func (b *bench) crossNode(ctx context.Context, s settings) ([]float64, error) {
	return b.onCluster(ctx, s, func(c *liveCluster) ([]float64, error) {
		maker, err := actors.SpawnCarrier(ctx, c.Client, &actors.Carrier{Bytes: s.Bytes}, cluster.SpawnOptions{On: map[string]string{"node": "0"}})
		if err != nil {
			return nil, err
		}
		reader, err := actors.SpawnCarrier(ctx, c.Client, &actors.Carrier{}, cluster.SpawnOptions{On: map[string]string{"node": "1"}})
		if err != nil {
			return nil, err
		}
		samples, _, err := s.sample(ctx, 1, func(round int) error {
			payload := maker.Make(ctx, uint64(round))
			defer payload.Release()
			sum, err := reader.ReadFrom(ctx, payload).Get(ctx)
			return cmp.Or(err, s.checkSum(sum, round))
		})
		return samples, err
	})
}
