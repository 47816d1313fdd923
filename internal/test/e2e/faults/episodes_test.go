package faults_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/callboard/callboard/cluster"
	. "github.com/callboard/callboard/internal/test/harness"
)

const episodesPerStep = 16

// midEpisode is a run whose agents, which swallow the endpoint's errors, are all held between two requests.
type midEpisode struct {
	*trial
	sandboxes string
}

// open returns the sandboxes of live processes.
func (m midEpisode) open() []string {
	sandboxes, _ := filepath.Glob(filepath.Join(m.sandboxes, "*"))
	alive := m.Alive()
	return slices.DeleteFunc(sandboxes, func(name string) bool {
		pid, _ := strconv.Atoi(filepath.Ext(name)[1:])
		return !slices.Contains(alive, pid)
	})
}

func TestKillAnythingInMidEpisode(t *testing.T) {
	agents := &workload{stages: 3, steps: 8, flags: Sets("steps=8", "data.samples_per_prompt=4", "checkpoint.every_steps=2")}
	killWorkerOf := func(model string) func(midEpisode) {
		return func(m midEpisode) {
			m.Node(m.actor(model, 1).Worker).Kill()
			m.awaitEvent("failure")
		}
	}
	for name, fault := range map[string]func(midEpisode){
		"the agent's process": func(m midEpisode) { m.kill("agent", 1) },
		"a policy replica":    func(m midEpisode) { m.kill("policy", 1) },
		"a trainer rank": func(m midEpisode) {
			m.kill("trainer", 1)
			m.awaitEvent("rollback")
		},
		"an agent's worker": killWorkerOf("agent"),
		"a policy's worker": killWorkerOf("policy"),
		"the leader": func(m midEpisode) {
			before := m.open()
			m.leader.Kill()
			m.awaitEvent("leader")
			if m.Actors(); !slices.Equal(m.open(), before) {
				m.T.Errorf("the episodes %v have become %v", before, m.open())
			}
		},
		"a frozen policy": func(m midEpisode) { m.SignalDescendant(m.actor("policy", 1).PID, syscall.SIGSTOP) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := NewFast(t).Cluster(3, 3)
			m := midEpisode{&trial{Cluster: c, gate: c.Gate("last", agents.stages, agents.steps)}, t.TempDir()}
			file, release := c.Agents("{}"), c.Path("release")
			held := Sets(fmt.Sprintf("models.agent.config={sandboxes: %q, gate: {step: 4, until: %q}}", m.sandboxes, release), "models.policy.spread=true", "models.agent.spread=true")
			if name == "a frozen policy" { // a reward of 0 would be a measure of the fault
				held = append(held, Sets("flow.0.deadline=8s", "flow.0.on_deadline=default", "flow.0.defaults={reward: 0, seen: []}")...)
			}
			m.client, m.run = c.Submit("run", file, slices.Concat(agents.flags, held, m.gate.Flags)...)
			m.run.AwaitStep(3)
			Await(t, "all episodes to be under way", func() bool { return len(m.open()) == episodesPerStep })
			m.actors, m.leader = c.Actors(), c.Leader()
			fault(m)
			Must(t, os.WriteFile(release, nil, 0o644))

			m.gate.Await()
			m.run.AwaitStep(agents.steps - 1)
			Await(t, "all sandboxes to be closed", func() bool { return len(m.open()) == 0 })
			if !slices.ContainsFunc(c.Actors(), func(a cluster.ActorStatus) bool { return a.Model == "agent" }) {
				t.Fatal("no agent is left that could hold one")
			}
			m.gate.Open()
			m.client.Expect(0)
			m.run.RequireWeights(c.Run("undisturbed", file, agents.flags...).Weights())
		})
	}
}
