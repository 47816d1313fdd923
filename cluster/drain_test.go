package cluster_test

import (
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/callboard/callboard/cluster"
	"github.com/callboard/callboard/cluster/internal/fixture"
	"github.com/callboard/callboard/internal/test/harness"
)

// drainable has one worker, on which all actors land, until the test adds a second.
func drainable(t *testing.T, far bool, flags ...string) (*harness.Cluster, *cluster.Client) {
	c := harness.New(t).Cluster(1, 1, flags...)
	options := c.Options()
	options.NetworkOnly, options.SharedFiles = far, true
	client := must(cluster.Connect(t.Context(), options))
	t.Cleanup(func() { _ = client.Close() })
	return c, client
}

func awaitGate(t *testing.T, gate string) {
	harness.Await(t, "the call to begin", func() bool {
		_, err := os.Stat(gate + ".reached")
		return err == nil
	})
}

func TestADrainLetsCallsFinishAndMovesTheRest(t *testing.T) {
	for name, way := range map[string]struct {
		far     bool
		options cluster.SpawnOptions
	}{
		"on a line":        {},
		"over the network": {far: true},
		"in a collective":  {options: cluster.SpawnOptions{Replicas: 2, Collective: true}},
	} {
		t.Run(name, func(t *testing.T) {
			ctx := bounded(t)
			c, client := drainable(t, way.far)
			porter := must(fixture.SpawnPorter(ctx, client, &fixture.Porter{}, way.options)) // with no restart to spend
			var before int
			for range 10 { // the later ones go on a line, if there is one
				before = must(porter.Who(ctx).Get(ctx))
			}
			c.AddWorker()
			running, queued := porter.Pass(ctx, c.Path("gate")), porter.Who(ctx)
			awaitGate(t, c.Path("gate"))
			drain := c.StartClient("drain", c.Workers[0].Addr)
			harness.Await(t, "the drain to ask", porter.Leaving)
			meanwhile, unwanted := porter.Who(ctx), porter.Pass(ctx, c.Path("never"))
			unwanted.Cancel()
			if drain.Ended() {
				t.Error("the drain has not waited")
			}
			c.Write("gate", "")
			drain.Expect(0)
			if pids := []int{must(running.Get(ctx)), must(queued.Get(ctx)), must(meanwhile.Get(ctx))}; pids[0] != before || pids[1] != before || pids[2] == before {
				t.Errorf("the calls ran in %v, and the first process was %d", pids, before)
			}
		})
	}
}

func TestWorkersLeaveUnderClientsThatNeverStopCalling(t *testing.T) {
	ctx := bounded(t)
	c, client := drainable(t, false)
	options := c.Options()
	options.NetworkOnly = true
	far := must(cluster.Connect(ctx, options))
	defer far.Close()
	lone := must(fixture.SpawnPorter(ctx, client, &fixture.Porter{}, cluster.SpawnOptions{Replicas: 2}))
	crew := must(fixture.SpawnPorter(ctx, client, &fixture.Porter{}, cluster.SpawnOptions{Name: "crew", Replicas: 2, Collective: true}))
	var stop atomic.Bool
	var callers sync.WaitGroup
	defer callers.Wait()
	defer stop.Store(true)
	var homes [3]atomic.Int32
	for i, porter := range []fixture.PorterClient{lone, crew, {Group: must(far.Lookup(ctx, "crew"))}} {
		callers.Go(func() {
			var seen []int
			for window := []*cluster.Future[int]{porter.Who(ctx), porter.Who(ctx)}; !stop.Load(); window = append(window[1:], porter.Who(ctx)) {
				pid, err := window[0].Get(ctx)
				if at := slices.Index(seen, pid); err != nil || at >= 0 && at < len(seen)-1 {
					t.Errorf("caller %d got %d after %v, and %v", i, pid, seen, err)
					homes[i].Store(100)
					return
				} else if at < 0 {
					seen = append(seen, pid)
					homes[i].Add(1)
				}
			}
		})
	}
	for i := range 3 {
		harness.Await(t, "all callers to be served", func() bool { return min(homes[0].Load(), homes[1].Load(), homes[2].Load()) > int32(i) })
		if i < 2 {
			c.AddWorker()
			c.Workers[i].Signal(syscall.SIGTERM)
			c.Workers[i].Expect(0)
		}
	}
}

