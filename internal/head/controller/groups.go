package controller

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/internal/base/retry"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/internal/run/runfolder"
)

// restartBackoff paces a group that keeps failing. Its first restart is immediate.
var restartBackoff = retry.Policy{Delay: 50 * time.Millisecond, MaxDelay: 5 * time.Second}

type phase int

const (
	unstarted phase = iota
	starting
	ready
	// down lasts until the replicated state has the group's next generation.
	down
)

// group is one generation of a [state.Group]. Its ranks are numbered across its replicas.
type group struct {
	index      int
	model      *planner.Model
	replica    int
	generation int64
	slots      []state.Slot
	abandoned  bool

	phase      phase
	start      op
	masterPort portLease
	pids       []int32
	inFlight   int
	// overlaps counts the calls that began beside another.
	overlaps int
	// alone means that its last call was a hook or a probe, which nothing may queue behind.
	alone     bool
	weights   *rpc.WeightVersion
	importing op
	// draining lasts for one pass, and keeps later work off a group whose next import waits for it to be idle.
	draining bool
	serving
	// retirement is set once a drain has asked for a driver's group.
	retirement *retirement

	// An adopted group may still be busy with lastHeld, which may be broken: sent to only some ranks.
	adopted   bool
	lastHeld  rpc.CallKey
	broken    bool
	busyRanks int
	busySince time.Time

	// rivals take turns with it on a GPU.
	rivals    []*group
	offloaded []string
	moving    op
	// turnFor is the work that moves were begun for. No rival takes the GPUs until that has been called.
	turnFor *op
	// These two last for one pass: some work has asked for it, or for its absence.
	wanted      bool
	reservedFor *op
}

func (g *group) actor(rank int) *rpc.ActorID {
	return &rpc.ActorID{Model: g.model.Name, Replica: int32(g.replica + rank/g.model.Ranks), Rank: int32(rank % g.model.Ranks), Generation: g.generation}
}

// idle reports whether the group can take a call that must run alone.
func (g *group) idle() bool {
	return g.phase == ready && g.inFlight == 0 && g.busyRanks == 0 && !g.broken
}

// expected reports whether the group is about to serve, so that its share of the work should wait for it.
func (g *group) expected() bool {
	return g.phase == ready || g.phase != down && len(g.slots) > 0 && (g.generation == 0 || g.adopted)
}

func (c *Controller) nameOf(g *group) string { return c.run.Name(&c.run.Groups[g.index]) }

// followGroups replaces the groups that the replicated state has restarted or placed.
func (c *Controller) followGroups() {
	changed := c.groups == nil
	if changed {
		c.groups = make([]*group, len(c.run.Groups))
	}
	for i, want := range c.run.Groups {
		old := c.groups[i]
		if old != nil && old.generation == want.Generation && len(old.slots) == len(want.Slots) {
			continue
		}
		g := &group{index: i, model: c.plan.Model(want.Model), replica: want.Replica, generation: want.Generation, slots: want.Slots, abandoned: want.Abandoned}
		if failures := want.Failures.Infrastructure + want.Failures.User; failures > 1 {
			g.start.notBefore = c.now.Add(restartBackoff.Wait(failures - 1))
		}
		if old != nil {
			c.takeDown(old)
		}
		if old != nil && old.adopted {
			c.retired = slices.Insert(c.retired, 0, old)
		}
		c.groups[i], changed = g, true
	}
	if !changed {
		return
	}
	c.byModel, c.relays = make(map[string][]*group), nil
	for _, g := range c.groups {
		c.byModel[g.model.Name] = append(c.byModel[g.model.Name], g)
	}
	findRivals(c.groups)
	c.rosterChanges++
}

func (c *Controller) startGroups() {
	crowding := make(map[string]map[string]int)
	for _, g := range c.groups {
		switch {
		case g.phase != unstarted || g.abandoned || !c.reachable(g):
		case !g.adopted && c.ends() && c.run.Step == c.pauseAt && !g.model.Trains && g.model.Name != planner.SinkModel:
		case !g.adopted && g.model.Trains && !c.baseVerified():
		case !g.adopted && !c.evictRivals(&g.start, g):
		case len(g.slots) > 1 && !c.leased(&g.masterPort, g.slots[0].Node, fmt.Sprintf("%s/%d/%d", g.model.Name, g.replica, g.generation)):
		case g.adopted || c.due(&g.start):
			if crowding[g.model.Name] == nil {
				crowding[g.model.Name] = c.ranksPerNode(c.plan.Competitors(g.model))
			}
			c.startGroup(g, crowding[g.model.Name])
		}
	}
}

func (c *Controller) ranksPerNode(models []string) map[string]int {
	ranks := make(map[string]int)
	for _, model := range models {
		for _, g := range c.byModel[model] {
			for _, slot := range g.slots {
				ranks[slot.Node]++
			}
		}
	}
	return ranks
}

