package runfolder

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/base/files"
	"github.com/callboard/callboard/internal/base/retry"
	"github.com/callboard/callboard/internal/base/seed"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/run/history"
)

// manifest is manifest.json. A checkpoint is complete once it has one.
type manifest struct {
	Version int `json:"version"`
	history.Checkpoint
	Files []fileSum `json:"files"`
	// Check guards the fields above, but for those that older releases pass over.
	Check string `json:"check"`
}

type fileSum struct {
	Path   string `json:"path"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
}

func (m manifest) check() string {
	m.Check, m.GivenUp, m.Standing, m.OnlyBest = "", history.GivenUp{}, history.Standing{}, false
	text, _ := json.Marshal(m) // cannot fail for plain fields
	return fmt.Sprintf("%016x", seed.Text(string(text)))
}

// errCorrupt tells a manifest that is wrong from one that could not be read.
var errCorrupt = errors.New("its manifest is unreadable")

func readManifest(out, name string) (m manifest, err error) {
	text, err := os.ReadFile(filepath.Join(CheckpointDir(out, name), manifestFile))
	if err != nil {
		return m, err
	}
	switch err := json.Unmarshal(text, &m); {
	case m.Version > Version:
		return m, fmt.Errorf("the checkpoint %s has format %d, and this release reads %d; upgrade Callboard", CheckpointDir(out, name), m.Version, Version)
	case err != nil:
		return m, fmt.Errorf("%w: %w", errCorrupt, err)
	case m.Check != m.check() || m.Name != name:
		return m, fmt.Errorf("%w: it fails its checksum, or its folder was renamed", errCorrupt)
	}
	return m, nil
}

// PrepareCheckpoint makes the folders that models save into.
func (f *Folder) PrepareCheckpoint(saved history.Checkpoint) error {
	dir := CheckpointDir(f.out, saved.Name)
	if err := f.makeDirs(dir, slices.Collect(maps.Keys(saved.Models))); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, unfinishedMark), nil, files.Public)
}

// HasCheckpoint reports whether a complete checkpoint is still there.
func (f *Folder) HasCheckpoint(name string) bool {
	return exists(filepath.Join(CheckpointDir(f.out, name), manifestFile))
}

// PrepareWeights makes the folders that models leave their weights in, where they cannot all save.
func (f *Folder) PrepareWeights(name string, models []string) error {
	return f.makeDirs(LeftDir(f.out, name, ""), models)
}

func (f *Folder) makeDirs(parent string, names []string) error {
	if err := f.hold(); err != nil {
		return err
	}
	err := os.MkdirAll(parent, 0o755)
	for _, name := range names {
		err = errors.Join(err, os.MkdirAll(filepath.Join(parent, name), 0o755))
	}
	return err
}

// SealCheckpoint writes the manifest, once the metrics up to its step are on disk. Metrics that cannot be
// written fail the run elsewhere, and are no reason to lose its weights too.
func (f *Folder) SealCheckpoint(saved history.Checkpoint, sums []*rpc.FileSum) error {
	dir := CheckpointDir(f.out, saved.Name)
	_, _, _ = f.restore(), f.metrics.flush(), f.events.flush()
	if !exists(filepath.Join(dir, unfinishedMark)) && !exists(filepath.Join(dir, manifestFile)) {
		return fmt.Errorf("%s was removed while it was written", dir)
	}
	if err := f.writeConfig(dir); err != nil {
		return err
	}
	m := manifest{Version: Version, Checkpoint: saved, Files: []fileSum{}}
	for _, sum := range sums {
		if strings.Contains(sum.Path, "/") { // the others are this head's own, or an earlier leader's
			m.Files = append(m.Files, fileSum{Path: sum.Path, Size: sum.Size, SHA256: sum.Sha256})
		}
	}
	m.Check = m.check()
	if err := f.writeJSON(filepath.Join(dir, manifestFile), m); err != nil {
		return err
	}
	_ = os.Remove(filepath.Join(dir, unfinishedMark)) // beside a manifest it means nothing
	return nil
}

// VerifyCheckpoint compares files with the manifest. It names a damaged checkpoint, and sets it aside.
func (f *Folder) VerifyCheckpoint(saved history.Checkpoint, sums []*rpc.FileSum) error {
	m, err := readManifest(f.out, saved.Name)
	if retry.Passing(err) {
		return err
	}
	found := make(map[string]*rpc.FileSum, len(sums))
	for _, sum := range sums {
		found[sum.Path] = sum
	}
	for _, want := range m.Files {
		switch have := found[want.Path]; {
		case err != nil:
		case have == nil:
			err = fmt.Errorf("%s is missing", want.Path)
		case have.Size != want.Size:
			err = fmt.Errorf("%s has %d bytes instead of %d", want.Path, have.Size, want.Size)
		case have.Sha256 != want.SHA256:
			err = fmt.Errorf("%s fails its checksum", want.Path)
		}
	}
	if err == nil {
		return nil
	}
	_ = f.setAside(saved.Name) // it is out of use either way
	return damaged(f.out, saved.Name, err)
}

// ErrDamaged is for a checkpoint that differs from its manifest, or has none.
var ErrDamaged = errors.New("is damaged")

func damaged(out, name string, why error) error {
	return fmt.Errorf("the checkpoint %s %w: %w; the run falls back to the one before, and keeps it as %s", CheckpointDir(out, name), ErrDamaged, why, name+damagedSuffix)
}

// listCheckpoints returns the step and attempt of every checkpoint folder, complete or not.
func listCheckpoints(out string) ([]history.Checkpoint, error) {
	entries, err := os.ReadDir(filepath.Join(out, checkpointsDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var found []history.Checkpoint
	for _, entry := range entries {
		c := history.Checkpoint{Name: entry.Name()}
		_, err := fmt.Sscanf(c.Name, "step-%d-attempt-%d", &c.Step, &c.Attempt)
		if err == nil && strings.TrimSuffix(c.Name, damagedSuffix) == CheckpointName(c.Step, c.Attempt) {
			found = append(found, c)
		}
	}
	return found, nil
}
