package scheduler

import (
	"cmp"
	"math"
	"slices"
)

// usualGPUs sizes the buffers that stay on the stack. A node may have more.
const usualGPUs = 16

// candidate is a GPU that a rank could take whole.
type candidate struct {
	index int
	// spare is 1 if colocated models already hold the GPU, and else 0.
	spare int
}

// wholeGPUs appends a node's candidates to found.
func (c *cluster) wholeGPUs(found []candidate, h *host, d *demand) []candidate {
	for i := range h.devices {
		if all, spare := c.seats(&h.devices[i], d); all > 0 {
			found = append(found, candidate{i, spare})
		}
	}
	return found
}

// rating is a remembered answer of weakestLink.
type rating struct {
	from       []candidate
	n, weakest int
}

// weakestLink rates the best n GPUs that d could take on a node. It remembers
// its answers, since most nodes are the same from one run to the next.
func (c *cluster) weakestLink(h *host, d *demand, n int) int {
	from := c.wholeGPUs(make([]candidate, 0, usualGPUs), h, d)
	for _, r := range h.ratings {
		if r.n == n && slices.Equal(r.from, from) {
			return r.weakest
		}
	}
	r := rating{from: append([]candidate(nil), from...), n: n}
	r.weakest = h.bestConnected(from, n).weakest
	h.ratings = append(h.ratings, r)
	return r.weakest
}

// connection rates a set of GPUs.
type connection struct {
	spare int
	// weakest and total are of the links inside the set. A collective runs at the pace of the weakest.
	weakest, total int
	// cut sums the links to the free GPUs outside it, which later replicas lose.
	cut int
}

func (a connection) better(b connection) bool {
	return cmp.Or(cmp.Compare(a.spare, b.spare), cmp.Compare(a.weakest, b.weakest), cmp.Compare(a.total, b.total), cmp.Compare(b.cut, a.cut)) > 0
}

// bestConnected moves the best n of the candidates to the front, and rates them.
// It grows a set from each GPU in turn, since trying all sets is too slow for 16 GPUs.
func (h *host) bestConnected(from []candidate, n int) connection {
	var bestBuffer, trialBuffer [usualGPUs]candidate
	best, trial := append(bestBuffer[:0], from...), append(trialBuffer[:0], from...)
	var rated connection
	for seed := range from {
		copy(trial, from)
		promote(trial, seed, 0)
		if r := h.grow(trial, n); seed == 0 || r.better(rated) {
			rated = r
			copy(best, trial)
		}
		if n == len(from) {
			break
		}
	}
	copy(from, best)
	return rated
}

// grow extends the set gpus[:1] to gpus[:n], by the best next GPU each time.
func (h *host) grow(gpus []candidate, n int) connection {
	rated := connection{spare: gpus[0].spare, weakest: math.MaxInt}
	for size := 1; size < n; size++ {
		var next int
		var best connection
		for i := size; i < len(gpus); i++ {
			r := rated
			r.spare += gpus[i].spare
			for _, member := range gpus[:size] {
				link := h.link(member.index, gpus[i].index)
				r.weakest, r.total = min(r.weakest, link), r.total+link
			}
			if i == size || r.better(best) {
				next, best = i, r
			}
		}
		promote(gpus, next, size)
		rated = best
	}
	for _, member := range gpus[:n] {
		for _, other := range gpus[n:] {
			rated.cut += h.link(member.index, other.index)
		}
	}
	return rated
}

// promote moves an item forward and keeps the order of the others, so that ties go to the lowest index.
func promote(gpus []candidate, from, to int) {
	moved := gpus[from]
	copy(gpus[to+1:from+1], gpus[to:from])
	gpus[to] = moved
}

// pickWhole chooses the best-connected GPUs for n ranks, and of those the best-connected for each rank.
func (c *cluster) pickWhole(h *host, d *demand, n int) []int {
	byIndex := func(a, b candidate) int { return cmp.Compare(a.index, b.index) }
	free := c.wholeGPUs(make([]candidate, 0, usualGPUs), h, d)
	h.bestConnected(free, n*d.seats)
	chosen := free[:n*d.seats]
	gpus := make([]int, 0, len(chosen))
	slices.SortFunc(chosen, byIndex)
	for ; len(chosen) > 0; chosen = chosen[d.seats:] {
		if d.seats > 1 && n > 1 {
			h.bestConnected(chosen, d.seats)
			slices.SortFunc(chosen[:d.seats], byIndex)
		}
		for _, gpu := range chosen[:d.seats] {
			gpus = append(gpus, gpu.index)
		}
	}
	return gpus
}

// pickShared chooses a GPU for each of n ranks that take a fraction. It keeps a
// replica's ranks on different GPUs where it can, since NCCL takes one rank to a GPU.
func (c *cluster) pickShared(h *host, d *demand, n int, spread bool) []int {
	gpus := make([]int, 0, n)
	siblings := make([]int, len(h.devices))
	for range n {
		best, bestScore := -1, score{}
		for i := range h.devices {
			all, spare := c.seats(&h.devices[i], d)
			if all <= siblings[i] {
				continue
			}
			var links int64
			for other, count := range siblings {
				links += int64(count * h.link(other, i))
			}
			s := score{int64(siblings[i]), -int64(min(spare, 1)), -links, h.devices[i].free}
			if spread {
				s[3] = -int64(all)
			}
			if best < 0 || slices.Compare(s[:], bestScore[:]) < 0 {
				best, bestScore = i, s
			}
		}
		siblings[best]++
		gpus = append(gpus, best)
	}
	return gpus
}
