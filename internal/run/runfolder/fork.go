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

// Lend lets the run in out read the checkpoint: through hard links, which outlast it, or where those cannot be made through a link to its folder.
func (s Saved) Lend(out string) error {
	if s.Name == "" || s.share(out, os.Link) == nil {
		return nil
	}
	dir := CheckpointDir(out, s.Name)
	return errors.Join(os.RemoveAll(dir), os.MkdirAll(filepath.Dir(dir), 0o755), os.Symlink(s.Dir(), dir))
}

// GiveBack undoes Lend.
func (s Saved) GiveBack(out string) {
	if s.Name != "" {
		_, _ = os.RemoveAll(CheckpointDir(out, s.Name)), os.Remove(filepath.Join(out, checkpointsDir)) // at worst it takes room
	}
}

// Fork gives the run in out the checkpoint as one of its own, with the records and rows that lead up to it.
func (s Saved) Fork(out string) (err error) {
	if s.Name == "" {
		return nil
	}
	pins, _ := filepath.Rel(s.Out, pinsFile(s.Out, pinnedAttempt(s.Out, s.Attempt))) // both begin alike
	// The new run cuts these back to its step, into files of its own, before it writes to them.
	names := []string{MetricsName, TimingsName, filepath.Base(RowsFile(out)), pins}
	for _, name := range names {
		if failure := put(filepath.Join(s.Out, name), filepath.Join(out, name), linkOrCopy); !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, failure)
		}
	}
	if err == nil {
		err = s.share(out, linkOrCopy)
	}
	if err != nil { // the folder is to be as free as it was
		for _, name := range names {
			_ = os.Remove(filepath.Join(out, name))
		}
		s.GiveBack(out)
	}
	return err
}

// share puts the checkpoint's folders and files into the run in out. The manifest comes last, so one that is cut short is no checkpoint.
func (s Saved) share(out string, place func(from, to string) error) error {
	m, err := readManifest(s.Out, s.Name)
	if err != nil {
		return err
	}
	dir := CheckpointDir(out, s.Name)
	err = fs.WalkDir(os.DirFS(s.Dir()), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			err = os.MkdirAll(filepath.Join(dir, name), 0o755)
		}
		return err
	})
	var names []string
	for _, file := range m.Files {
		names = append(names, file.Path)
	}
	if exists(ConfigFile(s.Dir())) {
		names = append(names, ConfigName)
	}
	for _, name := range append(names, manifestFile) {
		if err == nil {
			err = put(filepath.Join(s.Dir(), name), filepath.Join(dir, name), place)
		}
	}
	return err
}

func put(from, to string, place func(from, to string) error) error {
	from, err := filepath.EvalSymlinks(from)
	if err == nil {
		err = errors.Join(os.MkdirAll(filepath.Dir(to), 0o755), os.RemoveAll(to))
	}
	if err != nil {
		return err
	}
	return place(from, to)
}

// linkOrCopy prefers a hard link, which takes no time or room and outlasts the original.
func linkOrCopy(from, to string) (err error) {
	if os.Link(from, to) != nil {
		_, err = copyFile(from, to)
	}
	return err
}
