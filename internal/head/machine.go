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
type machine struct{ watched[*state.State] }

func newMachine() *machine {
	m := &machine{}
	m.set(state.New())
	return m
}

// Apply returns the entry's term.
func (m *machine) Apply(entry *raft.Log) any {
	command, err := state.DecodeCommand(entry.Data)
	if err != nil {
		panic(fmt.Sprintf("raft entry %d: %v", entry.Index, err)) // skipping it would let the heads diverge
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
	return snapshot{current}, nil
}

func (m *machine) Restore(from io.ReadCloser) error {
	defer from.Close()
	data, err := io.ReadAll(from)
	if err != nil {
		return err
	}
	restored, err := state.Decode(data)
	if err == nil {
		m.set(restored)
	}
	return err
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
