package simulation

import (
	"container/heap"
	"math/rand/v2"
	"time"
)

const (
	µs = time.Microsecond
	ms = time.Millisecond
)

var origin = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// clock runs events by their time, and those of one time in the order that they were made.
type clock struct {
	now    time.Duration
	made   int
	events events
}

type event struct {
	at    time.Duration
	order int
	do    func()
}

func (c *clock) after(delay time.Duration, do func()) {
	c.made++
	heap.Push(&c.events, &event{at: c.now + delay, order: c.made, do: do})
}

func (c *clock) tick() {
	next := heap.Pop(&c.events).(*event)
	c.now = next.at
	next.do()
}

type events []*event

func (e events) Len() int      { return len(e) }
func (e events) Swap(i, j int) { e[i], e[j] = e[j], e[i] }
func (e *events) Push(x any)   { *e = append(*e, x.(*event)) }

func (e events) Less(i, j int) bool {
	return e[i].at < e[j].at || e[i].at == e[j].at && e[i].order < e[j].order
}

func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

// dice are the only source of chance.
type dice struct{ *rand.Rand }

func newDice(seed, stream uint64) dice { return dice{rand.New(rand.NewPCG(seed, stream))} }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

// from returns a number from low to high, both included.
func (d dice) from(low, high int) int { return low + d.IntN(high-low+1) }

// upTo returns a delay that is mostly much shorter than its limit.
func (d dice) upTo(limit time.Duration) time.Duration {
	return 1 + time.Duration(d.Int64N(int64(limit)))>>d.IntN(5)
}

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }
