package runfolder

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/callboard/callboard/internal/base/files"
	"github.com/callboard/callboard/internal/run/history"
	"github.com/callboard/callboard/internal/run/timeline"
)

// rebuildSteps takes the files that follow the steps back, or forward, to the committed one.
func (f *Folder) rebuildSteps(run *history.Record) error {
	err := errors.Join(f.metrics.rebuild(run.Metrics, run.Step), f.timings.rebuild(jsonLines(run.Timings), run.Step))
	if err == nil && run.Spec.Plan.Report.SampleEverySteps > 0 {
		// A leader may have fallen between a commit and the taking of its samples.
		var taken int64
		var again []byte // those of a step that is committed once more, with its evaluation
		err = scanJournal(filepath.Join(f.out, SamplesName), "step", func(step int64, line []byte) {
			var sample struct{ Evaluation bool }
			if taken = step; step > run.Step && step == run.Base.Step && json.Unmarshal(line, &sample) == nil && !sample.Evaluation {
				again = append(again, line...)
			}
		})
		if again != nil {
			err = errors.Join(err, os.MkdirAll(SamplesDir(f.out), 0o755), f.writeAs(f.settingsMode(), files.SamplesPart(SamplesDir(f.out), run.Base.Step, false), again))
		}
		err = errors.Join(err, f.samples.rebuild(nil, min(taken, run.Step)))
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

// takeSamples moves the rows that a worker has left for committed steps to samples.jsonl.
func (f *Folder) takeSamples(run *history.Record) error {
	plan := run.Spec.Plan
	for step := max(f.samples.last, run.Step-history.RecentSteps) + 1; step <= run.Step && plan.Report.SampleEverySteps > 0; step++ {
		if !plan.SamplesIn(step, run.Cursor) && plan.Evaluation == nil {
			continue
		}
		for _, evaluating := range []bool{false, true} {
			path := files.SamplesPart(SamplesDir(f.out), step, evaluating)
			text, err := os.ReadFile(path)
			if errors.Is(err, fs.ErrNotExist) {
				continue
			}
			if err == nil {
				err = errors.Join(f.samples.write(text), f.discard(path))
			}
			if err != nil {
				return err
			}
		}
	}
	f.samples.last = run.Step
	return nil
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
