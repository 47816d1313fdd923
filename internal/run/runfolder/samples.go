package runfolder

import (
	"bytes"
	"errors"
	"io/fs"
	"os"

	"github.com/callboard/callboard/internal/base/files"
	"github.com/callboard/callboard/internal/run/history"
	"github.com/callboard/callboard/internal/run/samples"
)

// stepOfSample returns the step that a line is committed with. For the evaluation of the first weights, that is step 1.
// A new leader reads the whole file, so this leaves a line unparsed, and looks only for the zeros that a crash leaves.
func stepOfSample(line []byte) (int64, bool) {
	header, err := samples.ReadHeader(line)
	return max(header.Step, 1), err == nil && bytes.IndexByte(line, 0) < 0
}

func (f *Folder) rebuildSamples(run *history.Record) error {
	// A leader may have fallen between a commit and the taking of its samples.
	var taken int64
	// A step that is committed once more, with its evaluation, makes no other samples again.
	var again []byte
	err := scanJournal(f.samples.path(), stepOfSample, func(step int64, line []byte) {
		if taken = step; step > run.Step && step == run.Base.Step {
			if header, _ := samples.ReadHeader(line); !header.Evaluation || header.Step < step {
				again = append(again, line...)
			}
		}
	})
	if again != nil {
		err = errors.Join(err, os.MkdirAll(SamplesDir(f.out), 0o755), f.writeAs(f.settingsMode(), files.SamplesPart(SamplesDir(f.out), run.Base.Step, false), again))
	}
	return errors.Join(err, f.samples.rebuild(nil, min(taken, run.Step)))
}

// takeSamples moves the rows that a worker has left for committed steps to samples.jsonl.
func (f *Folder) takeSamples(run *history.Record) error {
	plan, dir := run.Spec.Plan, SamplesDir(f.out)
	for step := max(f.samples.last, run.Step-history.RecentSteps) + 1; step <= run.Step && plan.Report.SampleEverySteps > 0; step++ {
		if !plan.SamplesIn(step, run.Cursor) && plan.Evaluation == nil {
			continue
		}
		parts := []string{files.SamplesPart(dir, step, false), files.SamplesPart(dir, step, true)}
		if step == 1 {
			parts = append([]string{files.SamplesPart(dir, 0, true)}, parts...)
		}
		if err := f.takeParts(step, parts); err != nil {
			return err
		}
	}
	f.samples.last = run.Step
	return nil
}

// takeParts writes a step's lines at once, since a successor takes a step with any for done.
func (f *Folder) takeParts(step int64, paths []string) (err error) {
	var lines []byte
	var found []string
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		lines, found = append(lines, text...), append(found, path)
	}
	if len(found) == 0 {
		return nil
	}
	if err := f.samples.write(lines); err != nil {
		return err
	}
	f.samples.last = step
	for _, path := range found {
		err = errors.Join(err, f.discard(path))
	}
	return err
}
