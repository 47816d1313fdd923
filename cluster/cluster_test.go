package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/cluster"
	"github.com/callboard/callboard/cluster/internal/fixture"
	"github.com/callboard/callboard/cluster/local"
	"github.com/callboard/callboard/internal/test/harness"
	"github.com/callboard/callboard/pipeline"
)

func TestMain(m *testing.M) {
	actor.MainIfRequested()
	_ = os.Setenv("GORACE", "halt_on_error=1 atexit_sleep_ms=0") // for the workers and actors
	goleak.VerifyTestMain(m)
}

func start(t *testing.T, workers int) *local.Cluster {
	c, err := local.Start(t.Context(), local.Options{Workers: workers})
	harness.Must(t, err)
	t.Cleanup(func() { harness.Must(t, c.Close()) })
	return c
}

// nearAndFar runs a test with a client on the workers' node, and with one that acts as if it were elsewhere.
func nearAndFar(t *testing.T, workers int, test func(t *testing.T, client *cluster.Client)) {
	c := start(t, workers)
	options := c.Options()
	options.NetworkOnly = true
	far := must(cluster.Connect(t.Context(), options))
	defer far.Close()
	t.Run("near", func(t *testing.T) { test(t, c.Client) })
	t.Run("far", func(t *testing.T) { test(t, far) })
}

// must is for calls whose error is not what the test is about.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func requireError(t *testing.T, err error, parts ...string) {
	t.Helper()
	harness.Contains(t, fmt.Sprint(err), parts...)
}

func storeUsed(ctx context.Context, c *cluster.Client) (used int64) {
	for _, worker := range c.Status(ctx).Workers {
		used += worker.StoreUsed
	}
	return used
}

func TestCallsRunInOrder(t *testing.T) {
	nearAndFar(t, 2, func(t *testing.T, client *cluster.Client) {
		ctx := t.Context()
		counters := must(fixture.SpawnCounter(ctx, client, &fixture.Counter{}, cluster.SpawnOptions{Replicas: 2}))
		var calls []*cluster.Future[int]
		for range 5000 { // more than may be in flight
			calls = append(calls, counters.Replica(1).Add(ctx, 1))
		}
		if counts := must(counters.Add(ctx, 10).Each(ctx)); !slices.Equal(counts, []int{10, 5010}) {
			t.Errorf("the counts are %v", counts)
		}
		for i, call := range calls {
			if count := must(call.Get(ctx)); count != i+1 {
				t.Fatalf("call %d was run as number %d", i+1, count)
			}
		}
	})
}

func TestPlainCallsHaveMetrics(t *testing.T) {
	nearAndFar(t, 1, func(t *testing.T, client *cluster.Client) {
		ctx := t.Context()
		counters := must(fixture.SpawnCounter(ctx, client, &fixture.Counter{}, cluster.SpawnOptions{Replicas: 2}))
		for n := range 10 { // the later ones go on lines
			if metrics := must(counters.Add(ctx, n).Metrics(ctx)); len(metrics) != 1 || metrics["counter/added"] != float64(2*n) {
				t.Errorf("call %d has the metrics %v", n, metrics)
			}
		}
	})
}

func TestAnInputTooLargeForTheStoreIsRefused(t *testing.T) {
	ctx := t.Context()
	c := must(local.Start(ctx, local.Options{StoreSize: 1 << 20}))
	defer c.Close()
	scribe := must(fixture.SpawnScribe(ctx, c.Client, &fixture.Scribe{}, cluster.SpawnOptions{}))
	requireError(t, scribe.Shout(ctx, fixture.Texts{Text: []string{strings.Repeat("x", 2<<20)}}).Wait(ctx), "is full", "--store-size")
	for size := 100_000; size < 400_000; size += 30_000 { // the store must drop segments that the driver has mapped
		shout := scribe.Shout(ctx, fixture.Texts{Text: []string{strings.Repeat("x", size)}})
		if got := must(shout.Get(ctx)).Shout[0]; got != strings.Repeat("X", size) {
			t.Fatalf("%d letters came back wrong", size)
		}
		shout.Release()
	}
}

