package simulation

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/callboard/callboard/internal/base/seed"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/run/history"
	"github.com/callboard/callboard/internal/run/runfolder"
)

// folder is the run folder's checkpoints. Only the newest leader to have opened it may seal or remove one.
type folder struct {
	term        uint64
	checkpoints []*checkpointDir
}

type checkpointDir struct {
	history.Checkpoint
	files map[string]*file
	// manifest is nil until it is sealed.
	manifest []*rpc.FileSum
}

type file struct{ content *update }

func (f *folder) find(name string) *checkpointDir {
	if at := slices.IndexFunc(f.checkpoints, func(dir *checkpointDir) bool { return dir.Name == name }); at >= 0 {
		return f.checkpoints[at]
	}
	return &checkpointDir{files: map[string]*file{}}
}

func (f *folder) locate(dir string, rank int32) (*checkpointDir, string) {
	return f.find(path.Base(path.Dir(dir))), path.Base(dir) + "/" + strconv.Itoa(int(rank))
}

func (f *folder) write(dir string, rank int32, content *update) {
	checkpoint, name := f.locate(dir, rank)
	checkpoint.files[name] = &file{content}
}

func (f *folder) read(dir string, rank int32) *file {
	checkpoint, name := f.locate(dir, rank)
	return checkpoint.files[name]
}

func (f *folder) checksum(order *rpc.Checksum) *rpc.FileSums {
	sums, files := &rpc.FileSums{}, f.find(path.Base(order.Dir)).files
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if seed.Text(name)%uint64(order.Shares) == uint64(order.Share) {
			sums.Files = append(sums.Files, &rpc.FileSum{Path: name, Sha256: strconv.FormatUint(files[name].content.value(), 16)})
		}
	}
	return sums
}

// sync takes the folder over and prunes it.
func (f *folder) sync(term uint64, run *state.Run) {
	if term < f.term {
		return // it finds out only when it next writes
	}
	f.term = term
	f.checkpoints = slices.DeleteFunc(f.checkpoints, func(dir *checkpointDir) bool {
		committed := slices.ContainsFunc(run.Checkpoints, func(kept history.Checkpoint) bool { return kept.Name == dir.Name })
		return !committed && (dir.Attempt != run.Attempt || dir.Step <= run.Saved())
	})
}

// resume returns what --resume would submit.
func (f *folder) resume(stopped *state.Run) *state.Submit {
	submit := &state.Submit{Attempt: stopped.Attempt + 1, LastEvent: stopped.LastEvent}
	for _, dir := range f.checkpoints {
		if dir.manifest != nil {
			submit.Checkpoints = append(submit.Checkpoints, dir.Checkpoint)
		}
	}
	slices.SortStableFunc(submit.Checkpoints, func(a, b history.Checkpoint) int { return int(a.Step - b.Step) })
	return submit
}

func (r *runner) PrepareCheckpoint(saved history.Checkpoint) error {
	if r.term < r.folder.term {
		return runfolder.ErrSuperseded
	}
	if dir := r.folder.find(saved.Name); dir.Name == "" {
		dir.Checkpoint = saved
		r.folder.checkpoints = append(r.folder.checkpoints, dir)
	}
	return nil
}

func (r *runner) HasCheckpoint(name string) bool { return r.folder.find(name).manifest != nil }

func (r *runner) PrepareWeights(string, []string) error { return nil }

func (r *runner) SealCheckpoint(saved history.Checkpoint, sums []*rpc.FileSum) error {
	if r.term < r.folder.term {
		return runfolder.ErrSuperseded
	}
	dir := r.folder.find(saved.Name)
	dir.Checkpoint, dir.manifest = saved, append([]*rpc.FileSum{}, sums...)
	r.checkSealed(dir)
	return nil
}

func (r *runner) VerifyCheckpoint(saved history.Checkpoint, sums []*rpc.FileSum) error {
	dir := r.folder.find(saved.Name)
	if dir.manifest == nil {
		return fmt.Errorf("%s %w: its manifest is unreadable", saved.Name, runfolder.ErrDamaged)
	}
	var damaged []string
	for _, want := range dir.manifest {
		if !slices.ContainsFunc(sums, func(have *rpc.FileSum) bool { return have.Path == want.Path && have.Sha256 == want.Sha256 }) {
			damaged = append(damaged, want.Path)
		}
	}
	if damaged == nil {
		return nil
	}
	if r.term == r.folder.term {
		r.count("a damaged checkpoint that was needed")
		r.folder.checkpoints = slices.DeleteFunc(r.folder.checkpoints, func(other *checkpointDir) bool { return other == dir })
	}
	return fmt.Errorf("%s %w in %s", saved.Name, runfolder.ErrDamaged, strings.Join(damaged, ", "))
}
