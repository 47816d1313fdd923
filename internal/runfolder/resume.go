package runfolder

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/head/state"
)

// Past is what an earlier run has left in a folder.
type Past struct {
	// Config is its config.yaml.
	Config []byte
	// Checkpoints are those with a sound manifest, oldest first, and Damaged says what is wrong with the others.
	Checkpoints []state.Checkpoint
	Damaged     []error
	// NextAttempt is higher than any that has written here.
	NextAttempt int64
	LastEvent   int64
}

// Occupied returns the name of a file in out that a run would overwrite, or "".
func Occupied(out string) string {
	for _, name := range []string{summaryFile, metricsFile, eventsFile, configFile, checkpointsDir, filepath.Base(RowsFile(out))} {
		if _, err := os.Lstat(filepath.Join(out, name)); err == nil {
			return name
		}
	}
	return ""
}

// RemoveIfUnused leaves no trace of a run that was refused. It removes only empty folders.
func RemoveIfUnused(out string) {
	for _, dir := range []string{Witness(out), LockDir(out), out} {
		_ = os.Remove(dir)
	}
}

// HoldsRun reports whether a run has started in out, as opposed to somebody's files having the same names.
func HoldsRun(out string) bool {
	for _, name := range []string{eventsFile, summaryFile, privateDir + "/leaders"} {
		if _, err := os.Stat(filepath.Join(out, name)); err == nil {
			return true
		}
	}
	return false
}

// ConfigFile returns the path of a run's resolved pipeline.
func ConfigFile(out string) string { return filepath.Join(out, configFile) }

// ReadPast returns what a resumed run can start from, or nil if no run has started in out.
func ReadPast(out string) (*Past, error) {
	var past Past
	var err error
	if past.Config, err = os.ReadFile(ConfigFile(out)); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	events := filepath.Join(out, eventsFile)
	err = errors.Join(
		scanJournal(events, "seq", func(seq int64, _ []byte) { past.LastEvent = seq }),
		scanJournal(events, "attempt", func(attempt int64, _ []byte) { past.NextAttempt = attempt + 1 }))
	found, listErr := listCheckpoints(out)
	if err = errors.Join(err, listErr); err != nil {
		return nil, err
	}
	for _, c := range found {
		past.NextAttempt = max(past.NextAttempt, c.Attempt+1)
		switch m, err := readManifest(out, c.Name); {
		case strings.HasSuffix(c.Name, damagedSuffix), errors.Is(err, fs.ErrNotExist): // known already, or never finished
		case errors.Is(err, errNewerFormat):
			return nil, err
		case err != nil:
			past.Damaged = append(past.Damaged, damaged(out, c.Name, err))
		default:
			past.Checkpoints = append(past.Checkpoints, m.Checkpoint)
		}
	}
	slices.SortFunc(past.Checkpoints, func(a, b state.Checkpoint) int {
		return cmp.Or(cmp.Compare(a.Step, b.Step), cmp.Compare(a.Attempt, b.Attempt))
	})
	return &past, nil
}
