package controller

import (
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/callboard/callboard/internal/seed"
	"github.com/callboard/callboard/internal/wire"
	"github.com/callboard/callboard/internal/wire/rpc"
	"github.com/callboard/callboard/pipeline"
)

// channel is the way by which a trainer sends its weights to one model itself.
type channel struct {
	op
	generation uint64
	lease      *portLease
	// repeats counts the finished syncs of version, since a replica may need one again.
	version int64
	repeats uint64
}

// syncByChannel has the trainer and all of the model's live replicas run their hooks together.
func (c *Controller) syncByChannel(model *pipeline.PlannedModel, want *rpc.WeightVersion) {
	t := c.trainer(want.Model)
	if t.channels[model.Name] == nil {
		t.channels[model.Name] = &channel{}
	}
	ch, sender := t.channels[model.Name], c.groupOf(t)
	members := append([]*group{sender}, slices.DeleteFunc(slices.Clone(c.byModel[model.Name]), func(g *group) bool { return !g.expected() })...)
	if t.version != want.Step || !c.due(&ch.op) || len(members) == 1 || slices.ContainsFunc(members, func(g *group) bool { return g.phase != ready }) {
		return
	}
	generation := seed.Text(c.run.Spec.Key)
	for _, g := range members {
		generation = seed.Mix(generation, uint64(g.index), uint64(g.generation))
	}
	if ch.lease == nil || ch.generation != generation {
		ch.generation, ch.lease = generation, &portLease{}
	}
	if ch.version != want.Step {
		ch.version, ch.repeats = want.Step, 0
	}
	keyOf := func(g *group) rpc.CallKey {
		return keyFor(g, want.Step, "sync "+model.Name, seed.Mix(generation, ch.repeats, uint64(g.index)))
	}
	prepared := c.leased(ch.lease, sender.slots[0].Node, fmt.Sprintf("sync/%s/%x", model.Name, generation))
	for _, g := range members {
		placed := c.inHand(g, keyOf(g)) || c.claim(g, &ch.op, weightsOnly, members)
		prepared = prepared && placed && g.inFlight == 0 && c.accepts(g, keyOf(g))
	}
	if prepared {
		c.issueSync(ch, members, keyOf, want)
	}
}

func (c *Controller) issueSync(ch *channel, members []*group, keyOf func(*group) rpc.CallKey, want *rpc.WeightVersion) {
	sender := members[0]
	host, _, _ := net.SplitHostPort(sender.slots[0].Node)
	var roster []*wire.Member
	oneNode := true
	for _, g := range members {
		for rank, slot := range g.slots {
			actor := g.actor(rank)
			roster = append(roster, &wire.Member{Model: actor.Model, Replica: actor.Replica, Rank: actor.Rank})
			oneNode = oneNode && slot.Node == sender.slots[0].Node
		}
	}
	if oneNode {
		host = "127.0.0.1"
	}
	j := &job{op: &ch.op, what: "syncing " + want.Describe(), spoils: true, done: func([]*rpc.Reply) {
		for _, g := range members[1:] {
			g.weights = want
		}
		ch.op, ch.repeats = op{}, ch.repeats+1
	}}
	for _, g := range members {
		c.addCall(j, g, keyOf(g), func(int) *rpc.Call {
			call := &rpc.Call{KeepUntil: want.Step + 1, Invocation: &wire.Invocation{
				Operation: wire.Operation_OPERATION_SEND_WEIGHTS, Step: want.Step, WeightVersion: want.Step,
				Channel: &wire.Channel{
					Address: net.JoinHostPort(host, strconv.Itoa(int(ch.lease.port))), Generation: ch.generation,
					Members: roster, Senders: int32(len(sender.slots)), Index: int32(len(j.orders)),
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
