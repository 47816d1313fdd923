package runfolder

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/callboard/callboard/internal/base/files"
	"github.com/callboard/callboard/internal/run/history"
)

// takeEvaluations moves the rows that a worker has left for committed evaluations into their folder.
func (f *Folder) takeEvaluations(run *history.Record) error {
	if e := run.Spec.Plan.Evaluation; e == nil || !e.SavesRows || run.Step == 0 {
		return nil
	}
	left, _ := os.ReadDir(SamplesDir(f.out)) // which may not exist yet
	dir := filepath.Join(f.out, EvaluationsName)
	for _, entry := range left {
		if step, ours := files.EvaluationStep(entry.Name()); ours && step <= run.Step {
			from := filepath.Join(SamplesDir(f.out), entry.Name())
			if err := errors.Join(os.MkdirAll(dir, 0o755), f.hold(), os.Chmod(from, f.settingsMode())); err != nil {
				return err
			}
			if err := os.Rename(from, filepath.Join(dir, entry.Name())); err != nil {
				return err
			}
		}
	}
	return nil
}

// dropEvaluations removes those of steps that the run has gone back on.
func (f *Folder) dropEvaluations(run *history.Record) (err error) {
	dir := filepath.Join(f.out, EvaluationsName)
	saved, _ := os.ReadDir(dir) // which most runs lack
	for _, entry := range saved {
		if step, ours := files.EvaluationStep(entry.Name()); ours && step > run.Step {
			err = errors.Join(err, f.discard(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}
