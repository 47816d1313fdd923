package runfolder

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/callboard/callboard/internal/files"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/timeline"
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
	newest                            string
	config                            []byte
	lock                              *os.File
	// resumedAt is the step that `final` may still stand for, or -1 once that link is gone.
	resumedAt int64
	discarded int
}

// Open takes a run's folder over from all earlier leaders, and brings it in line with the committed state.
func Open(run *state.Run, term uint64) (*Folder, error) {
	out := run.Spec.Out
	f := &Folder{out: out, own: filepath.Join(Witness(out), fmt.Sprintf("%s.%d", run.Spec.Key, term)), attempt: -1, config: []byte(run.Spec.Config), resumedAt: run.Base.Step}
	f.metrics = journal{folder: f, name: metricsFile, key: "step"}
	f.events = journal{folder: f, name: eventsFile, key: "seq"}
	f.timings = journal{folder: f, name: timingsFile, key: "step"}
	f.samples = journal{folder: f, name: samplesFile, key: "step"}
	f.board.folder = f
	if err := f.takeOver(run.Spec.Key, term); err != nil {
		return nil, err
	}
	var err error
	if f.lock, err = files.ShareLock(filepath.Join(out, privateDir)); err != nil {
		return nil, err
	}
	err = errors.Join(f.write(ConfigFile(out), f.config), f.writeJSON(filepath.Join(out, privateDir, planFile), run.Spec.Plan),
		f.events.rebuild(jsonLines(run.Events), run.LastEvent))
	if err == nil {
		err = f.writeSummary(run, "running")
	}
	if err == nil {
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

// Sync writes what the run has committed since the last call.
func (f *Folder) Sync(run *state.Run) error {
	newest := ""
	if n := len(run.Checkpoints); n > 0 {
		newest = run.Checkpoints[n-1].Name
	}
	// Checkpoints that the run has left go before the steps that they stand on.
	if run.Attempt != f.attempt || newest != f.newest {
		if err := f.pruneCheckpoints(run); err != nil {
			return err
		}
	}
	if link := filepath.Join(f.out, finalLink); f.resumedAt >= 0 && run.Step > f.resumedAt {
		if _, absent := os.Readlink(link); absent == nil {
			if err := f.discard(link); err != nil {
				return err
			}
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
	f.attempt, f.newest = run.Attempt, newest
	if unwritten := run.LastEvent - f.events.last; unwritten > 0 {
		return f.events.append(jsonLines(run.Events[max(int64(len(run.Events))-unwritten, 0):]), run.LastEvent)
	}
	return nil
}

// summary is summary.json.
type summary struct {
	Version       int               `json:"version"`
	State         string            `json:"state"`
	Steps         int64             `json:"steps"`
	WeightsSHA256 map[string]string `json:"weights_sha256"`
	Run           string            `json:"run"`
	Name          string            `json:"name"`
	Attempt       int64             `json:"attempt"`
	Checkpoint    string            `json:"checkpoint,omitempty"`
	Reason        string            `json:"reason,omitempty"`
	Detail        string            `json:"detail,omitempty"`
	Timing        *timeline.Totals  `json:"timing,omitempty"`
}

// Finish writes the run's outcome, and links the last checkpoint of one that has succeeded.
func (f *Folder) Finish(run *state.Run) error {
	err := errors.Join(f.Sync(run), f.metrics.flush(), f.events.flush())
	if err == nil && run.Outcome.State == state.Succeeded && f.newest != "" {
		link := filepath.Join(f.own, finalLink)
		if err = os.Symlink(filepath.Join(checkpointsDir, f.newest), link); err == nil {
			err = os.Rename(link, filepath.Join(f.out, finalLink))
		}
	}
	return errors.Join(err, f.writeSummary(run, run.Outcome.State))
}

func (f *Folder) writeSummary(run *state.Run, runState string) error {
	s := summary{Version: Version, State: runState, Steps: run.Step, Run: run.ID, Name: run.Spec.Plan.Name, Attempt: run.Attempt, WeightsSHA256: map[string]string{}, Timing: run.Spent}
	if f.newest != "" {
		s.Checkpoint = filepath.Join(checkpointsDir, f.newest)
	}
	if outcome := run.Outcome; outcome != nil {
		s.Reason, s.Detail = outcome.Message, outcome.Detail
		if outcome.WeightsSHA256 != nil {
			s.WeightsSHA256 = outcome.WeightsSHA256
		}
	}
	return f.writeJSON(filepath.Join(f.out, summaryFile), s)
}

func (f *Folder) writeJSON(path string, value any) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return f.write(path, append(text, '\n'))
}

func (f *Folder) write(path string, data []byte) error {
	return files.Replace(path, f.own, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// discard deletes a path, which fails once a later leader has removed this one's folder.
func (f *Folder) discard(path string) error {
	moved, err := f.moveAside(path)
	if err != nil {
		return err
	}
	_ = os.RemoveAll(moved) // a stale writer may be in the way, and the next leader clears the rest
	return nil
}

func (f *Folder) moveAside(path string) (string, error) {
	f.discarded++
	moved := filepath.Join(f.own, fmt.Sprint("discarded-", f.discarded))
	return moved, os.Rename(path, moved)
}

// Close lets go of the files.
func (f *Folder) Close() {
	f.metrics.close()
	f.events.close()
	f.timings.close()
	f.samples.close()
	f.board.close()
	_ = f.lock.Close()
}
