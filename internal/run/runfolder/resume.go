package runfolder

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/base/files"
	"github.com/callboard/callboard/internal/run/history"
)

// Past is what an earlier run has left in a folder.
type Past struct {
	// Config is the one that its newest checkpoint was saved under, or nil if that is lost.
	Config []byte
	// Checkpoints are those with a sound manifest, oldest first, and Damaged says what is wrong with the others.
	Checkpoints []history.Checkpoint
	Damaged     []error
	// Metrics are the last lines up to the newest checkpoint, which smoothed figures go on from.
	Metrics []json.RawMessage
	// From is the checkpoint that it was forked from.
	From string
	// NextAttempt is higher than any that has written here.
	NextAttempt int64
	LastEvent   int64
}

// Occupied returns the name of a file in out that a run would overwrite, or "".
func Occupied(out string) string {
	for _, name := range []string{SummaryName, MetricsName, EventsName, ConfigName, TimingsName, SamplesName, TraceName, checkpointsDir, finalLink, filepath.Base(RowsFile(out))} {
		if exists(filepath.Join(out, name)) {
			return name
		}
	}
	evaluations, _ := os.ReadDir(filepath.Join(out, EvaluationsName))
	for _, entry := range evaluations {
		if _, ours := files.EvaluationStep(entry.Name()); ours {
			return filepath.Join(EvaluationsName, entry.Name())
		}
	}
	return ""
}

// Claim marks out as a run folder. Unless a run has started there by then, release takes away what Claim made.
func Claim(out string) (release func(), err error) {
	var made []string
	for dir := Witness(out); !exists(dir); dir = filepath.Dir(dir) {
		made = append(made, dir)
	}
	return func() {
		for _, dir := range made {
			_ = os.Remove(dir) // only if it is empty
		}
	}, os.MkdirAll(Witness(out), 0o755)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// InUse reports whether a leader, of any cluster, is driving a run in out.
func InUse(out string) bool { return files.IsLocked(filepath.Join(out, privateDir)) }

// HoldsRun reports whether a run has started in out, as opposed to somebody's files having the same names.
func HoldsRun(out string) bool {
	leaders, _ := os.ReadDir(Witness(out))
	found, _ := listCheckpoints(out)
	return len(leaders) > 0 || slices.ContainsFunc(found, func(c history.Checkpoint) bool { return exists(ConfigFile(CheckpointDir(out, c.Name))) })
}

// ConfigFile returns the path of a run's resolved pipeline.
func ConfigFile(out string) string { return filepath.Join(out, ConfigName) }

// ReadPast returns what a resumed run can start from, or nil if no run has started in out.
func ReadPast(out string) (*Past, error) {
	if !HoldsRun(out) {
		return nil, nil
	}
	var last summary
	_ = files.ReadJSON(filepath.Join(out, SummaryName), &last) // nothing depends on its being there
	past := Past{From: last.From}
	events := filepath.Join(out, EventsName)
	err := errors.Join(
		scanJournal(events, byKey("seq"), func(seq int64, _ []byte) { past.LastEvent = seq }),
		scanJournal(events, byKey("attempt"), func(attempt int64, _ []byte) { past.NextAttempt = attempt + 1 }))
	found, listErr := listCheckpoints(out)
	if err = errors.Join(err, listErr); err != nil {
		return nil, err
	}
	for _, c := range found {
		past.NextAttempt = max(past.NextAttempt, c.Attempt+1)
		dir := CheckpointDir(out, c.Name)
		switch m, err := readManifest(out, c.Name); {
		case strings.HasSuffix(c.Name, damagedSuffix), exists(filepath.Join(dir, prunedMark)), neverFinished(dir, err):
		case errors.Is(err, fs.ErrNotExist):
			past.Damaged = append(past.Damaged, damaged(out, c.Name, errors.New("it has no "+manifestFile)))
		case errors.Is(err, errCorrupt):
			past.Damaged = append(past.Damaged, damaged(out, c.Name, err))
		case err != nil:
			return nil, err
		default:
			past.Checkpoints = append(past.Checkpoints, m.Checkpoint)
		}
	}
	slices.SortFunc(past.Checkpoints, func(a, b history.Checkpoint) int {
		return cmp.Or(cmp.Compare(a.Step, b.Step), cmp.Compare(a.Attempt, b.Attempt))
	})
	return &past, past.readNewest(out)
}

// readNewest reads the config and the metrics that go with the newest checkpoint.
func (p *Past) readNewest(out string) (err error) {
	// A resume that has failed will have replaced the folder's own config.
	p.Config, _ = os.ReadFile(ConfigFile(out))
	if n := len(p.Checkpoints); n > 0 {
		if saved, err := os.ReadFile(ConfigFile(CheckpointDir(out, p.Checkpoints[n-1].Name))); err == nil {
			p.Config = saved
		}
		p.Metrics, err = metricsUpTo(out, p.Checkpoints[n-1].Whole())
	}
	return err
}

// metricsUpTo returns the recent lines that end at a step, or none if any of them is missing.
func metricsUpTo(out string, step int64) (lines []json.RawMessage, _ error) {
	const recent = 32
	first := max(step-recent, 0) + 1
	err := scanJournal(filepath.Join(out, MetricsName), byKey("step"), func(number int64, line []byte) {
		if number == first+int64(len(lines)) && number <= step {
			lines = append(lines, bytes.TrimSpace(line))
		}
	})
	if first+int64(len(lines)) <= step {
		return nil, err
	}
	return lines, err
}
