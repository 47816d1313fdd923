// Package exchange is the meeting point of an all-reduce or all-gather: ranks
// hand in their data, and all leave with the result once the last has come.
package exchange

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/wire"
)

// Key names one exchange of one call.
type Key struct {
	Run      string
	Tag      uint64
	Sequence uint32
}

// Table holds the exchanges that are waiting for ranks. Its zero value is ready.
type Table struct {
	mu       sync.Mutex
	meetings map[Key]*meeting
}

type meeting struct {
	sum     batching.DType
	parts   [][]byte
	present []bool
	done    chan struct{}
	result  [][]byte
	err     error
}

// Join contributes data and waits for the other ranks. It returns their sum in
// rank order, or without a sum type each rank's data. If one gives up, all fail.
func (t *Table) Join(ctx context.Context, key Key, rank, world int, sum batching.DType, data []byte) ([][]byte, error) {
	m, err := t.arrive(key, rank, world, sum, data)
	if err != nil {
		return nil, err
	}
	select {
	case <-m.done:
	case <-ctx.Done():
		t.finish(key, m, func() ([][]byte, error) {
			return nil, wire.Failf(wire.PeerLost, "rank %d left a collective operation: %v", rank, context.Cause(ctx))
		})
		<-m.done
	}
	return m.result, m.err
}

func (t *Table) arrive(key Key, rank, world int, sum batching.DType, data []byte) (*meeting, error) {
	if rank < 0 || rank >= world {
		return nil, fmt.Errorf("rank %d is outside a group of %d", rank, world)
	}
	t.mu.Lock()
	m := t.meetings[key]
	if m == nil {
		if t.meetings == nil {
			t.meetings = make(map[Key]*meeting)
		}
		m = &meeting{sum: sum, parts: make([][]byte, world), present: make([]bool, world), done: make(chan struct{})}
		t.meetings[key] = m
	}
	agrees := m.sum == sum && len(m.parts) == world && !m.present[rank]
	if agrees {
		m.parts[rank], m.present[rank] = data, true
	}
	complete := !slices.Contains(m.present, false)
	t.mu.Unlock()

	switch {
	case !agrees:
		t.finish(key, m, func() ([][]byte, error) {
			return nil, fmt.Errorf("the ranks disagree on collective operation %d; all must make the same ones in the same order", key.Sequence+1)
		})
	case complete:
		t.finish(key, m, m.combine)
	}
	return m, nil
}

// finish ends a meeting with the outcome's result, unless it has ended already.
func (t *Table) finish(key Key, m *meeting, outcome func() ([][]byte, error)) {
	t.mu.Lock()
	open := t.meetings[key] == m
	if open {
		delete(t.meetings, key)
	}
	t.mu.Unlock()
	if open {
		m.result, m.err = outcome()
		close(m.done)
	}
}

func (m *meeting) combine() ([][]byte, error) {
	switch m.sum {
	case "":
		return m.parts, nil
	case batching.F32:
		return sumParts[float32](m.parts)
	case batching.F64:
		return sumParts[float64](m.parts)
	case batching.I64:
		return sumParts[int64](m.parts)
	}
	return nil, fmt.Errorf("cannot sum %s; choose F32, F64 or I64", m.sum)
}

// Number is a type that can be summed.
type Number interface{ float32 | float64 | int64 }

// Numbers reads exchanged bytes in place.
func Numbers[T Number](data []byte) ([]T, error) {
	dtype := batching.DTypeOf[T]()
	column, err := batching.NewColumn(batching.Type{Kind: batching.Dense, DType: dtype}, len(data)/dtype.Size(), data, nil)
	if err != nil {
		return nil, err
	}
	return batching.AsScalars[T](column)
}

func sumParts[T Number](parts [][]byte) ([][]byte, error) {
	var total []T
	for rank, part := range parts {
		values, err := Numbers[T](part)
		if err != nil {
			return nil, err
		}
		if rank == 0 {
			total = slices.Clone(values)
			continue
		}
		if len(values) != len(total) {
			return nil, fmt.Errorf("in an all-reduce, rank %d gave %d numbers and rank 0 gave %d", rank, len(values), len(total))
		}
		for i, value := range values {
			total[i] += value
		}
	}
	return [][]byte{batching.FromScalars(total).Data()}, nil
}
