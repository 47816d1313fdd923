// Package rpc holds the services and messages between heads, workers and clients.
package rpc

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/wire"
)

// CallKey is a CallID that can key a map.
type CallKey struct {
	Step      int64
	Stage     string
	Iteration int64
	Rows      uint64
	Rank      int32
}

// Key returns the id as a map key.
func (id *CallID) Key() CallKey {
	return CallKey{Step: id.GetStep(), Stage: id.GetStage(), Iteration: id.GetIteration(), Rows: id.GetRows(), Rank: id.GetRank()}
}

// Slot is an actor's place in its run, whatever its generation.
type Slot struct {
	Model         string
	Replica, Rank int32
}

// Slot returns the actor's place in its run.
func (id *ActorID) Slot() Slot {
	return Slot{Model: id.GetModel(), Replica: id.GetReplica(), Rank: id.GetRank()}
}

// String names the actor in messages.
func (s Slot) String() string {
	return fmt.Sprintf("%s replica %d rank %d", s.Model, s.Replica, s.Rank)
}

var namedSlot = regexp.MustCompile(`([\w-]+) replica (\d{1,6})(?: rank (\d{1,6}))?`)

// SlotsIn returns those that a message names, as String does or without a rank, which is then 0.
func SlotsIn(message string) (slots []Slot) {
	for _, found := range namedSlot.FindAllStringSubmatch(message, -1) {
		replica, _ := strconv.ParseInt(found[2], 10, 32) // the pattern has checked it
		rank, _ := strconv.ParseInt(found[3], 10, 32)
		if slot := (Slot{Model: found[1], Replica: int32(replica), Rank: int32(rank)}); !slices.Contains(slots, slot) {
			slots = append(slots, slot)
		}
	}
	return slots
}

// LogName returns the name of the actor's log file.
func (s Slot) LogName() string { return s.FileStem() + ".log" }

// FileStem starts the names of the rank's files.
func (s Slot) FileStem() string { return fmt.Sprintf("%s.%d.%d", s.Model, s.Replica, s.Rank) }

// Equal reports whether two versions are the same, or both absent.
func (v *WeightVersion) Equal(other *WeightVersion) bool {
	return v.GetModel() == other.GetModel() && v.GetAttempt() == other.GetAttempt() && v.GetStep() == other.GetStep()
}

// Describe names the version in messages.
func (v *WeightVersion) Describe() string {
	if v == nil {
		return "no imported weights"
	}
	return fmt.Sprintf("the weights of %s at step %d (attempt %d)", v.Model, v.Step, v.Attempt)
}

// Describe returns what a frame holds, without its bytes.
func Describe(frame *wire.Frame, batch *batching.Batch) *StoredFrame {
	stored := &StoredFrame{Frame: frame, Rows: uint32(batch.Len())}
	for _, name := range batch.Names() {
		layout, _ := batch.Layout(name)
		stored.Columns = append(stored.Columns, &ColumnLayout{Name: name, Type: wire.EncodeType(layout.Type), Lengths: wire.Numbers[uint64](layout.Lengths)})
	}
	return stored
}

// Check makes sure that the frame has this many rows.
func (f *StoredFrame) Check(rows int) error {
	if int(f.Rows) != rows {
		return fmt.Errorf("it returned %d rows where %d were due", f.Rows, rows)
	}
	return nil
}

// View returns the view of the whole frame, under the name segment and with these rows.
func (f *StoredFrame) View(segment batching.Segment, rows batching.Rows) (*batching.View, error) {
	if err := f.Check(rows.Len()); err != nil {
		return nil, err
	}
	layouts := make(map[string]batching.Layout, len(f.Columns))
	for _, column := range f.Columns {
		layouts[column.Name] = batching.Layout{Type: column.Type.Decode(), Lengths: wire.Ints(column.Lengths)}
	}
	return batching.NewView(segment, rows, layouts)
}

// HoldsSegments reports whether any of the result's frames is in a store, and so needs releasing.
func (r *Result) HoldsSegments() bool {
	return slices.ContainsFunc(r.GetFrames(), func(stored *StoredFrame) bool { return stored.Frame.GetSegment() != nil })
}

// Selects reports whether the command is for a worker with these labels.
func (c *Command) Selects(labels map[string]string) bool {
	for key, want := range c.On {
		if have, ok := labels[key]; !ok || have != want {
			return false
		}
	}
	return true
}

// Relays returns a node's ancestors, nearest first, in a binary tree of sorted
// nodes that all need the same frames. Only the root fetches from their origin.
func Relays(sorted []string, node string) (via []string) {
	for at, _ := slices.BinarySearch(sorted, node); at > 0; {
		at = (at - 1) / 2
		via = append(via, sorted[at])
	}
	return via
}