func TestAnOutputMadeInTheStoreIsNotCopied(t *testing.T) {
	ctx := t.Context()
	c := must(local.Start(ctx, local.Options{StoreSize: 12 << 20})) // room for two rows, once
	defer c.Close()
	scribe := must(fixture.SpawnScribe(ctx, c.Client, &fixture.Scribe{}, cluster.SpawnOptions{}))
	call := scribe.Tile(ctx, fixture.Texts{Text: []string{"a", "bcd"}})
	tiles, want := must(call.Get(ctx)).Tile, slices.Concat(slices.Repeat([]int32{1}, 1<<20), slices.Repeat([]int32{3}, 1<<20))
	if !slices.Equal(tiles.Shape, []int{2, 1 << 20}) || !slices.Equal(tiles.Data, want) {
		t.Errorf("the tiles, of shape %v, are wrong", tiles.Shape)
	}
	call.Release()
	requireError(t, scribe.Tile(ctx, fixture.Texts{Text: make([]string, 4)}).Wait(ctx), "is full")
}

func TestRoutesKeepTheOrderOfRows(t *testing.T) {
	nearAndFar(t, 2, func(t *testing.T, client *cluster.Client) {
		ctx := t.Context()
		scribes := must(fixture.SpawnScribe(ctx, client, &fixture.Scribe{}, cluster.SpawnOptions{Replicas: 3, Ranks: 2}))
		// The long text goes ahead, in chunks or shared memory, and comes back from a store. The others travel inline.
		texts := []string{"a", strings.Repeat("long ", 1<<20), "c", "d"}
		for kind, want := range map[batching.RouteKind][]int{
			batching.Split: {0, 0, 1, 2}, batching.Stride: {0, 1, 2, 0}, batching.Broadcast: {0, 0, 0, 0}, batching.Balance: nil,
		} {
			out := must(scribes.Shout(ctx, fixture.Texts{Text: texts}, cluster.WithRoute(batching.Route{Kind: kind})).Get(ctx))
			if !slices.EqualFunc(out.Shout, texts, func(shout, text string) bool { return shout == strings.ToUpper(text) }) {
				t.Errorf("%s: the rows are wrong or out of order", kind)
			}
			if alone := !slices.Contains([]int{out.Replica[0], out.Replica[2], out.Replica[3]}, out.Replica[1]); want == nil && !alone || want != nil && !slices.Equal(out.Replica, want) {
				t.Errorf("%s: the replicas were %v", kind, out.Replica)
			}
		}
		for _, few := range [][]string{nil, {"x"}} {
			if out := must(scribes.Shout(ctx, fixture.Texts{Text: few}).Get(ctx)); len(out.Shout) != len(few) {
				t.Errorf("%d rows gave %v", len(few), out)
			}
		}
	})
}

func TestResultsPassFromCallToCall(t *testing.T) {
	ctx, c := t.Context(), start(t, 2)
	scribes := must(fixture.SpawnScribe(ctx, c.Client, &fixture.Scribe{}, cluster.SpawnOptions{Replicas: 2}))
	long := strings.Repeat("x", 100_000)
	texts := cluster.Data(must(batching.New(map[string]batching.Column{"text": batching.FromStrings([]string{"a b", "", long, "c"})})))
	words := scribes.SplitFrom(ctx, texts, cluster.WithRoute(batching.Route{Kind: batching.Stride}))
	cited := scribes.CiteFrom(ctx, cluster.Join(words, texts))
	if parents := must(words.Get(ctx)).Parent; !slices.Equal(parents, []int{0, 0, 2, 3}) {
		t.Errorf("the parents are %v", parents)
	}
	again := scribes.ShoutFrom(ctx, cited)
	words.Release()
	if got := must(cited.Get(ctx)).Text; !slices.Equal(got, []string{"a in a b", "b in a b", long + " in " + long, "c in c"}) {
		t.Errorf("got %.40q", got)
	}
	requireError(t, scribes.CiteFrom(ctx, words).Wait(ctx), "released")
	requireError(t, scribes.CiteFrom(ctx, cited).Wait(ctx), `no column "word"`)
	requireError(t, scribes.CiteFrom(ctx, cluster.Join(texts, cited)).Wait(ctx), "newest rows first")

	harness.Must(t, again.Wait(ctx))
	harness.Await(t, "the store to report its results", func() bool { return storeUsed(ctx, c.Client) > 0 })
	runtime.KeepAlive(again)
	harness.Await(t, "unreachable results to be freed", func() bool {
		runtime.GC()
		return storeUsed(ctx, c.Client) == 0
	})
}

