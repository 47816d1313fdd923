package head

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/callboard/callboard/internal/head/state"
)

// machine joins the pure state machine to raft.
type machine struct {
	watched[*state.State]
	// stuck is set by the first thing that it cannot read. Going on would let the heads diverge.
	stuck error
	fail  func(error)
}

func newMachine(fail func(error)) *machine {
	m := &machine{fail: fail}
	m.set(state.New())
	return m
}

func (m *machine) stop(err error) {
	if m.stuck == nil {
		m.stuck = err
		m.fail(err)
	}
}

// Apply returns the entry's term, or 0 if the machine is stuck.
func (m *machine) Apply(entry *raft.Log) any {
	command, err := state.DecodeCommand(entry.Data)
	if err != nil {
		m.stop(fmt.Errorf("raft entry %d: %w", entry.Index, err))
	}
	if m.stuck != nil {
		return uint64(0)
	}
	// A head that lost the lead and won it back must not act on what it decided before.
	if command.Term == 0 || command.Term == entry.Term {
		current, _ := m.get()
		m.set(current.Apply(command))
	}
	return entry.Term
}

func (m *machine) Snapshot() (raft.FSMSnapshot, error) {
	current, _ := m.get()
	return snapshot{current}, m.stuck // or raft would cut the entries that were not applied
}

func (m *machine) Restore(from io.ReadCloser) error {
	defer from.Close()
	data, err := io.ReadAll(from)
	if err != nil {
		return err
	}
	restored, err := state.Decode(data)
	if err != nil {
		m.stop(err)
		return err
	}
	m.set(restored)
	return nil
}

type snapshot struct{ state *state.State }

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	if err := json.NewEncoder(sink).Encode(s.state); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}

func (snapshot) Release() {}

// watched is a value whose changes can be waited for.
type watched[T any] struct {
	mu      sync.Mutex
	value   T
	changed chan struct{}
}

// get returns the value, and a channel that is closed when it is next set.
func (w *watched[T]) get() (T, <-chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.changed == nil {
		w.changed = make(chan struct{})
	}
	return w.value, w.changed
}

func (w *watched[T]) set(value T) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.value = value; w.changed != nil {
		close(w.changed)
		w.changed = nil
	}
}
