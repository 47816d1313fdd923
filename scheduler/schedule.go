package scheduler

import (
	"cmp"
	"slices"
)

// Schedule returns a decision for each request, in the same order.
//
// The requests are all live runs in the order of their submission, those with
// every rank placed too, since they tell what is in use. No other order in the
// input matters, and the input is not changed.
//
// Runs that hold some places and lack others go first, then those with a higher
// priority, then the earlier ones. A run that must wait keeps all that it could
// use from the runs behind it, so small runs cannot starve a large one. They may
// still take what it has no use for.
func Schedule(nodes []Node, requests []Request) []Decision {
	s := pass{now: newCluster(nodes)}
	decisions := make([]Decision, len(requests))
	var queue []*run
	for i := range requests {
		decisions[i].Run = requests[i].Run
		r := newRun(s.now, &requests[i], &decisions[i])
		s.now.take(r.held...)
		s.runs = append(s.runs, r)
		if len(r.demands) > 0 {
			queue = append(queue, r)
		}
	}
	if len(queue) == 0 {
		return decisions
	}
	slices.SortStableFunc(queue, func(a, b *run) int {
		return cmp.Or(cmp.Compare(min(len(b.held), 1), min(len(a.held), 1)), cmp.Compare(b.Priority, a.Priority))
	})
	s.empty = newCluster(nodes)
	for _, r := range queue {
		s.decide(r)
	}
	s.breakDeadlock()
	return decisions
}

// pass is one walk down the queue.
type pass struct {
	// now has what all runs hold. empty has nothing, between the questions put to it.
	now, empty *cluster
	runs       []*run
	waiting    []*run
}

func (s *pass) decide(r *run) {
	for _, d := range r.demands {
		d.survey(s.empty)
	}
	s.now.keeping = true
	grants, ok := s.now.place(r)
	s.now.keeping = false
	if ok {
		r.decision.Slots = s.now.slots(grants)
		r.held = append(r.held, grants...)
		return
	}

	s.empty.take(r.held...)
	if !s.empty.fits(r) {
		r.decision.Never, r.decision.Reason = true, s.empty.whyNever(r)
	}
	s.empty.release(r.held...)
	if !r.decision.Never {
		r.decision.Reason = s.whyWaiting(r)
		s.waiting = append(s.waiting, r)
		s.keepFor(r)
	}
}

// fits is place without the taking.
func (c *cluster) fits(r *run) bool {
	grants, ok := c.place(r)
	c.release(grants...)
	return ok
}

// keepFor sets aside, on each node, the most that a waiting run could take there.
func (s *pass) keepFor(r *run) {
	for _, d := range r.demands {
		missing := d.missingRanks()
		for _, i := range d.hosts {
			h := &s.now.hosts[i]
			n := int64(min(missing, s.empty.fit(&s.empty.hosts[i], d)))
			h.keptCPUs = min(h.keptCPUs+n*d.cpus, toUnits(h.CPUs))
			h.keptMemory += min(n*d.memory, h.Memory-h.keptMemory)
			for j := range h.devices {
				dev := &h.devices[j]
				dev.kept = dev.kept || d.accepts[dev.kind]
			}
		}
	}
}

// breakDeadlock looks at runs that lost a part of their places. They wait while
// they hold the rest, so two of them may each wait for the other. The last ones
// in the queue then yield, until the first would fit once the running runs end.
func (s *pass) breakDeadlock() {
	holding := slices.DeleteFunc(slices.Clone(s.waiting), func(r *run) bool { return len(r.held) == 0 })
	if len(holding) < 2 {
		return
	}
	for _, r := range holding {
		s.empty.take(r.held...)
	}
	first := holding[0]
	for _, r := range slices.Backward(holding[1:]) {
		if s.empty.fits(first) {
			return
		}
		if r.holdsAnyOf(first.wants(len(s.empty.hosts))) {
			s.empty.release(r.held...)
			r.decision.Yield = true
			r.decision.Reason += "; it must give up its places, without which " + first.Run + " cannot fit"
		}
	}
}

// resources is a set of kinds of resource.
type resources uint8

const (
	someGPUs resources = 1 << iota
	someCPUs
	someMemory
)

func (d *demand) resources() resources {
	var set resources
	if d.seats > 0 {
		set |= someGPUs
	}
	if d.cpus > 0 {
		set |= someCPUs
	}
	if d.memory > 0 {
		set |= someMemory
	}
	return set
}

// wants returns, by node, the kinds of resource that a run's missing ranks could take there.
func (r *run) wants(hosts int) []resources {
	wanted := make([]resources, hosts)
	for _, d := range r.demands {
		set := d.resources()
		for _, i := range d.hosts {
			wanted[i] |= set
		}
	}
	return wanted
}

func (r *run) holdsAnyOf(wanted []resources) bool {
	return slices.ContainsFunc(r.held, func(g grant) bool { return wanted[g.host]&g.demand.resources() != 0 })
}

func (r *run) wantsAnyOf(wanted []resources) bool {
	return slices.ContainsFunc(r.demands, func(d *demand) bool {
		set := d.resources()
		return slices.ContainsFunc(d.hosts, func(i int) bool { return wanted[i]&set != 0 })
	})
}
