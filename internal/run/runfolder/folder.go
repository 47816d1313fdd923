package runfolder

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/callboard/callboard/internal/base/files"
	"github.com/callboard/callboard/internal/run/history"
)

// ErrSuperseded means that a later leader has taken the folder over.
var ErrSuperseded = errors.New("a later leader has taken over the run folder")

// Folder is one leader's hold on a run folder. It is not safe for concurrent use.
type Folder struct {
	out string
	// own is the folder that all renames and deletions pass through.
	own                               string
	metrics, events, timings, samples journal
	board                             board
	attempt                           int64
	newest, best                      string
	spec                              *history.Spec
	records                           []record
	lock                              *os.File
	stopPulse                         func()
	// resumedAt is the step that `final` may still stand for, or -1 once that link is gone.
	resumedAt int64
	discarded int
	deleting  sync.WaitGroup
}

// Open takes a run's folder over from all earlier leaders, and brings it in line with the committed state.
func Open(run *history.Record, term uint64) (*Folder, error) {
	out := run.Spec.Out
	f := &Folder{out: out, own: filepath.Join(Witness(out), fmt.Sprintf("%s.%d", run.Spec.Key, term)), attempt: -1, spec: run.Spec, resumedAt: run.Base.Step}
	f.metrics = journal{folder: f, name: MetricsName, number: byKey("step")}
	f.events = journal{folder: f, name: EventsName, number: byKey("seq")}
	f.timings = journal{folder: f, name: TimingsName, number: byKey("step")}
	f.samples = journal{folder: f, name: SamplesName, number: stepOfSample, mode: f.settingsMode()}
	f.board.folder = f
	if err := f.takeOver(run.Spec.Key, term); err != nil {
		return nil, err
	}
	var err error
	if f.lock, err = files.ShareLock(filepath.Join(out, privateDir)); err != nil {
		return nil, err
	}
	f.stopPulse = pulse(out)
	if err = errors.Join(f.readRecords(run.Attempt), f.writeRecords(), f.events.rebuild(jsonLines(run.Events), run.LastEvent)); err == nil {
		err = f.Sync(run)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// takeOver makes its own folder before it looks at the others. So of two
// leaders that race, the earlier either sees the later one or is seen by it.
func (f *Folder) takeOver(key string, term uint64) error {
	if err := os.MkdirAll(f.own, 0o755); err != nil {
		return err
	}
	entries, err := os.ReadDir(filepath.Dir(f.own))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if suffix, ours := strings.CutPrefix(entry.Name(), key+"."); ours {
			if theirs, _ := strconv.ParseUint(suffix, 10, 64); theirs > term {
				return errors.Join(ErrSuperseded, os.RemoveAll(f.own))
			}
		}
	}
	for _, entry := range entries {
		if entry.Name() != filepath.Base(f.own) {
			if err := f.discard(filepath.Join(filepath.Dir(f.own), entry.Name())); err != nil {
				return err
			}
		}
	}
	return nil
}

// record is a file that says what the run is, and never changes.
type record struct {
	path string
	mode fs.FileMode
	text []byte
}

func (f *Folder) readRecords(attempt int64) error {
	plan, err := json.MarshalIndent(f.spec.Plan, "", "  ")
	f.records = []record{
		{ConfigFile(f.out), f.settingsMode(), []byte(f.spec.Config)},
		{filepath.Join(f.out, PlanName), f.settingsMode(), append(plan, '\n')},
	}
	pins := pinsFile(f.out, pinnedAttempt(f.out, attempt))
	if text, err := os.ReadFile(pins); err == nil {
		f.records = append(f.records, record{pins, files.Private, text})
	}
	return err
}

// writeRecords writes those that are missing or differ.
func (f *Folder) writeRecords() (err error) {
	for _, r := range f.records {
		if have, _ := os.ReadFile(r.path); !bytes.Equal(have, r.text) || !exists(r.path) {
			err = errors.Join(err, os.MkdirAll(filepath.Dir(r.path), 0o755), f.writeAs(r.mode, r.path, r.text))
		}
	}
	return err
}

func (f *Folder) writeConfig(dir string) error {
	return f.writeAs(f.settingsMode(), ConfigFile(dir), []byte(f.spec.Config))
}

// settingsMode keeps the copies of a pipeline, and the samples of its data, as private as their files.
func (f *Folder) settingsMode() fs.FileMode {
	if f.spec.Private {
		return files.Private
	}
	return files.Public
}

// hold makes sure that this leader still has the folder. If somebody has removed all leaders' folders, or the
// whole run folder, it writes again what it can. A successor would have left one of its own.
func (f *Folder) hold() error {
	_, err := os.Stat(f.own)
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if others, _ := os.ReadDir(filepath.Dir(f.own)); len(others) > 0 {
		return ErrSuperseded
	}
	if err := os.MkdirAll(f.own, 0o755); err != nil {
		return err
	}
	_ = f.lock.Close()
	f.lock, err = files.ShareLock(filepath.Join(f.out, privateDir))
	return err
}

// restore writes again the files that somebody has removed or replaced.
func (f *Folder) restore() error {
	err := f.hold()
	if err == nil {
		err = f.writeRecords()
	}
	for _, j := range []*journal{&f.metrics, &f.events, &f.timings, &f.samples} {
		if err == nil && j.file != nil {
			err = j.restore()
		}
	}
	return err
}

// Sync writes what the run has committed since the last call. After an error it may be called again.
func (f *Folder) Sync(run *history.Record) error {
	newest := ""
	if n := len(run.Checkpoints); n > 0 {
		newest = run.Checkpoints[n-1].Name
	}
	best, _ := run.Best()
	// Checkpoints that the run has left go after the summary that named them, and before the steps that they stand on.
	if run.Attempt != f.attempt || newest != f.newest || best.Name != f.best {
		if err := f.hold(); err != nil {
			return err
		}
		if err := errors.Join(f.writeSummary(run, "running"), f.linkBest(best)); err != nil {
			return err
		}
		if err := f.pruneCheckpoints(run); err != nil {
			return err
		}
	}
	if f.resumedAt >= 0 && (run.Step > f.resumedAt || run.Attempt != f.attempt && f.finalDangles()) {
		if err := f.dropLink(finalLink); err != nil {
			return err
		}
		f.resumedAt = -1
	}
	syncSteps := f.appendSteps
	if run.Attempt != f.attempt {
		syncSteps = f.rebuildSteps
	}
	if err := syncSteps(run); err != nil {
		return err
	}
	f.attempt, f.newest, f.best = run.Attempt, newest, best.Name
	if unwritten := run.LastEvent - f.events.last; unwritten > 0 {
		return f.events.append(jsonLines(run.Events[max(int64(len(run.Events))-unwritten, 0):]), run.LastEvent)
	}
	return nil
}

func (f *Folder) writeJSON(path string, value any) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return f.write(path, append(text, '\n'))
}

func (f *Folder) write(path string, data []byte) error { return f.writeAs(files.Public, path, data) }

func (f *Folder) writeAs(mode fs.FileMode, path string, data []byte) error {
	return files.Write(mode, path, f.own, data)
}

// discard deletes a path, which fails once a later leader has removed this one's folder.
func (f *Folder) discard(path string) error {
	f.discarded++
	moved := filepath.Join(f.own, fmt.Sprint("discarded-", f.discarded))
	if err := os.Rename(path, moved); err != nil {
		return err
	}
	// A checkpoint can take minutes. A stale writer may be in the way, and the next leader clears the rest.
	f.deleting.Go(func() { _ = os.RemoveAll(moved) })
	return nil
}

// Close lets go of the files, once all that was discarded is gone.
func (f *Folder) Close() {
	f.deleting.Wait()
	f.stopPulse()
	f.metrics.close()
	f.events.close()
	f.timings.close()
	f.samples.close()
	f.board.close()
	_ = f.lock.Close()
}
