package scheduler

import (
	"container/heap"
	"slices"
)

// score orders the nodes for some ranks of a model. The lowest is best, and an
// earlier criterion outweighs all later ones.
type score [8]int64

// score rates a node that has room for n of the ranks.
func (rk *ranking) score(h *host, n int) score {
	c, d := rk.cluster, rk.demand
	var spareSeats, startedSeats, weakestLink int
	for i := range h.devices {
		all, spare := c.seats(&h.devices[i], d)
		spareSeats += spare
		if h.devices[i].free < unit {
			startedSeats += all
		}
	}
	seats := n * d.seats
	if seats > 1 && !d.sharesGPUs() && len(h.Links) > 0 {
		weakestLink = c.weakestLink(h, d, seats)
	}
	colocated, together := -int64(min(spareSeats, seats)), -int64(n)
	own, gpus := int64(rk.ownRanks[h.index]), c.freeGPUs(h)
	switch {
	case d.reservesNothing():
		return score{own, int64(h.ranks), int64(h.index)}
	case rk.spread:
		return score{colocated, together, own, -int64(weakestLink), -gpus * int64(min(d.seats, 1)), -h.cpus, -h.memory, int64(h.index)}
	}
	return score{colocated, together, -int64(weakestLink), -int64(min(startedSeats, seats)), gpus, h.cpus, h.memory, int64(h.index)}
}

// ranking yields the best node for one model's ranks, without a scan of all
// nodes for each replica. Only a node that was just given ranks is scored again.
type ranking struct {
	cluster *cluster
	demand  *demand
	spread  bool
	// ownRanks counts the model's ranks by node. It also dates the entries of the queues.
	ownRanks []int
	queues   []*queue
}

// queue holds the nodes with room for at least least ranks, scored for up to most.
type queue struct {
	least, most int
	entries     []entry
}

type entry struct {
	score          score
	host, ownRanks int
}

func newRanking(c *cluster, d *demand, spread bool) *ranking {
	rk := &ranking{cluster: c, demand: d, spread: spread, ownRanks: make([]int, len(c.hosts))}
	for _, g := range d.run.held {
		if g.demand == d {
			rk.ownRanks[g.host] += len(g.ranks)
		}
	}
	return rk
}

// best returns the best node for most ranks that has room for least, or nil.
func (rk *ranking) best(least, most int) *host {
	q := rk.queue(least, most)
	for len(q.entries) > 0 {
		if top := &q.entries[0]; top.ownRanks == rk.ownRanks[top.host] {
			return &rk.cluster.hosts[top.host]
		}
		heap.Pop(q)
	}
	return nil
}

func (rk *ranking) queue(least, most int) *queue {
	for _, q := range rk.queues {
		if q.least == least && q.most == most {
			return q
		}
	}
	q := &queue{least: least, most: most, entries: make([]entry, 0, len(rk.demand.hosts))}
	for _, i := range rk.demand.hosts {
		if e, ok := rk.entry(q, &rk.cluster.hosts[i]); ok {
			q.entries = append(q.entries, e)
		}
	}
	heap.Init(q)
	rk.queues = append(rk.queues, q)
	return q
}

func (rk *ranking) entry(q *queue, h *host) (entry, bool) {
	n := rk.cluster.fit(h, rk.demand)
	if n < q.least {
		return entry{}, false
	}
	return entry{score: rk.score(h, min(n, q.most)), host: h.index, ownRanks: rk.ownRanks[h.index]}, true
}

// gave notes that a node has taken n more ranks.
func (rk *ranking) gave(h *host, n int) {
	rk.ownRanks[h.index] += n
	for _, q := range rk.queues {
		e, ok := rk.entry(q, h)
		switch {
		case !ok:
		case len(q.entries) > 0 && q.entries[0].host == h.index:
			q.entries[0] = e
			heap.Fix(q, 0)
		default:
			heap.Push(q, e)
		}
	}
}

func (q *queue) Len() int      { return len(q.entries) }
func (q *queue) Swap(i, j int) { q.entries[i], q.entries[j] = q.entries[j], q.entries[i] }
func (q *queue) Push(e any)    { q.entries = append(q.entries, e.(entry)) }

func (q *queue) Less(i, j int) bool {
	return slices.Compare(q.entries[i].score[:], q.entries[j].score[:]) < 0
}

// Pop drops the last entry. No caller wants it, and returning it would allocate.
func (q *queue) Pop() any {
	q.entries = q.entries[:len(q.entries)-1]
	return nil
}
