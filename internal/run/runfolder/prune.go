package runfolder

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/base/retry"
	"github.com/callboard/callboard/internal/run/history"
)

// Without its manifest, a checkpoint's folder may hold the only good weights. It is of no value only with one of these.
const (
	unfinishedMark = ".unfinished"
	// prunedMark is in a folder that stays for the files that somebody else has put there.
	prunedMark = ".pruned"
)

// pruneCheckpoints removes all but the committed checkpoints and one that is being written. It sets aside what it cannot read.
func (f *Folder) pruneCheckpoints(run *history.Record) error {
	found, err := listCheckpoints(f.out)
	for _, c := range found {
		dir := CheckpointDir(f.out, c.Name)
		committed := slices.ContainsFunc(run.Checkpoints, func(kept history.Checkpoint) bool { return kept.Name == c.Name })
		if committed || c.Attempt == run.Attempt && c.Step > run.Saved() || strings.HasSuffix(c.Name, damagedSuffix) || exists(filepath.Join(dir, prunedMark)) {
			continue
		}
		switch m, unreadable := readManifest(f.out, c.Name); {
		case isLink(dir): // the user has moved it elsewhere, to keep it
		case unreadable == nil:
			err = errors.Join(err, f.discardCheckpoint(dir, m))
		case retry.Passing(unreadable):
			err = errors.Join(err, unreadable)
		case neverFinished(dir, unreadable):
			err = errors.Join(err, f.discard(dir))
		default:
			err = errors.Join(err, f.setAside(c.Name))
		}
	}
	return err
}

func isLink(path string) bool {
	_, err := os.Readlink(path)
	return err == nil
}

func neverFinished(dir string, manifestErr error) bool {
	return errors.Is(manifestErr, fs.ErrNotExist) && (exists(filepath.Join(dir, unfinishedMark)) || len(filesIn(dir)) == 0)
}

func filesIn(dir string) (names []string) {
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			names = append(names, name)
		}
		return nil
	})
	return names
}

// discardCheckpoint deletes what a checkpoint was saved with, and leaves what was added since.
func (f *Folder) discardCheckpoint(dir string, m manifest) error {
	saved := map[string]bool{manifestFile: true, ConfigName: true, unfinishedMark: true}
	for _, file := range m.Files {
		saved[file.Path] = true
	}
	all := filesIn(dir)
	ours := slices.DeleteFunc(slices.Clone(all), func(name string) bool { return !saved[name] })
	if len(ours) == len(all) {
		return f.discard(dir)
	}
	if err := f.write(filepath.Join(dir, prunedMark), nil); err != nil {
		return err
	}
	var err error
	for _, name := range ours {
		err = errors.Join(err, f.discard(filepath.Join(dir, name)))
	}
	return err
}

// setAside renames a checkpoint in one move, so that no crash can leave it where it would be deleted.
func (f *Folder) setAside(name string) error {
	if err := f.hold(); err != nil {
		return err
	}
	aside := CheckpointDir(f.out, name+damagedSuffix)
	for n := 2; exists(aside); n++ {
		aside = CheckpointDir(f.out, fmt.Sprint(name, damagedSuffix, "-", n))
	}
	return os.Rename(CheckpointDir(f.out, name), aside)
}
