package callctx

import (
	"maps"
	"slices"
	"sync"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/wire"
)

// Notes is what a method learns and says of its rows and columns, beside their values.
type Notes struct {
	// Input is nil for a method that is called directly.
	Input *batching.Batch

	mu      sync.Mutex
	origins map[string]string
	dropped map[int]string
}

// InputOrigin returns the origin of an input column, if there is one.
func (n *Notes) InputOrigin(name string) string {
	if n.Input == nil {
		return ""
	}
	column, _ := n.Input.Column(name)
	return column.Origin()
}

// SetOrigin gives an output column its origin.
func (n *Notes) SetOrigin(name, origin string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.origins == nil {
		n.origins = make(map[string]string)
	}
	n.origins[name] = origin
}

// Stamp returns an output column with the origin that it was given, or else with its own, or else with that of the inputs.
func (n *Notes) Stamp(name string, column batching.Column) batching.Column {
	if origin, set := n.origins[name]; set {
		return column.WithOrigin(origin)
	}
	if column.Origin() != "" || n.Input == nil || column.Type().DType == "" || column.Type().DType == batching.Bool {
		return column
	}
	if origin := n.InputOrigin(name); origin != "" {
		return column.WithOrigin(origin)
	}
	// Token ids are made from token ids, and advantages from rewards.
	var origin string
	for _, other := range n.Input.Names() {
		input, _ := n.Input.Column(other)
		if dtype := input.Type().DType; input.Origin() == "" || dtype == "" || dtype.IsFloat() != column.Type().DType.IsFloat() {
			continue
		}
		if origin != "" && origin != input.Origin() {
			return column
		}
		origin = input.Origin()
	}
	return column.WithOrigin(origin)
}

// Drop records a row that the method cannot take.
func (n *Notes) Drop(row int, reason string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.dropped == nil {
		n.dropped = make(map[int]string)
	}
	n.dropped[row] = reason
}

// Dropped returns nil if the method has taken all rows.
func (n *Notes) Dropped() *wire.Dropped {
	if len(n.dropped) == 0 {
		return nil
	}
	rows := slices.Sorted(maps.Keys(n.dropped))
	return &wire.Dropped{Rows: wire.Numbers[uint32](rows), Reason: wire.Text(n.dropped[rows[0]])}
}
