package runfolder

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Past returns what a run that goes on from this checkpoint starts with.
func (s Saved) Past() (*Past, error) {
	past := &Past{NextAttempt: s.Attempt + 1}
	if s.Name != "" {
		past.Checkpoints = append(past.Checkpoints, s.Checkpoint)
	}
	return past, past.readNewest(s.Out)
}

// Lend lets the run in out read the checkpoint where it is, through a link.
func (s Saved) Lend(out string) error {
	if s.Name == "" {
		return nil
	}
	return errors.Join(os.MkdirAll(filepath.Join(out, checkpointsDir), 0o755), os.Symlink(s.Dir(), CheckpointDir(out, s.Name)))
}

// Fork gives the run in out the checkpoint as one of its own, with the records and rows that lead up to it.
// The manifest comes last, so a fork that is cut short has no checkpoint.
func (s Saved) Fork(out string) (err error) {
	if s.Name == "" {
		return nil
	}
	m, err := readManifest(s.Out, s.Name)
	if err != nil {
		return err
	}
	// The new run cuts these back to its step, into files of its own, before it writes to them.
	names := []string{MetricsName, TimingsName, filepath.Base(RowsFile(out))}
	pins, _ := filepath.Rel(s.Out, pinsFile(s.Out, pinnedAttempt(s.Out, s.Attempt))) // both begin alike
	defer func() {
		for _, name := range append(names, pins, filepath.Join(checkpointsDir, s.Name)) {
			if err != nil { // the folder is to be as free as it was
				_, _ = os.RemoveAll(filepath.Join(out, name)), os.Remove(filepath.Join(out, checkpointsDir))
			}
		}
	}()
	inCheckpoint := func(name string) string { return filepath.Join(checkpointsDir, s.Name, name) }
	for _, name := range append(names, pins, inCheckpoint(ConfigName)) {
		if err := share(s.Out, out, name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	for _, file := range m.Files {
		if err := share(s.Out, out, inCheckpoint(file.Path)); err != nil {
			return err
		}
	}
	for model := range s.Models { // one that has saved nothing is given its folder too
		if err := os.MkdirAll(ModelDir(out, s.Name, model), 0o755); err != nil {
			return err
		}
	}
	return share(s.Out, out, inCheckpoint(manifestFile))
}

// share makes a hard link, which takes no time or room and outlasts the original, or where it cannot a copy.
func share(from, to, name string) error {
	source, err := filepath.EvalSymlinks(filepath.Join(from, name))
	target := filepath.Join(to, name)
	if err == nil {
		err = errors.Join(os.MkdirAll(filepath.Dir(target), 0o755), os.RemoveAll(target))
	}
	if err == nil && os.Link(source, target) != nil {
		_, err = copyFile(source, target)
	}
	return err
}
