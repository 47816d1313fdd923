package runfolder

import (
	"encoding/json"
	"errors"
	"path/filepath"
	"slices"

	"github.com/callboard/callboard/internal/base/files"
	"github.com/callboard/callboard/internal/run/history"
	"github.com/callboard/callboard/internal/run/series"
	"github.com/callboard/callboard/internal/run/symptoms"
	"github.com/callboard/callboard/internal/run/timeline"
)

// summary is summary.json.
type summary struct {
	Version       int                `json:"version"`
	State         string             `json:"state"`
	Steps         int64              `json:"steps"`
	WeightsSHA256 map[string]string  `json:"weights_sha256"`
	Run           string             `json:"run"`
	Name          string             `json:"name"`
	Attempt       int64              `json:"attempt"`
	Checkpoint    string             `json:"checkpoint,omitempty"`
	Weights       string             `json:"weights,omitempty"`
	Best          *bestSummary       `json:"best,omitempty"`
	From          string             `json:"from,omitempty"`
	Metrics       json.RawMessage    `json:"metrics,omitempty"`
	GivenUpRows   int64              `json:"given_up_rows,omitempty"`
	CutShort      int64              `json:"step_cut_short,omitempty"`
	Reason        string             `json:"reason,omitempty"`
	Detail        string             `json:"detail,omitempty"`
	Timing        *timeline.Totals   `json:"timing,omitempty"`
	Symptoms      []symptoms.Symptom `json:"symptoms,omitempty"`
}

type bestSummary struct {
	Step       int64   `json:"step"`
	Metric     string  `json:"metric"`
	Value      float64 `json:"value"`
	Checkpoint string  `json:"checkpoint"`
}

// Finish writes the run's outcome, and links the last weights of one that has succeeded.
func (f *Folder) Finish(run *history.Record) error {
	err := errors.Join(f.restore(), f.Sync(run), f.metrics.flush(), f.events.flush(), f.keepFailedCall(run.Outcome))
	if last := f.lastWeights(run); run.Outcome.State == history.Succeeded && last != "" && !run.Spec.Plan.OnlyEvaluates() {
		err = errors.Join(err, f.link(finalLink, last))
	}
	return errors.Join(err, f.writeSummary(run, run.Outcome.State))
}

// lastWeights returns the folder of the newest checkpoint that is still there, or of the weights that stand in for one.
func (f *Folder) lastWeights(run *history.Record) string {
	if run.Outcome != nil && run.Outcome.Weights != "" {
		return filepath.Join(weightsDir, run.Outcome.Weights)
	}
	for _, saved := range slices.Backward(run.Checkpoints) {
		if f.HasCheckpoint(saved.Name) {
			return filepath.Join(checkpointsDir, saved.Name)
		}
	}
	return ""
}

func (f *Folder) writeSummary(run *history.Record, runState string) error {
	s := summary{
		Version: Version, State: runState, Steps: run.Step, Run: run.ID, Name: run.Spec.Plan.Name, Attempt: run.Attempt,
		WeightsSHA256: map[string]string{}, GivenUpRows: run.GivenUp.Rows, CutShort: run.GivenUp.CutShort, Timing: run.Spent, From: run.Spec.From,
	}
	if last := f.lastWeights(run); filepath.Dir(last) == weightsDir {
		s.Weights = last
	} else {
		s.Checkpoint = last
	}
	if best, track := run.Best(); best.Name != "" {
		s.Best = &bestSummary{best.Step, track.Metric, track.Value, filepath.Join(checkpointsDir, best.Name)}
	}
	if outcome := run.Outcome; outcome != nil {
		s.Reason, s.Detail, s.Metrics = outcome.Message, outcome.Detail, outcome.Metrics
		if runState == outcome.State {
			s.Symptoms = findSymptoms(f.out)
		}
		if outcome.WeightsSHA256 != nil {
			s.WeightsSHA256 = outcome.WeightsSHA256
		}
	}
	return f.writeJSON(filepath.Join(f.out, SummaryName), s)
}

func findSymptoms(out string) []symptoms.Symptom {
	table := series.Table{Keeps: symptoms.Reads}
	// No run fails for want of advice.
	_ = scanLines(filepath.Join(out, MetricsName), func(line []byte) { _ = table.Add(line) })
	return symptoms.Find(&table)
}

// Symptoms returns the sentences for those that a run has ended with, unless another has used its folder since.
func Symptoms(out, run string) (lines []string) {
	var s summary
	if files.ReadJSON(filepath.Join(out, SummaryName), &s) == nil && s.Run == run {
		for _, symptom := range s.Symptoms {
			lines = append(lines, symptom.String())
		}
	}
	return lines
}
