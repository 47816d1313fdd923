package history

import (
	"encoding/json"
	"fmt"
	"math"

	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/planner"
)

// Standing is what follows from the metrics of all steps up to one. It is committed with
// that step and saved with its checkpoint, so going back to the step restores it.
type Standing struct {
	// Best follows the metric of checkpoint.best, and Stop that of stop_when.
	Best Track `json:"best,omitzero"`
	Stop Track `json:"stop,omitzero"`
	// Former is Best as it was before a resume changed its terms. Its checkpoint stays, since that may have been a slip.
	Former Track `json:"former,omitzero"`
	// Totals is the metrics of all rows as a set that can be merged further, in a run that trains nothing.
	Totals json.RawMessage `json:"totals,omitempty"`
	// Unevaluated is set if the run has ended during the step's evaluation.
	Unevaluated *Unevaluated `json:"unevaluated,omitempty"`
}

// IsZero reports whether there is nothing to store, as in most runs.
func (s Standing) IsZero() bool {
	return s.Best == Track{} && s.Stop == Track{} && s.Former == Track{} && s.Totals == nil && s.Unevaluated == nil
}

// Unevaluated is a step as it was before its evaluation. A run that starts from its checkpoint evaluates it and commits it again.
type Unevaluated struct {
	Metrics json.RawMessage `json:"metrics"`
	GivenUp GivenUp         `json:"given_up,omitzero"`
}

// Track is one metric's course so far.
type Track struct {
	pipefile.Goal
	// Value is the best, which Step was the first to have. Last is the newest that was finite.
	Value float64 `json:"value"`
	Step  int64   `json:"step"`
	Last  float64 `json:"last"`
	// Since counts the values after the best, and Missed the times that the metric was due and has never been there.
	Since  int `json:"since,omitempty"`
	Missed int `json:"missed,omitempty"`
}

// After returns the track once a step has had these metrics. A value that is not finite is never the best.
func (t Track) After(step int64, metrics map[string]float64) Track {
	value, measured := metrics[t.Metric]
	switch {
	case !measured:
	case math.IsNaN(value) || math.IsInf(value, 0):
		t.Since++
	case t.Step == 0 || t.Lowest && value < t.Value || !t.Lowest && value > t.Value:
		t.Value, t.Step, t.Last, t.Since = value, step, value, 0
	default:
		t.Last, t.Since = value, t.Since+1
	}
	return t
}

// Seen reports whether any step has had the metric.
func (t Track) Seen() bool { return t.Step > 0 || t.Since > 0 }

// For returns the standing under a plan. A goal that has changed starts anew, with these metrics of its step.
func (s Standing) For(plan *planner.Plan, step int64, metrics map[string]float64) Standing {
	begin := func(goal pipefile.Goal) Track {
		t := Track{Goal: goal}.After(step, metrics)
		if goal.Metric != "" && len(metrics) > 0 && !t.Seen() {
			t.Missed = 1
		}
		return t
	}
	switch former := s.Former; {
	case s.Best.Goal == plan.Best:
	case former.Step > 0 && former.Goal == plan.Best:
		s.Former = Track{}
		s.ReplaceBest(former.After(step, metrics))
	default:
		s.ReplaceBest(begin(plan.Best))
	}
	if s.Stop.Goal != plan.Stop {
		s.Stop = begin(plan.Stop)
	}
	return s
}

// ReplaceBest keeps any best step so far as the former one.
func (s *Standing) ReplaceBest(with Track) {
	if s.Best.Step > 0 {
		s.Former = s.Best
	}
	s.Best = with
}

// Stops says why stop_when ends the run here, or returns "".
func (s Standing) Stops(when *pipefile.StopWhen) string {
	switch t := s.Stop; {
	case when == nil:
	case t.Step > 0 && when.AtLeast != nil && t.Last >= *when.AtLeast:
		return fmt.Sprintf("%s is %.4g, and stop_when asks for at least %v", t.Metric, t.Last, *when.AtLeast)
	case t.Step > 0 && when.AtMost != nil && t.Last <= *when.AtMost:
		return fmt.Sprintf("%s is %.4g, and stop_when asks for at most %v", t.Metric, t.Last, *when.AtMost)
	case when.Patience == 0 || t.Since < when.Patience:
	case t.Step == 0:
		return fmt.Sprintf("%s has never been finite, and stop_when has a patience of %d", t.Metric, when.Patience)
	default:
		return fmt.Sprintf("%s was %s at step %d, with %.4g, and stop_when has a patience of %d", t.Metric, t.Superlative(), t.Step, t.Value, when.Patience)
	}
	return ""
}
