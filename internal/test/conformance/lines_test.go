package conformance

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/callboard/callboard/cluster"
	"github.com/callboard/callboard/cluster/local"
	"github.com/callboard/callboard/internal/test/harness"
)

// onLine returns the group once the client has a line to it. The first round opens the
// session, and in the second the worker passes the line before it answers the call with a batch.
func onLine(t *testing.T, g *cluster.Group) *cluster.Group {
	for range 2 {
		must(callValue[int](t, g, "cancelled"))
		must(callForEffect(t, g, "observe", xs(1)).Get(patient(t)))
	}
	return g
}

func linger(t *testing.T, g *cluster.Group) (call *cluster.Future[struct{}], begun func() bool) {
	mark := filepath.Join(t.TempDir(), "begun")
	call = cluster.CallValue[struct{}](patient(t), g, "linger", cluster.Request{Values: []any{mark}})
	return call, func() bool { _, err := os.Stat(mark); return err == nil }
}

func parentOf(pid int) (parent int) {
	_, rest, _ := bytes.Cut(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))), []byte("PPid:"))
	must(fmt.Sscan(string(rest), &parent))
	return parent
}

func workerOf(t *testing.T, c *local.Cluster) int {
	return parentOf(parentOf(c.Status(patient(t)).Actors[0].PID))
}

func TestLines(t *testing.T) {
	onBothHosts(t, func(t *testing.T, h host) {
		ctx, c := patient(t), start(t, local.Options{})
		g := onLine(t, h.spawn(t, c, "Subject", cluster.SpawnOptions{Name: "shared", MaxRestarts: 2}))

		t.Run("need no worker", func(t *testing.T) {
			worker := workerOf(t, c)
			harness.Must(t, syscall.Kill(worker, syscall.SIGSTOP))
			defer syscall.Kill(worker, syscall.SIGCONT) //nolint:errcheck // it has just been stopped
			// Neither the call nor its answer fits in a socket's buffer.
			sent := bytes.Repeat([]byte{1}, 300_000)
			equal(t, "the answer's length", len(must(callValue[[]byte](t, g, "repeat", sent, 2))), 2*len(sent))
		})

		t.Run("keep the order of calls with and without batches", func(t *testing.T) {
			var sums []*cluster.Future[float64]
			for i := range 50 {
				// Drop fails unless keep has run just before it.
				callForEffect(t, g, "keep", xs(append(make([]float32, 20_000), float32(i))...))
				sums = append(sums, cluster.CallValue[float64](ctx, g, "drop", cluster.Request{}))
				if i%3 == 0 { // the next keep then has to wait for calls on the line
					must(sums[i].Get(ctx))
					must(callForEffect(t, g, "keep", xs(make([]float32, 20_000)...)).Get(ctx))
					cluster.CallValue[[]byte](ctx, g, "repeat", cluster.Request{Values: []any{[]byte{1}, 100_000}})
					cluster.CallValue[float64](ctx, g, "drop", cluster.Request{})
				}
			}
			for i, sum := range sums {
				equal(t, "the kept sum", must(sum.Get(ctx)), float64(i))
			}
		})

		t.Run("carry cancellations, also of what waits", func(t *testing.T) {
			running, begun := linger(t, g)
			queued, _ := linger(t, g)
			held := callForEffect(t, g, "observe", xs(1))
			harness.Await(t, "the call to run", begun)
			held.Cancel()
			queued.Cancel()
			running.Cancel()
			// The queued call may begin just before its cancellation arrives.
			if count := must(callValue[int](t, g, "cancelled")); count != 1 && count != 2 {
				t.Errorf("%d calls saw their cancellation", count)
			}
		})

		t.Run("cancel the call of a driver that is gone", func(t *testing.T) {
			before, other := must(callValue[int](t, g, "cancelled")), must(cluster.Connect(ctx, c.Options()))
			call, begun := linger(t, onLine(t, must(other.Lookup(ctx, "shared"))))
			harness.Await(t, "the call to run", begun)
			if harness.Must(t, other.Close()); !errors.Is(call.Wait(ctx), cluster.ErrClosed) {
				t.Errorf("the call gave %v", call.Wait(ctx))
			}
			equal(t, "cancellations", must(callValue[int](t, g, "cancelled")), before+1)
		})

		t.Run("say how the actor died", func(t *testing.T) {
			fatal := cluster.CallValue[struct{}](ctx, g, "fail", cluster.Request{Values: []any{"exit"}})
			mentions(t, fatal.Wait(ctx), "exited with code 3", "last words")
			equal(t, "the successor's count", must(callValue[int](t, onLine(t, g), "cancelled")), 0)
		})

		t.Run("fail with their worker", func(t *testing.T) {
			call, begun := linger(t, g)
			harness.Await(t, "the call to run", begun)
			held := callForEffect(t, g, "observe", xs(1))
			harness.Must(t, syscall.Kill(workerOf(t, c), syscall.SIGKILL))
			for _, err := range []error{call.Wait(ctx), held.Wait(ctx)} {
				if !errors.Is(err, cluster.ErrActorDied) {
					t.Errorf("a call gave %v", err)
				}
			}
		})

		t.Run("fail when the actor is stopped", func(t *testing.T) {
			harness.Await(t, "a successor", func() bool { _, err := callValue[int](t, g, "cancelled"); return err == nil })
			call, begun := linger(t, onLine(t, g))
			harness.Await(t, "the call to run", begun)
			if harness.Must(t, g.Kill(ctx)); !errors.Is(call.Wait(ctx), cluster.ErrActorDied) {
				t.Errorf("the call gave %v", call.Wait(ctx))
			}
		})
	})
}
