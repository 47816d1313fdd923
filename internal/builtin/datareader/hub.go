package datareader

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/builtin/datareader/filelist"
)

const hubPrefix = "hf://datasets/"

// HubPath is data on Hugging Face's hub.
type HubPath struct {
	Repository, Revision string
	// Files is a file, folder or pattern in the repository, or empty for the data set that it declares.
	Files string
}

// findOnHub downloads nothing that this program can read by itself. python/callboard/_data/hub.py has the other side.
func (in *intake) findOnHub(ctx context.Context, p *part) error {
	hub := p.Hub
	name := strings.TrimSuffix(hubPrefix+hub.Repository+"/"+hub.Files, "/")
	ask := func(what string, with map[string]any, value any) error {
		with["repository"] = hub.Repository
		if err := in.files.ask(ctx, what, with, value); err != nil {
			return fmt.Errorf("%s.path: %s: %w", in.Key, name, err)
		}
		return nil
	}
	commit, err := in.settleCommit(hub, ask)
	if err != nil {
		return err
	}
	var listed struct {
		Subset string
		// Splits has each one's files, and only the split "" where the path names files.
		Splits map[string][]string
	}
	if err := ask("list_files", map[string]any{"commit": commit, "files": hub.Files, "subset": p.Subset}, &listed); err != nil {
		return err
	}
	var split string
	if listed.Splits[""] == nil {
		if split, err = filelist.ChooseSplit(slices.Sorted(maps.Keys(listed.Splits)), p.Split.Name, in.isForTraining()); err != nil {
			return fmt.Errorf("%s.path: %s %w", in.Key, describe(name, listed.Subset), err)
		}
	} else if choice := cmp.Or(p.Subset, p.Split.Name); choice != "" {
		return fmt.Errorf("%s.path: %s names its files, so %q chooses nothing; remove that, or end the path at %s", in.Key, name, choice, hub.Repository)
	}

	// A name that is absolute is that of a file which the package datasets has made.
	root := fmt.Sprintf("%s%s@%.12s/", hubPrefix, hub.Repository, commit)
	for _, file := range listed.Splits[split] {
		if !strings.HasPrefix(file, "/") {
			file = root + file
		}
		p.files = append(p.files, file)
	}
	p.info.Name = describe(strings.TrimSuffix(root+hub.Files, "/"), listed.Subset, split+p.Split.rangeText())
	p.fetch = func(files []string) (paths []string, err error) {
		inside := make([]string, len(files))
		for i, file := range files {
			inside[i] = strings.TrimPrefix(file, root)
		}
		err = ask("download", map[string]any{"commit": commit, "files": inside}, &paths)
		return paths, err
	}
	return nil
}

// settleCommit gives all paths of one revision the same commit. Only while a run is planned does it look where a pinned one has moved.
func (in *intake) settleCommit(hub *HubPath, ask func(string, map[string]any, any) error) (string, error) {
	key := hub.Repository + "@" + hub.Revision
	if commit := in.info.Commits[key]; commit != "" {
		return commit, nil
	}
	var now struct {
		Commit string
		// Away says why the commit is the last one that this machine has seen.
		Away string
	}
	pinned := in.Commits[key]
	if pinned == "" || in.Digest == "" {
		if err := ask("resolve", map[string]any{"revision": hub.Revision}, &now); err != nil && pinned == "" {
			return "", err
		}
	}
	warn := func(format string, args ...any) {
		in.info.Warnings = append(in.info.Warnings, hubPrefix+key+" "+fmt.Sprintf(format, args...))
	}
	switch {
	case pinned == "" && now.Away != "":
		warn("is read as it was last seen, at commit %.12s, since %s", now.Commit, now.Away)
	case pinned != "" && now.Commit != "" && now.Commit != pinned && now.Away == "":
		warn("has moved to commit %.12s; the run keeps to %.12s", now.Commit, pinned)
	}
	if in.info.Commits == nil {
		in.info.Commits = map[string]string{}
	}
	in.info.Commits[key] = cmp.Or(pinned, now.Commit)
	return in.info.Commits[key], nil
}
