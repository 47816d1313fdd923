package cluster_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/callboard/callboard/cluster"
	"github.com/callboard/callboard/cluster/internal/fixture"
	"github.com/callboard/callboard/cluster/local"
	"github.com/callboard/callboard/internal/test/harness"
)

// bounded turns a deadlock into a failure.
func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func anotherClient(t *testing.T, c *local.Cluster, far bool) (*cluster.Client, fixture.CrewClient) {
	options := c.Options()
	options.NetworkOnly = far
	client := must(cluster.Connect(t.Context(), options))
	t.Cleanup(func() { _ = client.Close() })
	return client, fixture.CrewClient{Group: must(client.Lookup(t.Context(), "crew"))}
}

func TestManyClientsCallOneGroup(t *testing.T) {
	c := start(t, 2)
	for name, layout := range map[string]struct {
		options cluster.SpawnOptions
		world   int64
	}{
		"collective":          {cluster.SpawnOptions{Replicas: 3, Collective: true}, 3},
		"replicas with ranks": {cluster.SpawnOptions{Replicas: 2, Ranks: 2}, 2},
		"both":                {cluster.SpawnOptions{Replicas: 2, Ranks: 2, Collective: true}, 4},
	} {
		t.Run(name, func(t *testing.T) {
			ctx := bounded(t)
			layout.options.Name = "crew"
			crew := must(fixture.SpawnCrew(ctx, c.Client, &fixture.Crew{}, layout.options))
			defer func() { harness.Must(t, crew.Kill(t.Context())) }()
			caller := must(fixture.SpawnCaller(ctx, c.Client, &fixture.Caller{}, cluster.SpawnOptions{}))
			_, near := anotherClient(t, c, false)
			_, far := anotherClient(t, c, true)
			_, fickle := anotherClient(t, c, true)

			var clients sync.WaitGroup
			for i, sum := range []func(context.Context, int64, ...cluster.CallOption) *cluster.Future[int64]{crew.Sum, near.Sum, far.Sum, caller.Sum} {
				clients.Go(func() {
					var calls []*cluster.Future[int64]
					for n := range 100 {
						calls = append(calls, sum(ctx, int64(1000*i+n)))
					}
					for n, call := range calls {
						if got, err := call.Get(ctx); err != nil || got != layout.world*int64(1000*i+n) {
							t.Errorf("call %d of client %d gave %d, %v", n, i, got, err)
							return
						}
					}
				})
			}
			for i, crew := range []fixture.CrewClient{near, far} {
				clients.Go(func() {
					texts := []string{strings.Repeat(fmt.Sprint(i), 100_000), "b", strings.Repeat("c", 9000)}
					chain := crew.Echo(ctx, fixture.Texts{Text: texts})
					for range 10 {
						chain = crew.EchoFrom(ctx, chain)
					}
					if got, err := chain.Get(ctx); err != nil || !slices.Equal(got.Text, texts) {
						t.Errorf("chain %d has other rows, or %v", i, err)
					}
				})
			}
			clients.Go(func() {
				for n := range 40 {
					call := fickle.Sum(ctx, -1)
					time.Sleep(time.Duration(n) * 50 * time.Microsecond) // to meet it at each point of its way
					call.Cancel()
				}
			})
			clients.Wait()
			if inStep, err := fickle.InStep(ctx).Each(ctx); err != nil || slices.Contains(inStep, false) {
				t.Errorf("the ranks have begun different calls: %v, %v", inStep, err)
			}
		})
	}
}

func TestCallsToAGroupAndToOneOfItsReplicasKeepTheirOrder(t *testing.T) {
	nearAndFar(t, 2, func(t *testing.T, client *cluster.Client) {
		ctx := bounded(t)
		counters := must(fixture.SpawnCounter(ctx, client, &fixture.Counter{}, cluster.SpawnOptions{Replicas: 2, Ranks: 2, Collective: true}))
		var totals []*cluster.Future[int64]
		for n := range 100 {
			counters.Replica(n%2).Add(ctx, 1)
			totals = append(totals, counters.Total(ctx, false))
		}
		for n, total := range totals {
			if got := must(total.Get(ctx)); got != int64(2*(n+1)) {
				t.Fatalf("total %d is %d", n, got)
			}
		}
	})
}

func TestACallThatReachesOnlyOneRankHoldsNobodyUp(t *testing.T) {
	ctx, c := bounded(t), start(t, 2)
	crew := must(fixture.SpawnCrew(ctx, c.Client, &fixture.Crew{}, cluster.SpawnOptions{Name: "crew", Replicas: 2, Collective: true}))
	for rank := range 2 {
		client, halting := anotherClient(t, c, rank == 0)
		harness.Must(t, halting.SendToOneRank(ctx, rank, "sum", "[7]"))
		whileItLives := must(crew.Sum(ctx, 1).Get(ctx))
		harness.Must(t, client.Close())
		if afterwards := must(crew.Sum(ctx, 2).Get(ctx)); whileItLives != 2 || afterwards != 4 || !must(crew.InStep(ctx).Get(ctx)) {
			t.Errorf("the sums are %d and %d, or rank %d has begun the call", whileItLives, afterwards, rank)
		}
	}
}
