// Package filelist finds the data files that a pipeline's path names.
package filelist

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
)

// MaxFiles bounds the files of one dataset.
const MaxFiles = 20_000

// expand returns the files that an absolute path stands for: itself, a folder's
// data files, or a pattern's matches, sorted. It looks below root, which it
// leaves out of the results. It returns none if nothing is there.
func expand(root, path string) ([]string, error) {
	if info, err := os.Stat(filepath.Join(root, path)); err == nil && info.IsDir() {
		return inFolder(root, path)
	}
	search := search{root: root}
	if search.match("/", strings.Split(strings.TrimPrefix(filepath.Clean(path), "/"), "/")); search.err != nil {
		return nil, fmt.Errorf("%s: %w", path, search.err)
	}
	return slices.Compact(slices.Sorted(slices.Values(search.found))), nil
}

// IsPattern reports whether a path has wildcards.
func IsPattern(path string) bool { return strings.ContainsAny(path, "*?[") }

// IsData reports whether a file has the name of one that can be read.
func IsData(name string) bool { return dataExtension(name) != "" }

// search differs from filepath.Glob: it knows **, takes a name that exists as it
// is, brackets and all, and reports a folder that it may not read.
type search struct {
	root  string
	found []string
	err   error
}

func (s *search) match(path string, steps []string) {
	if s.err != nil {
		return
	}
	if len(steps) == 0 {
		s.add(path)
		return
	}
	step, rest := steps[0], steps[1:]
	if _, err := os.Lstat(filepath.Join(s.root, path, step)); err == nil || errors.Is(err, fs.ErrPermission) && !IsPattern(step) {
		s.match(filepath.Join(path, step), rest)
		return
	}
	if !IsPattern(step) {
		return
	}
	entries, err := os.ReadDir(filepath.Join(s.root, path))
	if errors.Is(err, fs.ErrPermission) {
		s.err = fmt.Errorf("the folder %s may not be read", path)
	}
	if step == "**" && len(rest) == 0 {
		steps, rest = []string{"**", "*"}, []string{"*"}
	}
	if step == "**" {
		s.match(path, rest)
	}
	for _, entry := range entries {
		switch matches, err := filepath.Match(step, entry.Name()); {
		case err != nil:
			s.err = errors.New("there is no such file, and as a pattern it has an unclosed [")
		case !matches || entry.Name()[0] == '.' && step[0] != '.':
		case step != "**":
			s.match(filepath.Join(path, entry.Name()), rest)
		case entry.IsDir(): // not a link, which could lead in a circle
			s.match(filepath.Join(path, entry.Name()), steps)
		}
	}
}

// add keeps a link that leads nowhere, so that a missing file is an error and not a smaller dataset.
func (s *search) add(path string) {
	if info, err := os.Stat(filepath.Join(s.root, path)); err == nil && info.IsDir() {
		return
	}
	if s.found = append(s.found, path); len(s.found) > MaxFiles {
		s.err = fmt.Errorf("it matches more than the limit of %d files; join them into fewer", MaxFiles)
	}
}

// dataExtension returns a data file's extension with that of its compression, and "" for other files.
func dataExtension(name string) string {
	plain := strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(name), ".gz"), ".zst")
	extension := filepath.Ext(plain)
	if !slices.Contains([]string{".jsonl", ".ndjson", ".json", ".parquet", ".csv", ".tsv", ".arrow"}, extension) {
		return ""
	}
	return extension + strings.ToLower(name)[len(plain):]
}

// inFolder takes a folder for the shards of one dataset, unless its files' names say otherwise.
func inFolder(root, dir string) ([]string, error) {
	search := search{root: root}
	if search.match(dir, []string{"*"}); search.err != nil {
		return nil, fmt.Errorf("%s: %w", dir, search.err)
	}
	files := slices.DeleteFunc(search.found, func(path string) bool { return dataExtension(path) == "" })
	extensions, splits := map[string]bool{}, map[string]bool{}
	for _, path := range files {
		extensions[dataExtension(path)], splits[splitOf(filepath.Base(path))] = true, true
	}
	kinds := slices.Sorted(maps.Keys(extensions))
	switch {
	case len(files) == 0:
		return nil, fmt.Errorf("the folder %s has no JSON, Parquet, Arrow, CSV or TSV file; for those in folders below it, write a pattern such as %s/**/*.parquet", dir, dir)
	case len(kinds) > 1:
		return nil, fmt.Errorf("the folder %s holds %s files; say which to read, as in %s/*%s", dir, strings.Join(kinds, " and "), dir, kinds[len(kinds)-1])
	case len(splits) > 1:
		return nil, fmt.Errorf("the folder %s seems to hold several splits; say which to read, as in %s/*train*%s, or %s/*%s for all", dir, dir, kinds[0], dir, kinds[0])
	}
	return files, nil
}

func splitOf(name string) string {
	for word := range strings.FieldsFuncSeq(strings.ToLower(name), func(r rune) bool { return !unicode.IsLetter(r) }) {
		if slices.Contains([]string{"train", "training", "test", "val", "valid", "validation", "dev", "eval", "heldout"}, word) {
			return word
		}
	}
	return ""
}