func TestDeadlinesCancellationAndWaiting(t *testing.T) {
	nearAndFar(t, 1, func(t *testing.T, client *cluster.Client) {
		ctx := t.Context()
		counters := must(fixture.SpawnCounter(ctx, client, &fixture.Counter{}, cluster.SpawnOptions{Replicas: 2}))
		first, second := counters.Replica(0), counters.Replica(1)
		short, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
		defer cancel()
		if err := first.Misbehave(short, "wait").Wait(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("past its deadline, the call gave %v", err)
		}

		stuck := second.Misbehave(ctx, "wait")
		if index, err := cluster.WaitAny[cluster.Pending](ctx, stuck, first.Add(ctx, 1)); index != 1 || err != nil {
			t.Errorf("WaitAny gave %d, %v", index, err)
		}
		requireError(t, cluster.WaitAll(ctx, stuck, first.Misbehave(ctx, "error")), "counter replica 0", "as asked")
		if err := stuck.Wait(ctx); !errors.Is(err, context.Canceled) {
			t.Errorf("the first error should have cancelled the other call, which gave %v", err)
		}
		requireError(t, counters.Misbehave(ctx, "panic").Wait(ctx), "panic: as asked", "fixture.go")
		// This is answered only if every call above has really ended in its actor.
		if counts := must(counters.Add(ctx, 1).Each(ctx)); !slices.Equal(counts, []int{2, 1}) {
			t.Errorf("the counts are %v", counts)
		}
		requireError(t, cluster.CallValue[int](ctx, counters.Group, "totol", cluster.Request{}).Wait(ctx), `did you mean "total"`)

		meeting := must(fixture.SpawnMeeting(ctx, client, &fixture.Meeting{}, cluster.SpawnOptions{}))
		harness.Must(t, cluster.WaitAll(ctx, meeting.Attend(ctx), meeting.Attend(ctx), meeting.Attend(ctx)))
	})
}

func TestDeadActors(t *testing.T) {
	nearAndFar(t, 2, func(t *testing.T, client *cluster.Client) {
		ctx := t.Context()
		counter := must(fixture.SpawnCounter(ctx, client, &fixture.Counter{Count: 5}, cluster.SpawnOptions{MaxRestarts: 1}))
		counter.Add(ctx, 100)
		if err := counter.Misbehave(ctx, "exit").Wait(ctx); !errors.Is(err, cluster.ErrActorDied) || !strings.Contains(err.Error(), "exited with code 3") {
			t.Errorf("the call gave %v", err)
		}
		if count := must(counter.Add(ctx, 1).Get(ctx)); count != 6 {
			t.Errorf("a fresh actor should count 6, not %d", count)
		}
		requireError(t, counter.Misbehave(ctx, "exit").Wait(ctx), "exited")
		if err := counter.Add(ctx, 1).Wait(ctx); !errors.Is(err, cluster.ErrActorDied) {
			t.Errorf("with no restart left, the call gave %v", err)
		}

		group := must(fixture.SpawnCounter(ctx, client, &fixture.Counter{Count: 2}, cluster.SpawnOptions{Replicas: 5, Collective: true}))
		if totals := must(group.Total(ctx, false).Each(ctx)); !slices.Equal(totals, slices.Repeat([]int64{10}, 5)) {
			t.Errorf("the totals are %v", totals)
		}
		requireError(t, group.Replica(0).Total(ctx, false).Wait(ctx), "one rank alone")
		requireError(t, group.Total(ctx, true).Wait(ctx), "counter replica")
	})
}

