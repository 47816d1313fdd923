package batching

import (
	"cmp"
	"container/heap"
	"slices"
)

// balance partitions items so that the heaviest part is light: Karmarkar and
// Karp's differencing method, then exchanges with the heaviest part.
func balance(weights []int, parts int, equalCounts bool) [][]int {
	heaviestFirst := strided(len(weights), 0, 1)
	slices.SortStableFunc(heaviestFirst, func(a, b int) int { return cmp.Compare(weights[b], weights[a]) })

	// Items that start in one partition never share a part, which keeps counts equal.
	seedSize := 1
	if equalCounts {
		seedSize = parts
	}
	var queue partitionQueue
	for items := range slices.Chunk(heaviestFirst, seedSize) {
		seed := partition{parts: parts}
		for _, item := range items {
			seed.bins = append(seed.bins, bin{weight: weights[item], items: []int{item}})
		}
		queue = append(queue, seed)
	}
	heap.Init(&queue)
	for len(queue) > 1 {
		widest := heap.Pop(&queue).(partition)
		queue[0] = widest.merge(queue[0])
		heap.Fix(&queue, 0)
	}

	dealt := make([][]int, parts)
	if len(queue) == 1 {
		queue[0].refine(weights, equalCounts)
		for i, b := range queue[0].bins {
			dealt[i] = b.items
		}
	}
	return dealt
}

type bin struct {
	weight int
	items  []int
}

// partition lists its non-empty bins, heaviest first.
type partition struct {
	parts int
	bins  []bin
}

func (p partition) spread() int {
	if len(p.bins) < p.parts {
		return p.bins[0].weight
	}
	return p.bins[0].weight - p.bins[p.parts-1].weight
}

func (p partition) sort() {
	slices.SortFunc(p.bins, func(a, b bin) int {
		return cmp.Or(cmp.Compare(b.weight, a.weight), cmp.Compare(a.items[0], b.items[0]))
	})
}

// merge pairs the heaviest bins of each partition with the lightest of the other.
func (p partition) merge(other partition) partition {
	filled := len(p.bins)
	for i, b := range other.bins {
		if mate := p.parts - 1 - i; mate < filled {
			p.bins[mate].weight += b.weight
			p.bins[mate].items = append(p.bins[mate].items, b.items...)
		} else {
			p.bins = append(p.bins, b)
		}
	}
	p.sort()
	return p
}

// refine lightens the heaviest bin for as long as one exchange can, within a bounded effort.
func (p partition) refine(weights []int, equalCounts bool) {
	const maxComparisons = 1 << 20
	heaviest := &p.bins[0]
	for effort, mate := 0, len(p.bins)-1; mate > 0 && effort < maxComparisons; mate-- {
		effort += len(heaviest.items) * len(p.bins[mate].items)
		if effort < maxComparisons && exchange(heaviest, &p.bins[mate], weights, !equalCounts) {
			p.sort()
			effort, mate = effort+len(p.bins), len(p.bins)
		}
	}
}

// exchange makes the swap, or if allowed the move, that best evens out two bins.
func exchange(heavy, light *bin, weights []int, mayMove bool) bool {
	const nothing = -1
	gap := heavy.weight - light.weight
	bestGain, bestShift, give, take := 0, 0, 0, nothing
	consider := func(i, j, shift int) {
		if gain := min(shift, gap-shift); gain > bestGain {
			bestGain, bestShift, give, take = gain, shift, i, j
		}
	}
	for i, ours := range heavy.items {
		if mayMove && len(heavy.items) > 1 {
			consider(i, nothing, weights[ours])
		}
		for j, theirs := range light.items {
			consider(i, j, weights[ours]-weights[theirs])
		}
	}
	if bestGain == 0 {
		return false
	}
	heavy.weight -= bestShift
	light.weight += bestShift
	if take == nothing {
		light.items = append(light.items, heavy.items[give])
		heavy.items = slices.Delete(heavy.items, give, give+1)
	} else {
		heavy.items[give], light.items[take] = light.items[take], heavy.items[give]
	}
	return true
}

// partitionQueue is a heap with the widest spread on top.
type partitionQueue []partition

func (q partitionQueue) Len() int      { return len(q) }
func (q partitionQueue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q *partitionQueue) Push(p any)   { *q = append(*q, p.(partition)) }

func (q partitionQueue) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(q[i].spread(), q[j].spread()), cmp.Compare(q[i].bins[0].weight, q[j].bins[0].weight)) > 0
}

func (q *partitionQueue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