func (c *Controller) startGroup(g *group, crowding map[string]int) {
	g.phase = starting
	peers := make([]string, len(g.slots))
	for rank, slot := range g.slots {
		peers[rank] = slot.Node
	}
	j := &job{op: &g.start, what: "starting", groups: []*group{g}, spoils: true}
	program := Program(g.model, Workspace(c.run.Spec))
	for rank, slot := range g.slots {
		start := &rpc.Start{
			Actor: g.actor(rank), Program: program, Identity: c.identity(g, rank, crowding[slot.Node]), Seed: c.plan.Seed, TotalSteps: c.plan.Steps,
			Peers: peers, MasterPort: g.masterPort.port, LogDir: runfolder.LogDir(c.run.Spec.Out), TimeoutMs: g.model.StartTimeout.Milliseconds(),
		}
		if saved, ok := c.run.Base.Models[g.model.Name]; ok {
			start.Load = c.modelCheckpoint(c.run.Base, g.model.Name, saved)
		}
		if g.model.SeeGroupDevices {
			start.VisibleGpus = g.gpusOn(slot.Node)
		}
		j.add(g, rank, &rpc.Request{Order: &rpc.Request_Start{Start: start}})
	}
	j.done = func(replies []*rpc.Reply) {
		g.phase = ready
		c.rosterChanges++
		for rank, reply := range replies {
			g.pids = append(g.pids, reply.GetPid())
			c.send(g.slots[rank].Node, &rpc.Request{Order: &rpc.Request_AwaitExit{AwaitExit: g.actor(rank)}}, func(reply *rpc.Reply) {
				c.processEnded(g, rank, reply.Failure)
			})
		}
	}
	c.issue(j)
}

func (g *group) gpusOn(node string) []int32 {
	var gpus []int
	for _, slot := range g.slots {
		if slot.Node == node {
			gpus = append(gpus, slot.GPUs...)
		}
	}
	slices.Sort(gpus)
	return wire.Numbers[int32](slices.Compact(gpus))
}

func (c *Controller) identity(g *group, rank, neighbours int) *wire.Identity {
	id, slot := PlannedIdentity(c.plan, g.model), g.slots[rank]
	node, actor := c.cluster.Nodes[slot.Node], g.actor(rank)
	id.Run, id.Replica, id.RankInReplica, id.Rank, id.WorldSize = c.id, actor.Replica, actor.Rank, int32(rank), int32(len(g.slots))
	if len(slot.GPUs) > 0 {
		gpu := node.GPUs[slot.GPUs[0]]
		id.Gpus, id.SimulatedGpus, id.GpuShare = wire.Numbers[int32](slot.GPUs), gpu.Simulated, planner.GPUShare(g.model, gpu.Memory)
	}
	// Ranks that reserve no CPUs share the node's with those that work at the same time, so that their threads do not fight.
	if id.Threads = int32(math.Ceil(g.model.Resources.CPUs)); id.Threads == 0 {
		id.Threads = int32(max(int(node.CPUs)/neighbours, 1))
	}
	return id
}

// Identity returns what a model's first rank is told of itself, before it has a place.
func Identity(model *planner.Model) *wire.Identity {
	return &wire.Identity{
		Actor: model.Actor.Name, Config: model.Config, Model: model.Name, Trains: model.Trains, Threaded: model.Actor.Threaded,
		Replicas: int32(model.Replicas), RanksPerReplica: int32(model.Ranks), WorldSize: 1, Threads: 1,
		Colocated: model.Colocate != "", ImportsWeights: model.WeightsFrom != "",
		Agent: slices.ContainsFunc(model.Actor.Methods, func(m spec.Method) bool { return m.Agent }),
	}
}

// PlannedIdentity adds what follows from the other models.
func PlannedIdentity(plan *planner.Plan, model *planner.Model) *wire.Identity {
	id := Identity(model)
	id.Deterministic, id.AdapterSuffices, id.ReadAsFiles = plan.Deterministic, plan.AdapterSuffices(model.Name), plan.ReadAsFiles(model.Name)
	if model.WeightsFrom != "" && plan.AdapterSuffices(model.WeightsFrom) {
		id.AdapterRank = int32(plan.Model(model.WeightsFrom).Actor.AdapterRank)
	}
	return id
}

// portLease is a port on some node, once the worker has granted it.
type portLease struct {
	op
	port uint32
}

func (c *Controller) leased(lease *portLease, node, name string) bool {
	if c.due(&lease.op) {
		j := &job{op: &lease.op, what: "leasing a port", done: func(replies []*rpc.Reply) { lease.port = replies[0].GetPort() }}
		j.addFor(node, &rpc.Request{Order: &rpc.Request_LeasePort{LeasePort: name}})
		c.issue(j)
	}
	return lease.finished
}

// Actors returns the run's placed ranks, and a number that changes when they do.
// It returns none if that number is still known.
func (c *Controller) Actors(known int) (actors []*rpc.ActorStatus, version int) {
	if known == c.rosterChanges {
		return nil, known
	}
	for _, g := range c.groups {
		for rank, slot := range g.slots {
			actor := &rpc.ActorStatus{Run: c.id, Id: g.actor(rank), Worker: slot.Node, Gpus: wire.Numbers[int32](slot.GPUs)}
			if g.phase == ready {
				actor.Pid = g.pids[rank]
			}
			actors = append(actors, actor)
		}
	}
	return actors, c.rosterChanges
}