func TestNamedActorsOutliveTheirDriverAndActorsCallThem(t *testing.T) {
	ctx, c := t.Context(), start(t, 2)
	farewell := filepath.Join(t.TempDir(), "farewell")
	driver := must(cluster.Connect(ctx, c.Options()))
	must(fixture.SpawnCounter(ctx, driver, &fixture.Counter{Count: 40}, cluster.SpawnOptions{Name: "shared"}))
	tied := must(fixture.SpawnCounter(ctx, driver, &fixture.Counter{Farewell: farewell}, cluster.SpawnOptions{}))
	harness.Must(t, driver.Close())
	if _, err := os.Stat(farewell); err != nil || len(c.Status(ctx).Actors) != 1 || !errors.Is(tied.Add(ctx, 1).Wait(ctx), cluster.ErrClosed) {
		t.Errorf("the tied actor should have been closed with its driver: %v, %+v", err, c.Status(ctx).Actors)
	}

	_, err := fixture.SpawnCounter(ctx, c.Client, &fixture.Counter{}, cluster.SpawnOptions{Name: "shared"})
	requireError(t, err, "shared is in use")
	relay := must(fixture.SpawnRelay(ctx, c.Client, &fixture.Relay{}, cluster.SpawnOptions{}))
	if count := must(relay.Forward(ctx, 2).Get(ctx)); count != 42 {
		t.Errorf("the count is %d", count)
	}
	harness.Must(t, must(c.Lookup(ctx, "shared")).Kill(ctx))
	_, err = fixture.SpawnRelay(ctx, c.Client, &fixture.Relay{}, cluster.SpawnOptions{})
	requireError(t, err, `no actors named "shared"`)
	_, err = fixture.SpawnCounter(ctx, c.Client, &fixture.Counter{}, cluster.SpawnOptions{Resources: pipeline.Resources{CPUs: 10000}})
	requireError(t, err, "counter needs", "CPUs")
}

func TestWeightsLeaveTheirNodeOnce(t *testing.T) {
	ctx := t.Context()
	c := harness.NewFast(t).Cluster(1, 4, "--label", "role=policy")
	origin := c.AddWorker("--label", "role=trainer")
	c.AwaitHealthy()
	client := must(cluster.Connect(ctx, c.Options())) // which ships this test's binary
	defer client.Close()
	const tensors, size = 12, 3 << 20
	trainer := must(fixture.SpawnModel(ctx, client, &fixture.Model{Tensors: tensors, Bytes: size}, cluster.SpawnOptions{On: map[string]string{"role": "trainer"}}))
	policy := must(fixture.SpawnModel(ctx, client, &fixture.Model{}, cluster.SpawnOptions{Replicas: 8, On: map[string]string{"role": "policy"}}))

	before := harness.Traffic(t, origin.PID)
	harness.Must(t, policy.ImportWeights(ctx, trainer.Group).Wait(ctx))
	if sent := harness.Traffic(t, origin.PID) - before; sent < tensors*size || sent > tensors*size*11/10 {
		t.Errorf("the trainer's node sent %d bytes for %d of weights", sent, tensors*size)
	}
	if sums := must(policy.Checksum(ctx).Each(ctx)); !slices.Equal(sums, slices.Repeat([]uint32{must(trainer.Checksum(ctx).Get(ctx))}, 8)) {
		t.Errorf("the checksums are %v", sums)
	}
}

func TestTheDriverExampleLearnsAndItsActorsEndWithIt(t *testing.T) {
	e := harness.NewFast(t)
	driver := e.Binary("./examples/driver")
	embedded := e.Start(driver).Expect(0).Stdout
	harness.Contains(t, embedded, "step 1: reward 0.0", "step 60: reward 0.9")
	e.RequireClean()

	c := e.Cluster(1, 2)
	e.Vars = append(e.Vars, "CALLBOARD_HEAD="+c.Addresses())
	if remote := e.Start(driver).Expect(0).Stdout; remote != embedded {
		t.Errorf("on a cluster it printed\n%s", remote)
	}
	killed := e.Start(driver)
	harness.Await(t, "its first actors", func() bool { return len(e.Alive()) > 4 })
	killed.Kill()
	harness.Await(t, "its actors to end", func() bool { return len(e.Alive()) == 3 })
}
