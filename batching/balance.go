package batching

import (
	"cmp"
	"container/heap"
	"slices"
)

// maxDifferencedParts keeps balancing linear: each step of the differencing method takes time for every part.
const maxDifferencedParts = 64

// balance partitions items so that the heaviest part is light: a first partition, then exchanges with the heaviest part.
func balance(weights []int, parts int, equalCounts bool) [][]int {
	dealt := make([][]int, parts)
	if len(weights) == 0 {
		return dealt
	}
	heaviestFirst := strided(len(weights), 0, 1)
	slices.SortStableFunc(heaviestFirst, func(a, b int) int { return cmp.Compare(weights[b], weights[a]) })
	var p partition
	if equalCounts || parts <= maxDifferencedParts {
		p = difference(heaviestFirst, weights, parts, equalCounts)
	} else {
		p = fillLightest(heaviestFirst, weights, parts)
	}
	p.refine(weights, equalCounts)
	for i, b := range p.bins {
		dealt[i] = b.items
	}
	return dealt
}

// difference is Karmarkar and Karp's method.
func difference(heaviestFirst, weights []int, parts int, equalCounts bool) partition {
	// Items that start in one partition never share a part, which keeps counts equal.
	seedSize := 1
	if equalCounts {
		seedSize = parts
	}
	widestFirst := &queue[partition]{before: func(a, b partition) bool {
		return cmp.Or(cmp.Compare(a.spread(), b.spread()), cmp.Compare(a.bins[0].weight, b.bins[0].weight)) > 0
	}}
	for items := range slices.Chunk(heaviestFirst, seedSize) {
		widestFirst.items = append(widestFirst.items, partition{parts: parts, bins: binsOf(items, weights)})
	}
	heap.Init(widestFirst)
	for widestFirst.Len() > 1 {
		widest := heap.Pop(widestFirst).(partition)
		widestFirst.items[0] = widest.merge(widestFirst.items[0])
		heap.Fix(widestFirst, 0)
	}
	return widestFirst.items[0]
}

// fillLightest gives each item in turn to the part that has the least so far.
func fillLightest(heaviestFirst, weights []int, parts int) partition {
	first := min(parts, len(heaviestFirst))
	lightestFirst := &queue[bin]{items: binsOf(heaviestFirst[:first], weights), before: func(a, b bin) bool {
		return cmp.Or(cmp.Compare(a.weight, b.weight), cmp.Compare(len(a.items), len(b.items))) < 0
	}}
	heap.Init(lightestFirst)
	for _, item := range heaviestFirst[first:] {
		lightest := &lightestFirst.items[0]
		lightest.weight, lightest.items = lightest.weight+weights[item], append(lightest.items, item)
		heap.Fix(lightestFirst, 0)
	}
	p := partition{parts: parts, bins: lightestFirst.items}
	p.sort()
	return p
}

func binsOf(items, weights []int) []bin {
	bins := make([]bin, len(items))
	for i, item := range items {
		bins[i] = bin{weight: weights[item], items: []int{item}}
	}
	return bins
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

// queue is a heap.
type queue[T any] struct {
	items  []T
	before func(a, b T) bool
}

func (q *queue[T]) Len() int           { return len(q.items) }
func (q *queue[T]) Less(i, j int) bool { return q.before(q.items[i], q.items[j]) }
func (q *queue[T]) Swap(i, j int)      { q.items[i], q.items[j] = q.items[j], q.items[i] }
func (q *queue[T]) Push(item any)      { q.items = append(q.items, item.(T)) }

func (q *queue[T]) Pop() any {
	last := q.items[len(q.items)-1]
	q.items = q.items[:len(q.items)-1]
	return last
}
