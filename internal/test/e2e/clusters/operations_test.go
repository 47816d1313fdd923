package clusters_test

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/callboard/callboard/cluster"
	. "github.com/callboard/callboard/internal/test/harness"
)

func requireState(c *Cluster, state cluster.State, code int) cluster.Status {
	c.T.Helper()
	c.AwaitStatus(string(state), func(s cluster.Status) bool { return s.State == state })
	status, got := c.Status()
	if status.State != state || got != code {
		c.T.Fatalf("the status is %s with exit code %d, not %s with %d", status.State, got, state, code)
	}
	return status
}

func TestStatusTellsStatesApart(t *testing.T) {
	e := NewFast(t)
	c := e.Cluster(3, 2)
	requireState(c, cluster.Healthy, 0)
	for _, head := range c.Heads { // any one of them will do
		e.Head(0, "status", "--head", head.Addr)
	}
	var refused cluster.Status
	Must(t, json.Unmarshal([]byte(c.Client(3, "status", "--json", "--token-file", e.Write("wrong", "wrong")).Stdout), &refused))
	if refused.State != cluster.Refused {
		t.Errorf("with another token the state is %s", refused.State)
	}
	Contains(t, c.Client(3, "runs", "--token-file", e.Path("wrong")).Stderr, "token")
	e.Write("right", "\uFEFF"+e.Token+"\r\n")
	c.Client(0, "status", "--token-file", e.Path("right"))

	c.Workers[0].Kill()
	Contains(t, strings.Join(requireState(c, cluster.Degraded, 1).Problems, " "), c.Workers[0].Addr+" is lost")
	c.Client(0, "drain", c.Workers[0].Addr)
	requireState(c, cluster.Healthy, 0)

	c.Heads[0].Signal(syscall.SIGSTOP)
	Contains(t, strings.Join(requireState(c, cluster.Degraded, 1).Problems, " "), c.Heads[0].Addr)
	c.Heads[1].Kill()
	requireState(c, cluster.NoQuorum, 1)
	c.Heads[2].Kill()
	requireState(c, cluster.Unreachable, 3)

	waiting := c.StartClient("status", "--wait", "2m")
	c.Heads[0].Signal(syscall.SIGCONT)
	c.Heads[1].Start()
	c.Heads[2].Start()
	waiting.Expect(0)
}

func TestHeadsRememberAcrossARestart(t *testing.T) {
	e := New(t)
	c := e.Cluster(3, 2, "--label", "rack=a")
	done, _ := c.Submit("done", Config("score.yaml"))
	done.Expect(0)
	// Enough steps for raft to take a snapshot and cut its log.
	going, run := c.Submit("going", e.Pipeline(4, 1, "steps: 1000000\nmodels: {maker: {actor: $Bulk}}\nflow: [{call: maker.make}]\n"))
	Await(t, "a snapshot on every head", func() bool {
		return !slices.ContainsFunc(c.Heads, func(head *Node) bool {
			snapshots, _ := os.ReadDir(head.DataDir + "/snapshots")
			return len(snapshots) == 0 || strings.HasSuffix(snapshots[0].Name(), ".tmp")
		})
	})
	before := c.Actors()
	for _, head := range c.Heads {
		head.Signal(syscall.SIGTERM)
	}
	for _, head := range c.Heads {
		head.Expect(0)
	}
	for _, worker := range c.Workers { // so that the heads cannot have learned of them anew
		worker.Signal(syscall.SIGSTOP)
	}
	for _, head := range c.Heads {
		head.Flags = []string{"--lost-after", "1m"}
		head.Start()
	}
	status := c.AwaitStatus("a leader", func(s cluster.Status) bool { return len(s.Runs) > 0 })
	if len(status.Workers) != 2 || status.Workers[0].Labels["rack"] != "a" || status.Runs[0].State != "succeeded" || status.Runs[1].State != "running" {
		t.Fatalf("after the restart: %+v", status)
	}
	for _, worker := range c.Workers {
		worker.Signal(syscall.SIGCONT)
	}
	run.AwaitStep(status.Runs[1].Step + 5)
	if after := c.Actors(); !slices.EqualFunc(before, after, func(a, b cluster.ActorStatus) bool { return a.PID == b.PID }) {
		t.Errorf("the actors were %v and are %v", before, after)
	}
	c.Client(0, "cancel", "r2", "--checkpoint")
	Contains(t, going.Expect(1).Stderr, "stopped", "--resume")
}

func TestHeadsCanBeAddedRemovedAndReplaced(t *testing.T) {
	e := New(t)
	c := e.Cluster(1, 1)
	p, _ := c.Submit("run", Config("score.yaml"))
	p.Expect(0)
	Contains(t, c.Client(1, "remove-head", c.Heads[0].Addr).Stderr, "no quorum")
	for range 3 {
		c.AddHead()
		c.AwaitHealthy()
	}

	first := c.Heads[0]
	c.Client(0, "remove-head", first.Addr)
	first.Kill()
	c.Heads = c.Heads[1:]
	c.AwaitHealthy() // the worker was only ever told of the first

	replaced := c.Leader()
	replaced.Kill()
	Must(t, os.RemoveAll(replaced.DataDir))
	replaced.Flags = []string{"--join", c.Addresses()}
	replaced.Start()
	replaced.AwaitLog("joined")
	c.AwaitHealthy()
	// With one of the other two gone, there is a quorum only if the new one counts.
	c.Heads[slices.IndexFunc(c.Heads, func(head *Node) bool { return head != replaced })].Kill()
	if status := requireState(c, cluster.Degraded, 1); status.Runs[0].State != "succeeded" {
		t.Errorf("runs: %+v", status.Runs)
	}
	Contains(t, e.Head(2, "serve", "--listen", "127.0.0.1:0", "--data-dir", first.DataDir).Stderr, "belongs to the head at "+first.Addr)
}

