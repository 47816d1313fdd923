// Package clusters_test tests heads and workers as an operator runs them.
package clusters_test

import (
	"archive/tar"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/callboard/callboard/cluster"
	. "github.com/callboard/callboard/internal/test/harness"
)

func TestSubmitGivesTheWeightsOfALocalRun(t *testing.T) {
	e := New(t)
	short := Sets("steps=4", "checkpoint.every_steps=2", "data.prompts_per_step=16")
	want := e.Run("local", Config("quickstart.yaml"), short...).Weights()
	c := e.Cluster(3, 3)
	first, one := c.Submit("one", Config("quickstart.yaml"), short...)
	second, two := c.Submit("two", Config("quickstart.yaml"), short...)
	Contains(t, first.Expect(0).Stdout, want)
	second.Expect(0)
	one.RequireWeights(want)
	two.RequireWeights(want)
	for _, worker := range c.Workers {
		Contains(t, one.Events("placed")[0].Message, worker.Addr)
	}
	c.AwaitStatus("the stores to be empty", func(s cluster.Status) bool {
		return !slices.ContainsFunc(s.Workers, func(w cluster.WorkerStatus) bool { return w.StoreUsed > 0 })
	})
}

const bulk = `steps: 10
models:
  maker:   {actor: $Bulk, replicas: 2, on: {side: a}}
  checker: {actor: $Bulk, replicas: 3, on: {side: b}}
flow: [{call: maker.make}, {call: checker.check, route: stride}]
`

func TestPayloadStaysOffTheHeadAndCrossesOnce(t *testing.T) {
	e := NewFast(t)
	c := e.Cluster(1, 1, "--label", "side=a")
	receiver := c.AddWorker("--label", "side=b")
	c.AwaitHealthy()
	file := e.Pipeline(64, 64, bulk)
	measure := func(name string, width int, sets ...string) (throughHead, received, payload int64) {
		gate := e.Gate(name, 2, 1) // so that shipping the code is not measured
		p, run := c.Submit(name, file, append(gate.Flags, Sets(append(sets, fmt.Sprint("models.maker.config.width=", width))...)...)...)
		gate.Await()
		c.Actors()
		throughHead, received = -Traffic(t, c.Heads[0].PID), -Traffic(t, receiver.PID)
		gate.Open()
		p.Expect(0)
		if got := run.Metrics()[9]["checker/bytes"]; got != float64(64*8*width) {
			t.Fatalf("the checkers read %v bytes", got)
		}
		return throughHead + Traffic(t, c.Heads[0].PID), received + Traffic(t, receiver.PID), int64(10 * 64 * 8 * width)
	}
	small, _, _ := measure("small", 200)
	large, received, payload := measure("large", 20000)
	t.Logf("through the head: %d bytes, then %d with 100 times the payload (%d bytes)", small, large, payload)
	if large > 2*small {
		t.Errorf("the head's traffic grew from %d to %d bytes", small, large)
	}
	// Two of the ten steps may have crossed before the measurement began.
	_, broadcast, _ := measure("broadcast", 20000, "flow.1.route=broadcast")
	for route, got := range map[string]int64{"stride": received, "broadcast": broadcast} {
		if got < payload*8/10 || got > payload*11/10 {
			t.Errorf("with %s, the receiving node moved %d bytes for a payload of %d", route, got, payload)
		}
	}
}

const greeter = `steps: 1000000
setup: [{run: "echo prepared >> prepared.txt; test -e flaky || { touch flaky; exit 1; }", retries: 1}]
models: {parent: {actor: "exec:./actors:Parent", replicas: 2}}
flow: [{call: parent.greet}]
`

// submitGreeter starts a run whose code is in a folder that is gone by the time it returns.
func submitGreeter(c *Cluster) Folder {
	file := c.Pipeline(4, 2, greeter)
	c.Write("project/greeting.txt", "hello from the client")
	c.Write("project/token", c.Token)
	binary, err := os.ReadFile(c.Binary("./internal/test/e2e/testactors"))
	Must(c.T, err)
	Must(c.T, os.WriteFile(c.Path("project", "actors"), binary, 0o755))
	p, run := c.Submit("run", file, "--detach")
	if id := p.Expect(0).Stdout; id != "r1\n" {
		c.T.Fatalf("submit --detach printed %q", id)
	}
	Must(c.T, os.RemoveAll(c.Path("project")))
	return run
}

