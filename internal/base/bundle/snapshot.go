package bundle

import (
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sourcegraph/conc/iter"

	"github.com/callboard/callboard/internal/base/files"
)

// The search for files to pin ends at these limits, so that it is quick in a folder of any size.
const (
	maxSearchedEntries = 10_000
	maxPinnedSources   = 1_000
	maxPinnedSettings  = 300
	maxPinnedBytes     = 8 << 20
)

// Snapshot is a folder with copies of a run's code and settings files, for actors that work in the
// user's own folder. They use a copy once its original differs in size or time. A copy is at the
// real path of the original's folder, below this one. python/callboard/_pinning.py reads it too.
type Snapshot string

// takenName is a file whose time is when the snapshot was begun.
const takenName = ".taken"

// Contents says what a snapshot is taken of.
type Contents struct {
	Manifest
	// Programs are the actors' own files.
	Programs []string
	// Folders are searched for sources and settings, nearest first.
	Folders []string
	// Ignored are the pipeline file and the data, which are compared in other ways.
	Ignored []string
	// Secrets stay out of the archive.
	Secrets [][]byte
}

// Take fills the snapshot, and returns an archive of the sources alone for the run folder.
func (s Snapshot) Take(contents Contents) (archive []byte, name string, err error) {
	if err := errors.Join(files.MkdirPrivate(string(s)), os.WriteFile(filepath.Join(string(s), takenName), nil, files.Private)); err != nil {
		return nil, "", err
	}
	paths := slices.Concat(contents.Programs, search(contents.Folders, contents.Ignored))
	slices.Sort(paths)
	paths = slices.Compact(paths)
	sums, err := iter.MapErr(paths, func(path *string) ([]byte, error) { return s.keep(*path) })
	if err != nil {
		return nil, "", err
	}
	packer := newPacker()
	for i, path := range paths {
		if sums[i] == nil {
			continue
		}
		if contents.record(path, sums[i]); !isSource(path) {
			continue
		}
		content, err := os.ReadFile(s.copyOf(path))
		if err == nil && !hasSecret(content, contents.Secrets) {
			err = packer.file(path, 0, content)
		}
		if err != nil {
			return nil, "", err
		}
	}
	return packer.finish(contents.Manifest)
}

func (s Snapshot) copyOf(path string) string {
	dir, name := filepath.Split(path)
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		dir = resolved
	}
	return filepath.Join(string(s), dir, name)
}

// keep copies a file with its time, and returns its SHA-256. It passes over one that it cannot read, which an actor that needs it will report.
func (s Snapshot) keep(from string) ([]byte, error) {
	info, _ := os.Stat(from)
	if info == nil || !info.Mode().IsRegular() {
		return nil, nil
	}
	original, _ := os.Open(from)
	if original == nil {
		return nil, nil
	}
	defer original.Close()
	path := s.copyOf(from)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	copied, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, privateMode(info.Mode()))
	if err != nil {
		return nil, err
	}
	hash := sha256.New()
	_, err = io.Copy(copied, io.TeeReader(original, hash))
	return hash.Sum(nil), errors.Join(err, copied.Close(), os.Chtimes(path, info.ModTime(), info.ModTime()))
}

// search returns the sources and settings below the folders, level by level.
func search(folders, ignored []string) (found []string) {
	seen := make(map[string]bool)
	for _, path := range ignored {
		seen[path] = true
	}
	entriesLeft, sourcesLeft, settingsLeft, bytesLeft := maxSearchedEntries, maxPinnedSources, maxPinnedSettings, int64(maxPinnedBytes)
	queue := slices.Clone(folders)
	for at := 0; at < len(queue) && entriesLeft > 0 && sourcesLeft > 0; at++ {
		dir := queue[at]
		if seen[dir] || at >= len(folders) && isGenerated(dir) {
			continue
		}
		// One crowded folder must leave room for the others.
		entries := readSome(dir, min(entriesLeft, maxSearchedEntries/4))
		seen[dir], entriesLeft = true, entriesLeft-len(entries)-10 // opening a folder costs as much as ten names
		if at >= len(folders) && slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return filepath.Ext(entry.Name()) == ".safetensors" }) {
			continue // a model's files belong together, and are too large
		}
		for _, entry := range entries {
			path, left := filepath.Join(dir, entry.Name()), &settingsLeft
			if entry.IsDir() && !isHidden(path) && entry.Name() != "__pycache__" {
				queue = append(queue, path)
			}
			if isSource(path) {
				left = &sourcesLeft
			}
			if *left == 0 || seen[path] || !isSource(path) && !isSettings(path, 0) {
				continue
			}
			if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() <= bytesLeft && (isSource(path) || isSettings(path, info.Size())) {
				found, *left, bytesLeft = append(found, path), *left-1, bytesLeft-info.Size()
			}
		}
	}
	return found
}

func readSome(dir string, limit int) []fs.DirEntry {
	folder, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer folder.Close()
	entries, _ := folder.ReadDir(limit) // what cannot be read cannot be imported either
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return entries
}

func isUnchanged(path string, since fs.FileInfo) bool {
	now, err := os.Stat(path)
	return err == nil && now.Size() == since.Size() && now.ModTime().Equal(since.ModTime())
}

// Locate returns the copy of a file that has changed. For any other it returns path, where a program finds what lies beside it.
func (s Snapshot) Locate(path string) string {
	if copied, err := os.Stat(s.copyOf(path)); s != "" && err == nil && !isUnchanged(path, copied) {
		return s.copyOf(path)
	}
	return path
}

// Adopt runs work, and takes what that does to the originals for part of the run.
func (s Snapshot) Adopt(work func() error) error {
	if s == "" {
		return work()
	}
	before := make(map[string]fs.FileInfo)
	_ = filepath.WalkDir(string(s), func(copied string, entry fs.DirEntry, err error) error {
		path := strings.TrimPrefix(copied, string(s))
		if info, _ := os.Stat(path); err == nil && !entry.IsDir() && info != nil {
			before[path] = info
		}
		return nil
	})
	err := work()
	for path, info := range before {
		if isUnchanged(path, info) {
			continue
		}
		_ = os.Remove(s.copyOf(path)) // another worker may have been first
		_, keepErr := s.keep(path)
		err = errors.Join(err, keepErr)
	}
	return err
}
