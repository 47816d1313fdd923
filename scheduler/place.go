package scheduler

import (
	"cmp"
	"slices"
	"strings"
)

// maxReorders bounds how often a model that was left out gets to go first.
const maxReorders = 4

// place takes room for all of a run's missing ranks, or for none.
func (c *cluster) place(r *run) ([]grant, bool) {
	if !c.mayFit(r) {
		return nil, false
	}
	hardest := slices.SortedStableFunc(slices.Values(r.demands), harderFirst)
	for _, spread := range []bool{true, false} {
		order := slices.Clone(hardest)
		for range maxReorders {
			grants, failed := c.placeInOrder(order, spread)
			if failed < 0 {
				return grants, true
			}
			left := order[failed]
			order = slices.Insert(slices.Delete(order, failed, failed+1), 0, left)
		}
		if !slices.ContainsFunc(order, func(d *demand) bool { return d.Spread }) {
			break
		}
	}
	return c.search(hardest)
}

// harderFirst puts the models with the fewest nodes to choose from first, and then the largest replicas.
func harderFirst(a, b *demand) int {
	lastIfFree := func(d *demand) int {
		if d.reservesNothing() {
			return 1
		}
		return 0
	}
	perReplica := func(d *demand, perRank int64) float64 { return float64(d.Ranks) * float64(perRank) }
	return cmp.Or(
		cmp.Compare(lastIfFree(a), lastIfFree(b)),
		cmp.Compare(len(a.hosts), len(b.hosts)),
		cmp.Compare(perReplica(b, b.gpus()), perReplica(a, a.gpus())),
		cmp.Compare(perReplica(b, b.cpus), perReplica(a, a.cpus)),
		cmp.Compare(perReplica(b, b.memory), perReplica(a, a.memory)),
	)
}

// placeInOrder gives each replica the best node that is left. It returns the
// index of the model that found none, having taken nothing, or else -1.
func (c *cluster) placeInOrder(order []*demand, spread bool) (grants []grant, failed int) {
	gangs := 0
	for _, d := range order {
		gangs += len(d.missing)
	}
	grants = make([]grant, 0, gangs)
	for i, d := range order {
		var ok bool
		if grants, ok = c.placeModel(grants, d, spread && d.Spread || d.reservesNothing()); !ok {
			c.release(grants...)
			return nil, i
		}
	}
	return grants, -1
}

func (c *cluster) placeModel(grants []grant, d *demand, spread bool) ([]grant, bool) {
	nodes := newRanking(c, d, spread)
	give := func(h *host, g *gang) {
		n := min(c.fit(h, d), len(g.ranks))
		if n == 0 {
			return
		}
		given := grant{demand: d, replica: g.replica, ranks: g.ranks[:n], host: h.index, gpus: c.pickGPUs(h, d, n, spread)}
		c.take(given)
		nodes.gave(h, n)
		grants, g.ranks = append(grants, given), g.ranks[n:]
	}
	// Ranks rejoin their replicas before others can take that room.
	gangs := slices.Clone(d.missing)
	for i := range gangs {
		for _, beside := range gangs[i].beside {
			if h := &c.hosts[beside]; d.acceptsLabels(h) {
				give(h, &gangs[i])
			}
		}
	}
	var h *host
	for i := range gangs {
		g := &gangs[i]
		split := d.maySplit(*g)
		for len(g.ranks) > 0 {
			switch {
			case split:
				h = nodes.best(1, min(len(g.ranks), d.mostPerHost))
			case !d.Collective || spread:
				h = nodes.best(d.Ranks, d.Ranks)
			case h == nil || c.fit(h, d) < d.Ranks:
				h = nodes.best(d.Ranks, min(len(gangs)-i, d.mostPerHost/d.Ranks)*d.Ranks)
			}
			if h == nil {
				return grants, false
			}
			give(h, g)
		}
	}
	return grants, true
}

// pickGPUs chooses the GPUs for n ranks on a node that has room for them.
func (c *cluster) pickGPUs(h *host, d *demand, n int, spread bool) []int {
	switch {
	case d.seats == 0:
		return nil
	case d.sharesGPUs():
		return c.pickShared(h, d, n, spread || d.Collective)
	}
	return c.pickWhole(h, d, n)
}

// slots lists grants rank by rank, in the order that [Decision] promises.
func (c *cluster) slots(grants []grant) []Slot {
	order := make([]*grant, len(grants))
	ranks := 0
	for i := range grants {
		order[i] = &grants[i]
		ranks += len(grants[i].ranks)
	}
	slices.SortFunc(order, func(a, b *grant) int {
		if a.demand != b.demand {
			return strings.Compare(a.demand.Name, b.demand.Name)
		}
		return cmp.Or(cmp.Compare(a.replica, b.replica), cmp.Compare(a.ranks[0], b.ranks[0]))
	})
	slots := make([]Slot, 0, ranks)
	for _, g := range order {
		for i, rank := range g.ranks {
			slot := Slot{Model: g.demand.Name, Replica: g.replica, Rank: rank, Node: c.hosts[g.host].Name}
			if seats := g.demand.seats; seats > 0 {
				slot.GPUs = slices.Clip(g.gpus[i*seats : (i+1)*seats])
			}
			slots = append(slots, slot)
		}
	}
	return slots
}
