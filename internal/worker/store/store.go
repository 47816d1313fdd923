// Package store keeps a worker's frames in shared memory, under a byte budget.
// A segment is reused once every lease on its contents has ended.
package store

import (
	"cmp"
	"maps"
	"math/bits"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/dustin/go-humanize"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/shm"
)

const (
	minSegmentBytes = 16 << 10
	// maxIdleSegments bounds the descriptors that idle segments hold.
	maxIdleSegments = 1024
)

// Holder is a process that has segments mapped. Unmap must not block.
type Holder interface{ Unmap(segment uint64) }

// Store is safe for concurrent use.
type Store struct {
	node   string
	budget int64

	mu                 sync.Mutex
	objects            map[uint64]*Object
	idle               map[int][]*segment
	idleCount          int
	leased, spare      int64
	lastID, generation uint64
	closed             bool
	// retired are the segments whose memory is given back once mu is let go.
	retired []*segment
}

type segment struct {
	id      uint64
	file    *os.File
	memory  []byte
	holders map[Holder]struct{}
}

// New returns the store of the node with this address.
func New(node string, budget int64) *Store {
	// Generations start at random, so that no view of an earlier store on this node fits this one.
	return &Store{node: node, budget: budget, objects: map[uint64]*Object{}, idle: map[int][]*segment{}, generation: rand.Uint64() >> 1}
}

// Usage returns the bytes under lease, and the budget.
func (s *Store) Usage() (leased, budget int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.leased, s.budget
}

// capacityFor rounds up by at most a quarter, so that similar sizes share segments.
func capacityFor(size int) int {
	if size <= minSegmentBytes {
		return minSegmentBytes
	}
	unit := 1 << (bits.Len(uint(size-1)) - 3)
	return (size + unit - 1) / unit * unit
}

// Allocate returns size bytes of shared memory, with one lease. They hold whatever was there before.
func (s *Store) Allocate(size int) (*Object, error) {
	s.mu.Lock()
	defer s.unlock()
	if size < 0 || int64(size) > s.budget {
		return nil, s.full(size)
	}
	capacity := capacityFor(size)
	if idle := s.idle[capacity]; len(idle) > 0 {
		seg := idle[len(idle)-1]
		s.idle[capacity], s.idleCount, s.spare = idle[:len(idle)-1], s.idleCount-1, s.spare-int64(capacity)
		return s.add(seg.id, seg, seg.memory[:size:size]), nil
	}
	if err := s.makeRoom(capacity); err != nil {
		return nil, err
	}
	file, err := shm.Create(capacity)
	if err != nil {
		return nil, wire.AsFailure(err, wire.Exhausted)
	}
	memory, err := shm.Map(file, capacity, true)
	if err != nil {
		_ = file.Close()
		return nil, wire.AsFailure(err, wire.Exhausted)
	}
	s.lastID++
	seg := &segment{id: s.lastID, file: file, memory: memory, holders: map[Holder]struct{}{}}
	return s.add(seg.id, seg, memory[:size:size]), nil
}

// Adopt stores a small frame where it is, on the heap, with one lease.
func (s *Store) Adopt(frame []byte) (*Object, error) {
	s.mu.Lock()
	defer s.unlock()
	if err := s.makeRoom(len(frame)); err != nil {
		return nil, err
	}
	s.lastID++
	return s.add(s.lastID, nil, frame), nil
}

func (s *Store) add(id uint64, seg *segment, data []byte) *Object {
	s.generation++
	o := &Object{store: s, name: batching.Segment{Node: s.node, ID: id, Generation: s.generation}, segment: seg, data: data, leases: 1}
	s.objects[id] = o
	s.leased += o.cost()
	return o
}

func (s *Store) makeRoom(size int) error {
	if s.leased+int64(size) > s.budget {
		return s.full(size)
	}
	s.trim(s.budget - s.leased - int64(size))
	return nil
}

func (s *Store) full(size int) error {
	const maxNamed = 4
	held := make(map[string]int64)
	for _, o := range s.objects {
		held[cmp.Or(o.label, "batches")] += o.cost()
	}
	labels := slices.SortedFunc(maps.Keys(held), func(a, b string) int { return cmp.Or(cmp.Compare(held[b], held[a]), cmp.Compare(a, b)) })
	contents, advice := []string{"nothing else"}, "use fewer rows a step"
	for i, label := range labels[:min(len(labels), maxNamed)] {
		contents = append(contents[:i], humanize.IBytes(uint64(held[label]))+" of "+label)
	}
	if held["batches"] < s.leased/2 {
		advice = "lower max_staleness"
	}
	return wire.Failf(wire.Exhausted, "the store on %s is full: %s more do not fit under its budget of %s, beside %s; raise --store-size, or %s",
		s.node, humanize.IBytes(uint64(size)), humanize.IBytes(uint64(s.budget)), strings.Join(contents, ", "), advice)
}

// Trim gives all idle memory back to the system.
func (s *Store) Trim() {
	s.mu.Lock()
	defer s.unlock()
	s.trim(0)
}

// Close gives idle memory back now, and the rest as its leases end.
func (s *Store) Close() {
	s.mu.Lock()
	defer s.unlock()
	s.closed = true
	s.trim(0)
}

func (s *Store) trim(keep int64) {
	for capacity, idle := range s.idle {
		for ; len(idle) > 0 && s.spare > keep; idle = idle[1:] {
			s.retire(idle[0])
			s.idleCount, s.spare = s.idleCount-1, s.spare-int64(capacity)
		}
		s.idle[capacity] = idle
	}
}

func (s *Store) retire(seg *segment) {
	seg.withdraw()
	s.retired = append(s.retired, seg)
}

func (seg *segment) withdraw() {
	for holder := range seg.holders {
		holder.Unmap(seg.id)
	}
}

// unlock lets go of mu, and then frees the retired segments. At over half a second for each GiB,
// that must hold up nobody but the caller, who may be about to fill the room.
func (s *Store) unlock() {
	retired := s.retired
	s.retired = nil
	s.mu.Unlock()
	for _, seg := range retired {
		seg.free()
	}
}

func (seg *segment) free() {
	shm.Unmap(seg.memory)
	_ = seg.file.Close()
}

// Acquire takes a lease on a stored frame.
func (s *Store) Acquire(name batching.Segment) (*Object, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	o := s.objects[name.ID]
	if o == nil || o.name != name {
		return nil, wire.Failf(wire.InputLost, "an input is no longer in the store on %s", s.node)
	}
	o.leases++
	return o, nil
}

// Forget notes that a holder's process has ended.
func (s *Store) Forget(holder Holder) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, o := range s.objects {
		if o.segment != nil {
			delete(o.segment.holders, holder)
		}
	}
	for _, idle := range s.idle {
		for _, seg := range idle {
			delete(seg.holders, holder)
		}
	}
}
