// Package faults_test kills, freezes and cuts off real processes, and expects the weights of an undisturbed run.
package faults_test

import (
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/callboard/callboard/cluster"
	. "github.com/callboard/callboard/internal/test/harness"
)

// workload is a pipeline with the models policy, reward and trainer.
type workload struct {
	file          string
	stages, steps int
	flags         []string

	once    sync.Once
	weights string
	metrics string
}

var quickstart = &workload{file: Config("quickstart.yaml"), stages: 5, steps: 30, flags: Sets("steps=30", "checkpoint.every_steps=4")}

// requireUndisturbedResult compares a run with one that saw no fault.
func (w *workload) requireUndisturbedResult(e *Env, run Folder) {
	e.T.Helper()
	w.once.Do(func() {
		reference := e.Run("undisturbed", w.file, w.flags...)
		w.weights, w.metrics = reference.Weights(), reference.Read("metrics.jsonl")
	})
	if run.RequireWeights(w.weights); run.Read("metrics.jsonl") != w.metrics {
		e.T.Errorf("the metrics in %s are not those of the undisturbed run", run.Dir)
	}
}

// trial is a run on 3 heads and 3 workers that cannot end before its fault has come.
type trial struct {
	*Cluster
	*workload
	client *Process
	run    Folder
	gate   *Gate
	// actors and leader are as they were before the fault.
	actors []cluster.ActorStatus
	leader *Node
}

func begin(c *Cluster, w *workload) *trial {
	tr := &trial{Cluster: c, workload: w, gate: c.Gate("last", w.stages, w.steps)}
	tr.client, tr.run = c.Submit("run", w.file, slices.Concat(w.flags, tr.gate.Flags)...)
	tr.actors, tr.leader = c.Actors(), c.Leader()
	tr.run.AwaitStep(10)
	return tr
}

func (tr *trial) actor(model string, replica int) cluster.ActorStatus {
	return tr.actors[slices.IndexFunc(tr.actors, func(a cluster.ActorStatus) bool { return a.Model == model && a.Replica == replica })]
}

func (tr *trial) kill(model string, replica int) {
	if !tr.SignalDescendant(tr.actor(model, replica).PID, syscall.SIGKILL) {
		tr.T.Fatalf("%s replica %d was not running", model, replica)
	}
}

func (tr *trial) awaitEvent(kind string) Event {
	tr.T.Helper()
	Await(tr.T, "an event of kind "+kind, func() bool { return len(tr.run.Events(kind)) > 0 })
	return tr.run.Events(kind)[0]
}

// requireAdopted checks that a change of leader cost nothing.
func (tr *trial) requireAdopted() {
	tr.T.Helper()
	tr.awaitEvent("leader")
	if after := tr.Actors(); !slices.EqualFunc(tr.actors, after, func(a, b cluster.ActorStatus) bool { return a.PID == b.PID }) {
		tr.T.Errorf("the actors were %v and are %v", tr.actors, after)
	}
	tr.finish()
	if costs := tr.run.Events("failure", "restart", "rollback"); len(costs) > 0 {
		tr.T.Errorf("the change of leader led to %+v", costs)
	}
}

func (tr *trial) finish() {
	tr.T.Helper()
	tr.gate.Open()
	tr.client.Expect(0)
	tr.requireUndisturbedResult(tr.Env, tr.run)
}

func killLeader(tr *trial) {
	tr.leader.Kill()
	tr.requireAdopted()
}

func killReplica(model string) func(*trial) {
	return func(tr *trial) {
		tr.kill(model, 1)
		Contains(tr.T, tr.awaitEvent("failure").Message, model+" replica 1 died", "SIGKILL")
		tr.AwaitStatus("its successor", func(s cluster.Status) bool {
			return slices.ContainsFunc(s.Actors, func(a cluster.ActorStatus) bool {
				return a.Model == model && a.Replica == 1 && a.PID != 0 && a.PID != tr.actor(model, 1).PID
			})
		})
		tr.finish()
		if rolledBack := len(tr.run.Events("rollback")) > 0; rolledBack != (model == "trainer") {
			tr.T.Errorf("events: %+v", tr.run.Events())
		}
	}
}

