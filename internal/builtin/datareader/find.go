package datareader

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/internal/base/suggest"
	"github.com/callboard/callboard/internal/builtin/datareader/filelist"
)

// findFiles returns the files in the order in which their records are numbered.
func (r *Reader) findFiles(ctx context.Context) (names []string, err error) {
	namedBy := map[string]string{}
	for _, path := range r.Paths {
		// What the client found was shipped, or linked to. Else the files may be on the workers alone.
		found, err := filelist.Expand(actor.Locate(ctx, "/"), path)
		if len(found) == 0 {
			found, err = filelist.Expand("/", path)
		}
		switch {
		case err != nil:
			return nil, fmt.Errorf("%s.path: %w", r.Key, err)
		case len(found) == 0 && filelist.IsPattern(path):
			return nil, fmt.Errorf("no file matches %s; check %s.path, and that workers can see it", path, r.Key)
		case len(found) == 0:
			return nil, r.cannotOpen(path, errors.New("no such file"+nearMiss(path)))
		}
		for _, name := range found {
			if earlier := namedBy[name]; earlier != "" {
				return nil, fmt.Errorf("%s.path names %s twice, as %s and as %s, so its records would count double; remove one", r.Key, name, earlier, path)
			}
			if namedBy[name] = path; len(namedBy) > filelist.MaxFiles {
				return nil, fmt.Errorf("%s.path is over the limit of %d files; join them into fewer", r.Key, filelist.MaxFiles)
			}
			info, err := os.Stat(actor.Locate(ctx, name))
			if failure, ok := errors.AsType[*fs.PathError](err); ok {
				return nil, r.cannotOpen(name, failure.Err)
			}
			if !info.Mode().IsRegular() { // opening a pipe would wait for a writer
				return nil, fmt.Errorf("%s is not a regular file, and the data is read more than once; save it to a file", name)
			}
		}
		names = append(names, found...)
	}
	return names, nil
}

func (r *Reader) cannotOpen(name string, cause error) error {
	return fmt.Errorf("cannot open %s: %w; check %s.path, and that workers can see it", name, cause, r.Key)
}

func nearMiss(path string) string {
	entries, _ := os.ReadDir(filepath.Dir(path)) // without them there is no hint
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	if hint := suggest.Hint(filepath.Base(path), names); strings.HasSuffix(hint, "?") {
		return " (" + hint + ")"
	}
	return ""
}
