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

// findFiles returns the paths with their files, in the order in which their records are numbered.
func (in *intake) findFiles(ctx context.Context) (parts []*part, err error) {
	namedBy := map[[3]string]string{}
	for i, path := range in.Paths {
		p := new(part)
		if i < len(in.Parts) {
			p.Part = in.Parts[i]
		}
		if p.Hub != nil {
			err = in.findOnHub(ctx, p)
		} else {
			err = in.findOnDisk(ctx, p, path)
		}
		if err != nil {
			return nil, err
		}
		for _, name := range p.files {
			use := [3]string{name, p.Split.rangeText(), p.Map}
			if earlier := namedBy[use]; earlier != "" {
				return nil, fmt.Errorf("%s.path names %s twice, as %s and as %s, so its records would count double; remove one", in.Key, name, earlier, path)
			}
			if namedBy[use] = path; len(namedBy) > filelist.MaxFiles {
				return nil, fmt.Errorf("%s.path is over the limit of %d files; join them into fewer", in.Key, filelist.MaxFiles)
			}
		}
		parts = append(parts, p)
	}
	return parts, nil
}

func (r *Reader) isForTraining() bool { return r.Key == "data" }

func (r *Reader) findOnDisk(ctx context.Context, p *part, path string) error {
	// What the client found was shipped, or linked to. Else the files may be on the workers alone.
	found, err := filelist.Expand(actor.Locate(ctx, "/"), path, p.Split.Name, r.isForTraining())
	if len(found.Files) == 0 {
		found, err = filelist.Expand("/", path, p.Split.Name, r.isForTraining())
	}
	switch {
	case err != nil:
		return fmt.Errorf("%s.path: %w", r.Key, err)
	case len(found.Files) == 0 && filelist.IsPattern(path):
		return fmt.Errorf("no file matches %s; check %s.path, and that workers can see it", path, r.Key)
	case len(found.Files) == 0:
		return r.cannotOpen(path, errors.New("no such file"+nearMiss(path)))
	}
	for _, name := range found.Files {
		info, err := os.Stat(actor.Locate(ctx, name))
		if failure, ok := errors.AsType[*fs.PathError](err); ok {
			return r.cannotOpen(name, failure.Err)
		}
		if !info.Mode().IsRegular() { // opening a pipe would wait for a writer
			return fmt.Errorf("%s is not a regular file, and the data is read more than once; save it to a file", name)
		}
	}
	p.files, p.info.Name = found.Files, describe(path, found.Split+p.Split.rangeText())
	return nil
}

func (r *Reader) cannotOpen(name string, cause error) error {
	return fmt.Errorf("cannot open %s: %w; check %s.path, and that workers can see it", name, cause, r.Key)
}

func nearMiss(path string) string {
	entries, err := os.ReadDir(filepath.Dir(path))
	if errors.Is(err, fs.ErrNotExist) && !filelist.IsData(path) {
		return fmt.Sprintf(" (for a data set on the hub, write %s%s/%s)", hubPrefix, filepath.Base(filepath.Dir(path)), filepath.Base(path))
	}
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	if hint := suggest.Hint(filepath.Base(path), names); strings.HasSuffix(hint, "?") {
		return " (" + hint + ")"
	}
	return ""
}