func TestKillAnything(t *testing.T) {
	for name, fault := range map[string]func(*trial){
		"the leader":       killLeader,
		"a policy replica": killReplica("policy"),
		"a reward replica": killReplica("reward"),
		"a trainer rank":   killReplica("trainer"),
		"a worker": func(tr *trial) {
			worker := tr.actor("trainer", 0).Worker
			tr.Node(worker).Kill()
			Contains(tr.T, tr.awaitEvent("failure").Message, worker)
			tr.finish()
		},
		"everything, and resume on the same cluster": func(tr *trial) {
			tr.killEverything()
			for _, node := range slices.Concat(tr.Heads, tr.Workers) {
				node.Start()
			}
			tr.AwaitHealthy()
			tr.client, _ = tr.Submit("run", tr.file, slices.Concat(tr.flags, tr.gate.Flags, []string{"--resume"})...)
			tr.client.AwaitLog("writes to")
			tr.finish()
		},
		"everything, and resume on another": func(tr *trial) {
			tr.killEverything()
			tr.client, _ = tr.Cluster.Env.Cluster(1, 2).Submit("run", tr.file, append(tr.flags, "--resume", "--set", "models.reward.replicas=2")...)
			tr.gate.Open()
			Contains(tr.T, tr.client.Expect(0).Stderr, "resuming", "models.reward.replicas: 3 -> 2")
			tr.run.RequireWeights(tr.Run("undisturbed", tr.file, tr.flags...).Weights())
		},
		"a frozen leader": func(tr *trial) {
			tr.leader.Signal(syscall.SIGSTOP)
			tr.awaitEvent("leader")
			tr.leader.Signal(syscall.SIGCONT)
			tr.requireAdopted()
		},
		"a frozen worker": func(tr *trial) {
			policy := tr.actor("policy", 0)
			worker := tr.Node(policy.Worker)
			worker.Signal(syscall.SIGSTOP)
			tr.awaitEvent("failure")
			worker.Signal(syscall.SIGCONT)
			Await(tr.T, "the worker to stop its stale actors", func() bool { return !slices.Contains(tr.Alive(), policy.PID) })
			tr.AwaitHealthy()
			tr.finish()
		},
		"no quorum for a while": func(tr *trial) {
			down := []*Node{tr.leader, tr.Heads[(slices.Index(tr.Heads, tr.leader)+1)%3]}
			for _, head := range down {
				head.Kill()
			}
			tr.AwaitStatus("no quorum", func(s cluster.Status) bool { return s.State == cluster.NoQuorum })
			down[1].Start()
			tr.requireAdopted()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fault(begin(NewFast(t).Cluster(3, 3), quickstart))
		})
	}
}

func TestStaleSamplingSurvivesALeaderAndATrainer(t *testing.T) {
	stale := &workload{file: quickstart.file, stages: 5, steps: 30, flags: append(Sets("max_staleness=2", "flow.0.route=queue"), quickstart.flags...)}
	tr := begin(NewFast(t).Cluster(3, 3), stale)
	tr.leader.Kill()
	tr.awaitEvent("leader")
	tr.kill("trainer", 0)
	tr.awaitEvent("rollback")
	tr.finish()
}

func TestKillPythonActors(t *testing.T) {
	python := &workload{file: Root() + "/examples/python/pipeline.yaml", stages: 4, steps: 30, flags: Sets("steps=30", "checkpoint.every_steps=4")}
	for name, fault := range map[string]func(*trial){
		"the leader": killLeader, "a policy replica": killReplica("policy"), "a reward replica": killReplica("reward"), "a trainer rank": killReplica("trainer"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fault(begin(NewFast(t).Cluster(3, 3), python))
		})
	}
}

func (tr *trial) killEverything() {
	for _, pid := range tr.Alive() {
		tr.SignalDescendant(pid, syscall.SIGKILL)
	}
	Await(tr.T, "everything to be dead", func() bool { return len(tr.Alive()) == 0 })
}

func TestDrainingLosesNoStep(t *testing.T) {
	for name, drain := range map[string]func(*Cluster, *Node){
		"head drain": func(c *Cluster, worker *Node) { c.Client(0, "drain", worker.Addr) },
		"SIGTERM": func(_ *Cluster, worker *Node) {
			worker.Signal(syscall.SIGTERM)
			worker.Expect(0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := NewFast(t).Cluster(1, 3)
			// A drain waits for the step in progress, so no gate may hold one open.
			client, run := c.Submit("run", quickstart.file, Sets("steps=1000000", "checkpoint.every_steps=0")...)
			worker := c.Node(c.Actor("trainer", 0).Worker)
			run.AwaitStep(3)
			drain(c, worker)
			run.AwaitStep(run.Step() + 3)
			if slices.ContainsFunc(c.Actors(), func(a cluster.ActorStatus) bool { return a.Worker == worker.Addr }) {
				t.Errorf("%s still has actors", worker.Addr)
			}
			c.Client(0, "status")
			c.Client(0, "cancel", "r1", "--checkpoint")
			client.Expect(1)
			if failures := run.Events("failure"); len(failures) > 0 {
				t.Errorf("failures: %+v", failures)
			}
			Contains(t, run.Events("rollback")[0].Message, "so 0 steps are done again")
			requireResumesAsIfUndisturbed(c.Env, run)
		})
	}
}
