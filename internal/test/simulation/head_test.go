package simulation

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/controller"
	"github.com/callboard/callboard/internal/head/placement"
	"github.com/callboard/callboard/internal/head/state"
)

const (
	lostAfter         = 3 * time.Second
	heartbeatInterval = lostAfter / 6
)

// head is one leader's term. It goes on with the state that it last saw until it learns that the term is over.
type head struct {
	*world
	term uint64
	view *state.State
	// log is what it has proposed and raft has not yet committed.
	log          []entry
	frozen, gone bool

	heard   map[string]time.Duration
	layout  int64
	placing bool
	runner  *runner
}

type entry struct {
	command state.Command
	then    func()
}

func (w *world) elect() {
	w.term++
	if w.term > 1 && w.oneIn(8) {
		w.committed = must(state.Decode(must(json.Marshal(w.committed))))
	}
	h := &head{world: w, term: w.term, view: w.committed, layout: -1, heard: map[string]time.Duration{}}
	for _, node := range w.workers {
		h.heard[node.address] = w.now + lostAfter/2
	}
	w.leader = h
	w.tracef("term %d begins", h.term)
	h.react()
	h.after(h.upTo(heartbeatInterval), h.hearWorkers)
}

// depose ends the term. Raft commits any number of the entries that were in doubt.
func (h *head) depose(election time.Duration) {
	for _, e := range h.log[:h.IntN(len(h.log)+1)] {
		h.commit(e.command)
	}
	h.leader = nil
	h.mendAfter(election, h.elect)
}

func (h *head) apply(command state.Command, then func()) {
	if h.log = append(h.log, entry{command, then}); len(h.log) == 1 {
		h.replicate()
	}
}

func (h *head) replicate() {
	delay := h.upTo(4 * ms)
	if h.roughOneIn(20) {
		delay = h.upTo(400 * ms)
	}
	h.after(delay, func() {
		if h.leader != h {
			return
		}
		e := h.log[0]
		if h.log = h.log[1:]; len(h.log) > 0 {
			h.replicate()
		}
		h.commit(e.command)
		if h.view = h.committed; e.then != nil {
			e.then()
		}
		h.react()
	})
}

// react does what the leader's loops do when the state has changed.
func (h *head) react() {
	if run := h.run(); !run.Ended && (h.runner == nil || h.runner.id != run.ID) {
		h.runner = &runner{head: h, id: run.ID, links: map[string]*link{}}
		h.runner.control = controller.New(h.runner, h.term, run.ID)
	}
	if h.runner != nil {
		h.runner.poke()
	}
	if h.placing || h.layout == h.view.Layout {
		return
	}
	h.layout = h.view.Layout
	for _, command := range placement.Commands(h.view) {
		h.placing = true
		h.apply(command, func() { h.placing = false })
	}
}

// hearWorkers stands for a round of heartbeats.
func (h *head) hearWorkers() {
	if h.leader != h {
		return
	}
	h.after(heartbeatInterval, h.hearWorkers)
	for _, node := range h.workers {
		known := h.view.Nodes[node.address]
		switch {
		case node.reachable():
			h.heard[node.address] = max(h.heard[node.address], h.now)
			h.hear(node, known)
		case known.Alive() && h.now-h.heard[node.address] > lostAfter:
			h.apply(state.Command{NodeDown: &state.NodeDown{Address: node.address, Incarnation: known.Incarnation, State: state.Lost, Reason: "it is silent"}}, nil)
		}
	}
}

func (h *head) hear(node *worker, known *state.Node) {
	registered := known != nil && known.Incarnation == node.life.incarnation
	switch {
	case registered && !known.Alive(), !registered && len(node.life.runs) > 0:
		h.tracef("%s learns that it is written off", node.address)
		node.die()
		node.boot()
		return
	case !registered:
		h.apply(state.Command{NodeUp: node.describe()}, nil)
	case known.State == state.Draining && !h.hosts(node):
		h.tracef("%s leaves", node.address)
		h.apply(state.Command{NodeDown: &state.NodeDown{Address: node.address, Incarnation: known.Incarnation, Reason: "it has left"}}, nil)
		node.die()
		h.mendAfter(h.upTo(5*time.Second), node.boot)
		return
	}
	for _, r := range node.life.runs {
		if h.view.Runs[r.id].Ended {
			r.ledger.End()
		}
	}
}

func (h *head) hosts(node *worker) bool {
	there := func(g state.Group) bool { return g.On(func(slot state.Slot) bool { return slot.Node == node.address }) }
	return h.view.FindRun(func(run *state.Run) bool { return slices.ContainsFunc(run.Groups, there) }) != nil
}

// runner is the loop around a controller, and that controller's world.
type runner struct {
	*head
	id      string
	control *controller.Controller
	links   map[string]*link
	replies []*rpc.Reply

	poked, done bool
	wake        time.Time
}

func (r *runner) poke() {
	if !r.poked {
		r.poked = true
		r.after(r.upTo(200*µs), r.step)
	}
}

func (r *runner) step() {
	if r.poked = false; r.gone || r.frozen || r.done {
		return
	}
	r.folder.sync(r.term, r.view.Runs[r.id])
	replies := r.replies
	r.replies = nil
	wake := r.control.Step(origin.Add(r.now), r.view, replies)
	if !wake.IsZero() && !wake.Equal(r.wake) {
		r.wake = wake
		r.after(wake.Sub(origin)-r.now, func() {
			if r.wake.Equal(wake) {
				r.poke()
			}
		})
	}
}

func (r *runner) Propose(command state.Command) { r.apply(command, nil) }

func (r *runner) Conclude() {
	r.done = true
	r.Hangup()
	r.apply(state.Command{Run: r.id, End: true}, nil)
}

func (r *runner) Send(node string, request *rpc.Request) {
	if r.links[node] == nil {
		r.links[node] = &link{runner: r, to: r.worker(node)}
	}
	r.links[node].send(request)
	r.requests++
	r.considerFault()
}

func (r *runner) Hangup() {
	for _, l := range r.links {
		l.closed = true
	}
	clear(r.links)
}
