package headcmd

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/base/bundle"
	"github.com/callboard/callboard/internal/base/files"
	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/base/suggest"
	"github.com/callboard/callboard/internal/base/transport"
	"github.com/callboard/callboard/internal/builtin/datareader/filelist"
	"github.com/callboard/callboard/internal/cli"
)

func (s *submission) manifest() bundle.Manifest {
	datasets, _ := s.dataFiles() // the reader says what is wrong with them
	wouldLeak := func(path string) bool { return files.WouldLeak(path, s.request.Out) }
	return bundle.Manifest{Private: s.request.Out != "" && slices.ContainsFunc(s.settingsAnd(datasets), wouldLeak)}
}

// settingsAnd returns the pipeline's own files and the data's, which are not pinned as code.
func (s *submission) settingsAnd(datasets [][]string) []string {
	return slices.AppendSeq(append(slices.Concat(datasets...), s.request.Path), maps.Keys(s.request.Extended))
}

func hasOwnCode(file *pipefile.File) bool {
	for _, data := range file.Datasets {
		if slices.ContainsFunc(data.Selected(), func(path pipefile.DataPath) bool { return path.Map != "" }) {
			return true
		}
	}
	return len(file.Setup) > 0 || slices.ContainsFunc(file.Models, func(model pipefile.Model) bool { return model.Actor.Kind != "builtin" })
}

// code returns the actors' and functions' references, and the working folders of the pipelines that have code of the user's own.
func (s *submission) code() (refs []pipefile.ActorRef, workDirs []string) {
	for _, file := range s.files() {
		for _, ref := range file.Code() {
			if !slices.Contains(refs, ref) {
				refs = append(refs, ref)
			}
		}
		if hasOwnCode(file) && !slices.Contains(workDirs, file.WorkDir) {
			workDirs = append(workDirs, file.WorkDir)
		}
	}
	return refs, workDirs
}

// program returns the file or Python module that an actor is started from.
func (s *submission) program(actor pipefile.ActorRef) string {
	if actor.Kind == "go" {
		return s.request.Binaries[actor.Path]
	}
	return actor.Path
}

// dataFiles returns what the paths of each dataset match here. One that matches nothing may be on the workers alone.
func (s *submission) dataFiles() (datasets [][]string, _ error) {
	for _, file := range s.files() {
		found, err := dataFilesOf(file)
		if err != nil {
			return nil, err
		}
		for _, dataset := range found {
			if !slices.ContainsFunc(datasets, func(other []string) bool { return slices.Equal(other, dataset) }) {
				datasets = append(datasets, dataset)
			}
		}
	}
	return datasets, nil
}

func dataFilesOf(file *pipefile.File) (datasets [][]string, _ error) {
	for key, data := range file.Datasets {
		var dataset []string
		for _, path := range data.Selected() {
			if !filepath.IsAbs(path.Path) { // it is on the hub
				continue
			}
			split, _ := pipefile.ParseSplit(path.Split) // Parse has checked it
			found, err := filelist.Expand("/", path.Path, split.Name, key == "data")
			if err != nil {
				return nil, file.Errorf(key+".path", "%v", err)
			}
			dataset = slices.Concat(dataset, found.Lists, found.Files)
		}
		datasets = append(datasets, dataset)
	}
	return datasets, nil
}

// announceHub explains a wait that may be long, since a worker downloads the data before the run has any events.
func (s *submission) announceHub() {
	var names []string
	for _, data := range s.file.Datasets {
		for _, path := range data.Paths {
			if hub, _ := pipefile.ParseHubPath(path.Path); hub != nil && !slices.Contains(names, hub.Repository) {
				names = append(names, hub.Repository)
			}
		}
	}
	if len(names) > 0 {
		fmt.Fprintf(os.Stderr, "getting %s from the hub, or its cache\n", suggest.Some(names))
	}
}

// pack collects what workers need and may lack: the actors' code, the data if
// it is small, and for code of the user's own, the working folder.
func (s *submission) pack(secret string) error {
	builder := bundle.Builder{Manifest: s.manifest(), Secrets: [][]byte{[]byte(secret)}}
	datasets, err := s.dataFiles()
	refs, workDirs := s.code()
	for _, code := range refs {
		err = errors.Join(err, builder.AddActor(code.Kind, s.program(code)))
	}
	for _, dir := range workDirs {
		err = errors.Join(err, builder.AddSmall(dir))
	}
	for _, dataset := range datasets {
		builder.AddData(dataset)
	}
	if builder.Ignored = s.settingsAnd(datasets); err == nil {
		s.archive, s.request.Bundle, err = builder.Pack()
	}
	leftOut := builder.LeftOut()
	for _, reason := range slices.Sorted(maps.Keys(leftOut)) {
		names := leftOut[reason]
		for i := range names {
			names[i] = strings.TrimPrefix(names[i], s.request.WorkDir+"/")
		}
		fmt.Fprintf(os.Stderr, "not shipping %s: %s\n", reason, suggest.Some(names))
	}
	return cli.Usage(err)
}

// takeSnapshot pins the code for workers on this machine, whose actors work in the user's own folder.
func (s *submission) takeSnapshot() (bundle.Snapshot, error) {
	contents := bundle.Contents{Manifest: s.manifest(), Secrets: [][]byte{[]byte(os.Getenv(transport.TokenEnv))}}
	refs, workDirs := s.code()
	if len(workDirs) == 0 && !contents.Private {
		return "", nil
	}
	for _, code := range refs {
		path := s.program(code)
		if !filepath.IsAbs(path) {
			continue
		}
		if contents.Programs = append(contents.Programs, path); code.Kind == "python" {
			contents.Folders = append(contents.Folders, importFolders(path)...)
		}
	}
	contents.Folders = append(contents.Folders, workDirs...)
	datasets, _ := s.dataFiles() // the reader says what is wrong with them
	contents.Ignored = s.settingsAnd(datasets)
	scratch, err := s.scratch()
	if err != nil {
		return "", err
	}
	snapshot := bundle.Snapshot(filepath.Join(scratch, "snapshot"))
	if s.archive, s.request.Bundle, err = snapshot.Take(contents); err != nil {
		return "", fmt.Errorf("taking a snapshot of the code: %w; set TMPDIR to a folder with room", err)
	}
	return snapshot, nil
}

// importFolders returns a Python file's folder, and those above it up to the one that holds its package.
func importFolders(path string) (folders []string) {
	for dir := filepath.Dir(path); ; dir = filepath.Dir(dir) {
		folders = append(folders, dir)
		if _, err := os.Stat(filepath.Join(dir, "__init__.py")); err != nil || dir == "/" {
			return folders
		}
	}
}
