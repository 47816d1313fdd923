package controller

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/callboard/callboard/internal/base/seed"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/planner"
)

// channel is the way by which a trainer sends its weights to one model itself.
type channel struct {
	op
	generation uint64
	lease      *portLease
}

// sync is one use of a channel.
type sync struct {
	model *planner.Model
	// members are the trainer and then the replicas that take part.
	members []*group
	version int64
	// serial tells it from other syncs of that version, since a replica may need one again.
	serial int64
}

func syncStage(model *planner.Model) string { return "sync " + model.Name }

// planSync returns a sync with those of the model's replicas that match.
func (c *Controller) planSync(model *planner.Model, version, serial int64, takesPart func(*group) bool) sync {
	s := sync{model: model, version: version, serial: serial, members: []*group{c.byModel[model.WeightsFrom][0]}}
	for _, g := range c.byModel[model.Name] {
		if takesPart(g) {
			s.members = append(s.members, g)
		}
	}
	return s
}

func (s sync) roster() (digest uint64) {
	for _, g := range s.members {
		digest = seed.Mix(digest, uint64(g.index), uint64(g.generation))
	}
	return digest
}

func (s sync) key(g *group) rpc.CallKey {
	return rpc.CallKey{Step: s.version, Stage: syncStage(s.model), Iteration: s.serial, Rows: seed.Mix(s.roster(), uint64(s.serial), uint64(g.index))}
}

// channelFor returns the sync's channel, which begins a new generation when the members change.
func (c *Controller) channelFor(s sync) *channel {
	t := c.trainer(s.model.WeightsFrom)
	ch := cmp.Or(t.channels[s.model.Name], &channel{})
	if generation := seed.Mix(seed.Text(c.run.Spec.Key), s.roster()); ch.generation != generation && !ch.running {
		ch.generation, ch.lease = generation, &portLease{}
	}
	t.channels[s.model.Name] = ch
	return ch
}

func (ch *channel) portName(s sync) string {
	return fmt.Sprintf("sync/%s/%x", s.model.Name, ch.generation)
}

// syncByChannel has the trainer and all of the model's live replicas run their hooks together.
func (c *Controller) syncByChannel(model *planner.Model, version int64) {
	s := c.planSync(model, version, int64(c.unique()), (*group).expected)
	if c.trainer(model.WeightsFrom).version != version || len(s.members) == 1 || slices.ContainsFunc(s.members, func(g *group) bool { return g.phase != ready }) {
		return
	}
	ch := c.channelFor(s)
	if !c.due(&ch.op) {
		return
	}
	leased := c.leased(ch.lease, s.members[0].slots[0].Node, ch.portName(s))
	if c.claim(&ch.op, weightsOnly, s.members...) && leased && !slices.ContainsFunc(s.members, func(g *group) bool { return !g.idle() }) {
		c.issueSync(ch, s)
	}
}

// resumeSync deals with a sync that an adopted group is in. It reports false if that can never finish.
func (c *Controller) resumeSync(g *group, model *planner.Model) bool {
	held := g.lastHeld
	accepted := func(member *group) bool {
		for key, by := range c.heldCalls {
			if key.Stage == held.Stage && key.Iteration == held.Iteration && by.Slot() == member.actor(int(key.Rank)).Slot() {
				return true
			}
		}
		return false
	}
	for _, takesPart := range []func(*group) bool{accepted, (*group).expected} {
		s := c.planSync(model, held.Step, held.Iteration, takesPart)
		if s.key(g) != held || !accepted(g) {
			continue
		}
		if ch := c.channelFor(s); !ch.lease.running {
			// The members are as the earlier leader prepared them, and this job keeps other work off them.
			j := &job{op: &ch.lease.op, what: "leasing a port", groups: s.members, done: func(replies []*rpc.Reply) {
				ch.lease.port = replies[0].GetPort()
				c.issueSync(ch, s)
			}}
			j.addFor(s.members[0].slots[0].Node, &rpc.Request{Order: &rpc.Request_LeasePort{LeasePort: ch.portName(s)}})
			c.issue(j)
		}
		return true
	}
	return false
}

func (c *Controller) issueSync(ch *channel, s sync) {
	members, sender, want := s.members, s.members[0], c.weightVersion(s.model, s.version)
	sender.turnFor = nil
	host, _, _ := net.SplitHostPort(sender.slots[0].Node)
	var roster []*wire.Member
	firstRank := make(map[*group]int)
	oneNode := true
	for _, g := range members {
		firstRank[g] = len(roster)
		for rank, slot := range g.slots {
			actor := g.actor(rank)
			roster = append(roster, &wire.Member{Model: actor.Model, Replica: actor.Replica, Rank: actor.Rank})
			oneNode = oneNode && slot.Node == sender.slots[0].Node
		}
	}
	if oneNode {
		host = "127.0.0.1"
	}
	// In a sync that is resumed, some may have done their part and gone on.
	members = slices.DeleteFunc(slices.Clone(members), func(g *group) bool { return g.lastHeld != s.key(g) && c.holds(g, s.key(g)) })
	j := &job{op: &ch.op, what: "syncing " + want.Describe(), spoils: true, done: func([]*rpc.Reply) {
		for _, g := range members {
			if g != sender {
				g.weights = want
			}
		}
		ch.op = op{}
	}}
	for _, g := range members {
		c.addCall(j, g, s.key(g), func(rank int) *rpc.Call {
			call := &rpc.Call{KeepUntil: want.Step + 1, Invocation: &wire.Invocation{
				Operation: wire.Operation_OPERATION_SEND_WEIGHTS, Step: want.Step, WeightVersion: want.Step,
				Channel: &wire.Channel{
					Address: net.JoinHostPort(host, strconv.Itoa(int(ch.lease.port))), Generation: ch.generation,
					Members: roster, Senders: int32(len(sender.slots)), Index: int32(firstRank[g] + rank),
				},
			}}
			if g == sender {
				call.StateVersion = &want.Step
			} else {
				g.weights, call.Weights, call.Invocation.Operation = nil, want, wire.Operation_OPERATION_RECEIVE_WEIGHTS
			}
			return call
		})
	}
	c.issue(j)
}