func TestCodeIsShippedAndRunsCanBeManaged(t *testing.T) {
	e := New(t)
	c := e.Cluster(1, 2)
	run := submitGreeter(c)
	run.AwaitStep(3)
	Must(t, os.Symlink(run.Dir, e.Path("alias")))
	Contains(t, c.Client(2, "submit", Config("score.yaml"), "--out", "alias", "--resume").Stderr, "in use")
	Contains(t, e.Head(2, "run", Config("score.yaml"), "--out", "run", "--resume").Stderr, "in use")
	Contains(t, c.Client(0, "runs").Stdout, "r1", "pipeline", "running")
	Contains(t, c.Client(0, "status").Stdout, "healthy", "leader", "parent", fmt.Sprint(c.Actor("parent", 1).PID))
	for _, worker := range c.Workers {
		prepared, _ := filepath.Glob(filepath.Join(worker.DataDir, "bundles", "*", e.Path("project", "prepared.txt")))
		if text, _ := os.ReadFile(strings.Join(prepared, "")); string(text) != "prepared\nprepared\n" {
			t.Errorf("the set-up command should have been tried twice on %s, and wrote %q", worker.Addr, text)
		}
		Contains(t, worker.Stderr(), "echo prepared")
	}

	logs := c.Client(0, "logs", "r1", "--model", "parent", "--replica", "1").Stdout
	if Contains(t, logs, "[parent.1.0] step 2: hello from the client"); strings.Contains(logs, "parent.0.0") {
		t.Errorf("the other replica's log is in:\n%s", logs)
	}
	Contains(t, c.Client(0, "logs", "r1", "--model", "parent", "--rank", "0").Stdout, "[parent.0.0]", "[parent.1.0]")
	Contains(t, c.Client(2, "logs", "r1", "--model", "parnet").Stderr, `did you mean "parent"`)
	following := c.StartClient("logs", "r1", "--follow")
	later := fmt.Sprintf("step %d:", run.Step()+50)
	Await(t, "a later step in the log", func() bool { return strings.Contains(following.Stdout(), later) })

	Contains(t, c.Client(0, "cancel", "r1").Stdout, "cancelled")
	following.Expect(0)
	if alive := e.Alive(); len(alive) != 3 {
		t.Errorf("only the head and the workers should be left, not %v", alive)
	}
	Contains(t, c.Client(2, "cancel", "r7").Stderr, "no run")
	requireNoToken(t, c, run)
}

func requireNoToken(t *testing.T, c *Cluster, run Folder) {
	shipped := 0
	Must(t, filepath.WalkDir(run.Dir, func(path string, _ fs.DirEntry, err error) error {
		if content, _ := os.ReadFile(path); strings.Contains(string(content), c.Token) {
			t.Errorf("%s holds the token", path)
		} else if _, err := tar.NewReader(strings.NewReader(string(content))).Next(); err == nil {
			shipped++
		}
		return err
	}))
	for _, node := range slices.Concat(c.Heads, c.Workers) {
		if strings.Contains(node.Stderr(), c.Token) {
			t.Errorf("the log of %s holds the token", node.Addr)
		}
	}
	if shipped != 1 {
		t.Errorf("the run folder has %d archives of code", shipped)
	}
}

func TestAKilledWorkerLeavesNothing(t *testing.T) {
	e := New(t)
	c := e.Cluster(1, 1)
	submitGreeter(c).AwaitStep(2)
	// The head, the worker, and three actors with a supervisor each, of which two have two descendants.
	if alive := e.Alive(); len(alive) != 12 {
		t.Fatalf("%d processes are running", len(alive))
	}
	c.Workers[0].Kill()
	// Shared memory has no name, so it is free once no process is left to hold it.
	Await(t, "only the head to be left", func() bool { return slices.Equal(e.Alive(), []int{c.Heads[0].PID}) })

	c.AwaitStatus("the run to wait", func(s cluster.Status) bool { return s.Runs[0].State == "waiting" && s.Runs[0].Reason != "" })
	step := c.Folder("run").Step()
	c.AddWorker()
	c.Folder("run").AwaitStep(step + 3) // on a worker that was not there when the code was shipped
}

func TestSubmitRefusesWhatCannotWork(t *testing.T) {
	e := New(t)
	c := e.Cluster(1, 1)
	submit := func(code int, sets ...string) string {
		p, _ := c.Submit("run", Config("score.yaml"), Sets(sets...)...)
		return p.Expect(code).Stderr
	}
	Contains(t, submit(2, "models.reward.on.rack=z"), "reward", "rack=z")
	Contains(t, submit(2, "flow.0.call=reward.scroe"), `did you mean "score"`)
	Contains(t, submit(1, `setup=[{run: "echo no luck; exit 3", retries: 1}]`), "no luck", "exited with code 3", "tries: 2")
	Must(t, os.Truncate(e.Write("project/model/weights.bin", ""), 17<<20))
	Contains(t, submit(1, "workdir=project", `setup=[{run: "wc -c model/weights.bin; exit 1"}]`), "not shipping", "17825792 model/weights.bin")
	Contains(t, c.Client(0, "check", Config("score.yaml")).Stdout, "reward.score", c.Workers[0].Addr)
	submit(0)
}