func TestResultsOutliveADrainedWorker(t *testing.T) {
	ctx := bounded(t)
	c, client := drainable(t, false)
	scribe := must(fixture.SpawnScribe(ctx, client, &fixture.Scribe{}, cluster.SpawnOptions{}))
	crew := must(fixture.SpawnCrew(ctx, client, &fixture.Crew{}, cluster.SpawnOptions{}))
	source := must(fixture.SpawnModel(ctx, client, &fixture.Model{Tensors: 3, Bytes: 1 << 20}, cluster.SpawnOptions{}))
	text := strings.Repeat("x", 1<<20)
	echo := crew.Echo(ctx, fixture.Texts{Text: []string{text}})
	harness.Must(t, echo.Wait(ctx))

	// The import waits its turn behind a call that waits at a gate, so the weights lie on the worker when it is drained.
	c.AddWorker("--label", "stays=yes")
	c.AwaitHealthy()
	stays := cluster.SpawnOptions{On: map[string]string{"stays": "yes"}}
	target := must(fixture.SpawnModel(ctx, client, &fixture.Model{}, stays))
	porter := must(fixture.SpawnPorter(ctx, client, &fixture.Porter{}, stays))
	target.HoldUpUntil(ctx, porter.Pass(ctx, c.Path("gate")))
	imported := target.ImportWeights(ctx, source.Group)
	exported := must(source.Checksum(ctx).Get(ctx))

	c.Client(0, "drain", c.Workers[0].Addr)
	c.Workers[0].Kill()
	c.Write("gate", "")
	shout := scribe.ShoutFrom(ctx, echo)
	if must(echo.Get(ctx)).Text[0] != text || must(shout.Get(ctx)).Shout[0] != strings.ToUpper(text) {
		t.Error("the rows have changed")
	}
	if harness.Must(t, imported.Wait(ctx)); must(target.Checksum(ctx).Get(ctx)) != exported {
		t.Error("the weights have changed")
	}
}

func TestADrainNeverResetsStateSilently(t *testing.T) {
	ctx := bounded(t)
	c, client := drainable(t, false)
	spawn := func(options cluster.SpawnOptions) fixture.PorterClient {
		porter := must(fixture.SpawnPorter(ctx, client, &fixture.Porter{}, options))
		for range 10 { // so that the worker need not see the calls that follow
			harness.Must(t, porter.Who(ctx).Wait(ctx))
		}
		return porter
	}
	fragile, renewable, untouched := spawn(cluster.SpawnOptions{Replicas: 2}), spawn(cluster.SpawnOptions{MaxRestarts: 1}), spawn(cluster.SpawnOptions{})
	harness.Must(t, cluster.WaitAll(ctx, fragile.Count(ctx), renewable.Count(ctx)))
	c.AddWorker()
	running := fragile.Replica(1).Pass(ctx, c.Path("gate"))
	awaitGate(t, c.Path("gate"))
	drain := c.StartClient("drain", c.Workers[0].Addr)
	harness.Await(t, "the drain to ask", func() bool { return fragile.Leaving() && renewable.Leaving() })
	renewable.Count(ctx) // nobody looks at this one
	requireError(t, renewable.Count(ctx).Wait(ctx), "lost its state", c.Workers[0].Addr+" was drained")
	c.Write("gate", "")
	drain.Expect(0)

	harness.Must(t, running.Wait(ctx))
	err := fragile.Count(ctx).Wait(ctx)
	if requireError(t, err, c.Workers[0].Addr+" was drained", "MaxRestarts"); !errors.Is(err, cluster.ErrActorDied) {
		t.Errorf("%v is no death", err)
	}
	if counts := []int{must(renewable.Count(ctx).Get(ctx)), must(untouched.Count(ctx).Get(ctx))}; !slices.Equal(counts, []int{1, 1}) {
		t.Errorf("the counts are %v", counts)
	}
	// The one restart is still there to spend.
	c.SignalDescendant(must(renewable.Who(ctx).Get(ctx)), syscall.SIGKILL)
	requireError(t, renewable.Pass(ctx, c.Path("never")).Wait(ctx), "SIGKILL")
	harness.Must(t, renewable.Count(ctx).Wait(ctx))
}

func TestACallThatOutlastsTheDrainTimeoutSaysSo(t *testing.T) {
	ctx := bounded(t)
	c, client := drainable(t, false, "--drain-timeout", "2s")
	porter := must(fixture.SpawnPorter(ctx, client, &fixture.Porter{}, cluster.SpawnOptions{}))
	c.AddWorker()
	endless := porter.Pass(ctx, c.Path("never"))
	awaitGate(t, c.Path("never"))
	c.Workers[0].Signal(syscall.SIGTERM)
	requireError(t, endless.Wait(ctx), c.Workers[0].Addr+" was being drained", "--drain-timeout")
	harness.Must(t, porter.Who(ctx).Wait(ctx))
}