func TestAHeadKeepsItsName(t *testing.T) {
	e := New(t)
	c := e.Cluster(2, 0)
	serve := func(listen string, flags ...string) *Process {
		return e.StartHead(append([]string{"serve", "--listen", listen, "--data-dir", "third"}, flags...)...)
	}
	third := serve("127.0.0.1:0", "--advertise", "localhost", "--join", c.Addresses())
	name := third.AwaitAddress()
	listen := strings.Replace(name, "localhost", "127.0.0.1", 1)
	third.AwaitLog("joined")
	for _, flags := range [][]string{nil, {"--join", c.Addresses()}} { // restarted, and then replaced
		if third.Kill(); flags != nil {
			Must(t, os.RemoveAll(e.Path("third")))
		}
		if third = serve(listen, flags...); third.AwaitAddress() != name {
			t.Errorf("with %q, %s came back as %s", flags, name, third.AwaitAddress())
		}
	}
	third.AwaitLog("joined")
	third.Kill()
	Must(t, os.RemoveAll(e.Path("third")))
	Contains(t, serve(listen, "--advertise", listen, "--join", c.Addresses()).Expect(1).Stderr, "the cluster knows as "+name)
}

func TestExec(t *testing.T) {
	e := New(t)
	c := e.Cluster(1, 1, "--label", "rack=a")
	other := c.AddWorker("--label", "rack=b")
	c.AwaitHealthy()

	const failsTwice = `echo >> tries; n=$(wc -l < tries); echo "try $n"; echo "oops $n" >&2; test $n -ge 3`
	result := c.Client(0, "exec", "--retries", "2", "--", failsTwice)
	for _, worker := range c.Workers {
		Contains(t, result.Stdout, "["+worker.Addr+"] try 3", worker.Addr+": ok (tries: 3)")
		Contains(t, result.Stderr, "oops 3")
	}
	result = c.Client(1, "exec", "--on", "rack=b", "--retries", "1", "--", "exit 9")
	if Contains(t, result.Stdout, other.Addr, "exited with code 9 (tries: 2)"); strings.Contains(result.Stdout, c.Workers[0].Addr) {
		t.Errorf("it ran on the other rack too:\n%s", result.Stdout)
	}
	Contains(t, c.Client(2, "exec", "--on", "rack=z", "--", "true").Stderr, "no worker")
	Contains(t, c.Heads[0].Stderr(), "exit 9")

	result = c.Client(1, "exec", "--timeout", "1s", "--", "setsid sleep 1001 & (sleep 1002 &); echo started; sleep 1003")
	if Contains(t, result.Stdout, "started", "timed out after 1s"); len(e.Alive()) != 3 {
		t.Errorf("only the head and the workers should be left, not %v", e.Alive())
	}
	result = c.Client(0, "exec", "--on", "rack=a", "--", `head -c 50000000 /dev/zero | tr '\0' x; echo "end$CALLBOARD_TOKEN."`)
	if Contains(t, result.Stdout, "bytes left out", "xend."); len(result.Stdout) > 70_000 {
		t.Errorf("the output has %d bytes", len(result.Stdout))
	}
}

func TestServersExplainWhyTheyCannotStart(t *testing.T) {
	e := New(t)
	c := e.Cluster(1, 1)
	worker := func(code int, args ...string) string {
		return e.Start(append([]string{e.Binary("./cmd/worker"), "--head", c.Addresses()}, args...)...).Expect(code).Stderr
	}
	token := e.Write("other", e.Head(0, "token").Stdout)
	Contains(t, worker(3, "--listen", "127.0.0.1:0", "--data-dir", "w", "--token-file", token), "token")
	Contains(t, worker(2, "--listen", "127.0.0.1:0", "--data-dir", "w", "--token-file", e.Write("short", "hunter2")), "at least 16")
	Contains(t, worker(2, "--listen", c.Workers[0].Addr, "--data-dir", "w"), "--listen", "in use")
	Contains(t, worker(2, "--listen", "127.0.0.1:0", "--data-dir", c.Workers[0].DataDir), "--data-dir", "in use")
	Contains(t, worker(2, "--data-dir", "w"), "listen")
	e.Start(e.Binary("./cmd/worker"), "--head", c.Addresses(), "--listen", "127.0.0.1:0", "--data-dir", "w", "--advertise", strings.Replace(c.Workers[0].Addr, ":7401", ":1", 1)).
		AwaitLog("the leader cannot connect to this worker")
	c.AwaitHealthy() // with the one worker that it had
	Contains(t, e.Head(2, "serve", "--listen", "127.0.0.1:0", "--data-dir", "h", "--peers", "127.0.0.2:1,127.0.0.3:1").Stderr, "does not list this head")
	e.Vars = append(e.Vars, "CALLBOARD_TOKEN=")
	Contains(t, e.Head(2, "serve", "--listen", "127.0.0.1:0", "--data-dir", "h").Stderr, "CALLBOARD_TOKEN")
}
