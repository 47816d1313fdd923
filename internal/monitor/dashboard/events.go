package dashboard

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"

	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/run/history"
	"github.com/callboard/callboard/internal/run/runfolder"
)

const (
	// keptEvents holds for each kind, so that days of checkpoints or warnings push out no failure.
	keptEvents    = 200
	maxEventKinds = 64
)

var routineEvents = []string{history.EventStarted, history.EventPlaced, history.EventCheckpoint, history.EventEnded}

type event struct {
	history.Event
	// Logs are those of the actors that it names.
	Logs []string `json:"logs,omitempty"`
}

func logsNamed(message string) (names []string) {
	const most = 4
	for _, slot := range rpc.SlotsIn(message) {
		names = append(names, slot.FileStem())
	}
	return names[:min(len(names), most)]
}

type events struct {
	byKind map[string][]event
	counts map[string]int
}

func (e *events) add(text []byte, _ int64) error {
	var next event
	if err := json.Unmarshal(text, &next.Event); err != nil {
		return err
	}
	if e.counts == nil {
		e.byKind, e.counts = map[string][]event{}, map[string]int{}
	}
	if e.counts[next.Kind] == 0 && len(e.counts) >= maxEventKinds {
		return fmt.Errorf("its kind is past the limit of %d", maxEventKinds)
	}
	switch next.Kind {
	case history.EventStarted, history.EventPlaced:
	case history.EventError, history.EventDeadline: // whose detail has the failure of each row
		next.Logs = logsNamed(next.Detail)
	default:
		next.Logs = logsNamed(next.Message)
	}
	e.counts[next.Kind]++
	e.byKind[next.Kind] = append(last(e.byKind[next.Kind], keptEvents-1), next)
	return nil
}

// latest returns up to n events of each kind but those left out, oldest first.
func (e *events) latest(n int, leftOut ...string) []event {
	merged := []event{}
	for kind, kept := range e.byKind {
		if !slices.Contains(leftOut, kind) {
			merged = append(merged, last(kept, n)...)
		}
	}
	slices.SortFunc(merged, func(a, b event) int { return cmp.Compare(a.Seq, b.Seq) })
	return merged
}

func (e *events) checkpoint() *event {
	if saved := e.byKind[history.EventCheckpoint]; len(saved) > 0 {
		return new(saved[len(saved)-1])
	}
	return nil
}

func (e *events) failedAt() []int64 {
	steps := []int64{}
	for _, failure := range e.byKind[history.EventFailure] {
		steps = append(steps, failure.Step)
	}
	return steps
}

func (f *folder) allEvents(Run, url.Values) (any, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	err := f.events.update(f.out, runfolder.EventsName)
	return struct {
		Events []event        `json:"events"`
		Counts map[string]int `json:"counts"`
	}{f.events.digest.latest(keptEvents), maps.Clone(f.events.digest.counts)}, err
}
