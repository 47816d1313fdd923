package runfolder

import (
	"encoding/json"
	"errors"
	"path/filepath"

	"github.com/callboard/callboard/internal/run/history"
	"github.com/callboard/callboard/internal/run/timeline"
)

// rebuildSteps takes the files that follow the steps back, or forward, to the committed one.
func (f *Folder) rebuildSteps(run *history.Record) error {
	err := errors.Join(f.metrics.rebuild(run.Metrics, run.Step), f.timings.rebuild(jsonLines(run.Timings), run.Step))
	if err == nil && run.Spec.Plan.Report.SampleEverySteps > 0 {
		err = f.rebuildSamples(run)
	}
	if err != nil {
		return err
	}
	return errors.Join(f.board.rebuild(), f.takeSamples(run), f.dropEvaluations(run), f.takeEvaluations(run))
}

func (f *Folder) appendSteps(run *history.Record) error {
	if run.Step == f.metrics.last {
		return nil
	}
	fresh := run.Timings[max(int64(len(run.Timings))-(run.Step-f.timings.last), 0):]
	// Whoever sees a step in metrics.jsonl finds it in the other files.
	err := errors.Join(f.timings.append(jsonLines(fresh), run.Step), f.takeSamples(run), f.takeEvaluations(run), f.board.append(run.Metrics, run.Step, run.Timings))
	return errors.Join(err, f.metrics.append(run.Metrics, run.Step))
}

// WriteTrace replaces trace.json. Unlike the other methods, it may be called beside them.
func (f *Folder) WriteTrace(trace timeline.Trace) error {
	return f.write(filepath.Join(f.out, TraceName), trace.JSON())
}

func jsonLines[T any](values []T) []json.RawMessage {
	lines := make([]json.RawMessage, len(values))
	for i, value := range values {
		lines[i], _ = json.Marshal(value) // cannot fail for plain fields
	}
	return lines
}
