package scheduler

import "slices"

// searchSteps bounds the search, whose worst case is exponential. It counts
// steps, not time, so that the answer is the same on any machine.
const searchSteps = 300_000

// search tries every placement, except those that mirror one already tried.
type search struct {
	*cluster
	// pieces are the groups of ranks that must share a node, model by model.
	pieces []grant
	order  []*demand
	steps  int
}

func (c *cluster) search(order []*demand) ([]grant, bool) {
	s := search{cluster: c, steps: searchSteps}
	var free []*demand
	for _, d := range order {
		if d.reservesNothing() {
			free = append(free, d)
			continue
		}
		s.order = append(s.order, d)
		s.addPieces(d)
	}
	if !s.placeFrom(0) {
		return nil, false
	}
	// The search is blind to links, and the GPUs that a piece has are always among its choices.
	for i := range s.pieces {
		if p := &s.pieces[i]; p.demand.seats > 0 {
			c.release(*p)
			p.gpus = c.pickGPUs(&c.hosts[p.host], p.demand, len(p.ranks), p.demand.Spread)
			c.take(*p)
		}
	}
	rest, _ := c.placeInOrder(free, true) // mayFit has found nodes for them
	return append(s.pieces, rest...), true
}

// addPieces lists whole replicas before single ranks, so that like pieces are neighbours.
func (s *search) addPieces(d *demand) {
	var singles []grant
	for _, g := range d.missing {
		if !d.maySplit(g) {
			s.pieces = append(s.pieces, grant{demand: d, replica: g.replica, ranks: g.ranks})
			continue
		}
		for rank := range slices.Chunk(g.ranks, 1) {
			singles = append(singles, grant{demand: d, replica: g.replica, ranks: rank})
		}
	}
	s.pieces = append(s.pieces, singles...)
}

// placeFrom places pieces[i:]. If it cannot, it leaves the cluster as it was.
func (s *search) placeFrom(i int) bool {
	if i == len(s.pieces) {
		return true
	}
	p := &s.pieces[i]
	d, hosts := p.demand, p.demand.hosts
	switch {
	case i == 0:
	case s.pieces[i-1].demand != d:
		if s.dooms(s.order[slices.Index(s.order, d):]) {
			return false
		}
	case len(s.pieces[i-1].ranks) == len(p.ranks):
		// Like pieces could swap places, so they take nodes in rising order.
		first, _ := slices.BinarySearch(hosts, s.pieces[i-1].host)
		hosts = hosts[first:]
	}
	for _, p.host = range hosts {
		if s.steps--; s.steps < 0 {
			return false
		}
		if h := &s.hosts[p.host]; s.fit(h, d) >= len(p.ranks) {
			h.addRanks(d, len(p.ranks))
			if s.seatFrom(i, 0) {
				return true
			}
			h.addRanks(d, -len(p.ranks))
		}
	}
	return false
}

// dooms reports whether one of the models no longer fits even by itself.
func (s *search) dooms(remaining []*demand) bool {
	return slices.ContainsFunc(remaining, func(d *demand) bool {
		s.steps -= len(d.hosts)
		_, short := s.shortfall(d)
		return short
	})
}

// seatFrom gives piece i the rest of its GPUs, from index first on, and goes on to the next piece.
func (s *search) seatFrom(i, first int) bool {
	p := &s.pieces[i]
	d, devices := p.demand, s.hosts[p.host].devices
	if len(p.gpus) == len(p.ranks)*d.seats {
		return s.placeFrom(i + 1)
	}
	for gpu := first; gpu < len(devices); gpu++ {
		dev := &devices[gpu]
		if all, _ := s.seats(dev, d); all == 0 || slices.ContainsFunc(devices[first:gpu], dev.mirrors) {
			continue
		}
		if s.steps--; s.steps < 0 {
			return false
		}
		dev.addSeats(d, 1)
		p.gpus = append(p.gpus, gpu)
		if s.seatFrom(i, gpu) {
			return true
		}
		p.gpus = p.gpus[:len(p.gpus)-1]
		dev.addSeats(d, -1)
	}
	return false
}

func (dev *device) mirrors(other device) bool {
	return dev.kind == other.kind && dev.free == other.free && dev.kept == other.kept && slices.Equal(dev.turns, other.turns)
}
