package dashboard

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/url"
	"slices"

	"github.com/callboard/callboard/internal/head/state"
)

// keptEvents holds for routine events and for the others apart, so that days of checkpoints push out no failure.
const keptEvents = 300

type event = state.Event

type events struct {
	notable, routine []event
	checkpoint       *event
	counts           map[string]int
}

func (e *events) add(text []byte, _ int64) error {
	var next event
	if err := json.Unmarshal(text, &next); err != nil {
		return err
	}
	if e.counts == nil {
		e.counts = map[string]int{}
	}
	e.counts[next.Kind]++
	list := &e.notable
	switch next.Kind {
	case state.EventCheckpoint:
		e.checkpoint, list = &next, &e.routine
	case state.EventStarted, state.EventPlaced, state.EventEnded:
		list = &e.routine
	}
	*list = append(last(*list, keptEvents-1), next)
	return nil
}

func (e *events) failedAt() []int64 {
	steps := []int64{}
	for _, event := range e.notable {
		if event.Kind == state.EventFailure {
			steps = append(steps, event.Step)
		}
	}
	return steps
}

func (f *folder) allEvents(Run, url.Values) (any, error) {
	err := f.events.update(f.out, eventsFile)
	e := &f.events.digest
	kept := append(append([]event{}, e.notable...), e.routine...)
	slices.SortFunc(kept, func(a, b event) int { return cmp.Compare(a.Seq, b.Seq) })
	return struct {
		Events []event        `json:"events"`
		Counts map[string]int `json:"counts"`
	}{kept, maps.Clone(e.counts)}, err
}
