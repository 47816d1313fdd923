package worker

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/callboard/callboard/internal/base/bundle"
	"github.com/callboard/callboard/internal/base/files"
	"github.com/callboard/callboard/internal/base/retry"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

const (
	pruneInterval = 2 * time.Second
	// submissionPatience is how long a folder waits for its run to be registered.
	submissionPatience = time.Hour
	// leftoverLifetime is how long drivers' logs and folders of unknown origin are kept.
	leftoverLifetime = 7 * 24 * time.Hour

	tenantFile = ".callboard-tenant.json"
)

var runID, probeDir = regexp.MustCompile(`^r\d+$`), regexp.MustCompile(`^` + probePrefix + `\d+$`)

// tenant says whose a working folder is. It is kept in the folder, to outlast this process.
type tenant struct {
	// Run is empty until one of its actors starts here.
	Run    string    `json:"run,omitempty"`
	Out    string    `json:"out,omitempty"`
	LogDir string    `json:"log_dir,omitempty"`
	Stamp  time.Time `json:"stamp"`
}

func (t tenant) write(dir string) error {
	text, _ := json.Marshal(t) // cannot fail for plain fields
	path := filepath.Join(dir, tenantFile)
	if err := os.WriteFile(path+".new", text, files.Private); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

func (t tenant) isLive(runs []*rpc.RunStatus) bool {
	return slices.ContainsFunc(runs, func(run *rpc.RunStatus) bool {
		return !run.Ended && run.Out == t.Out && (run.Id == t.Run || t.Run == "" && t.Out != "")
	})
}

func (w *Worker) dataPath(names ...string) string {
	return filepath.Join(w.config.DataDir, filepath.Join(names...))
}

func children(dir string) (paths []string) {
	entries, _ := os.ReadDir(dir) // pruning only saves space
	for _, entry := range entries {
		paths = append(paths, filepath.Join(dir, entry.Name()))
	}
	return paths
}

func idleFor(path string) time.Duration {
	info, err := os.Lstat(path)
	if err != nil {
		return 0
	}
	return time.Since(info.ModTime())
}

// pruneEarlierLives removes what only an earlier process can have used.
func (w *Worker) pruneEarlierLives() {
	sdk, _ := pythonSDKDigest()
	for _, path := range children(w.dataPath(sdkDir)) {
		if name := filepath.Base(path); name != sdk && isDigest(name, len(sdk)) || strings.HasSuffix(name, partialSuffix) {
			_ = os.RemoveAll(path)
		}
	}
	for _, path := range children(w.dataPath()) {
		if probeDir.MatchString(filepath.Base(path)) {
			_ = os.RemoveAll(path)
		}
	}
}

// isDigest tells our folders from a user's, such as those that `callboard-head exec` has made.
func isDigest(name string, length int) bool {
	name = strings.TrimSuffix(name, partialSuffix)
	return len(name) == length && strings.Trim(name, "0123456789abcdef") == ""
}

func (w *Worker) keepPruning(ctx context.Context) {
	var logsPruned time.Time
	for retry.Pause(ctx, pruneInterval) {
		if w.workspaces.prune(ctx); time.Since(logsPruned) > time.Hour {
			w.pruneLogs()
			logsPruned = time.Now()
		}
	}
}

func (w *Worker) pruneLogs() {
	for _, dir := range children(w.dataPath(driverLogsDir)) {
		recent := slices.ContainsFunc(append(children(dir), dir), func(path string) bool { return idleFor(path) < leftoverLifetime })
		if name := filepath.Base(dir); !recent && runID.MatchString(name) && !slices.Contains(w.life.Load().runIDs(), name) {
			_ = os.RemoveAll(dir)
		}
	}
}

// prune retires the working folders of runs that have ended. Only the leader can tell: a run
// may have no actor here for now, and come back to what it has written.
func (s *workspaces) prune(ctx context.Context) {
	w, idle := s.worker, make(map[string]tenant)
	for _, dir := range children(w.dataPath(bundlesDir)) {
		var t tenant
		unknown := files.ReadJSON(filepath.Join(dir, tenantFile), &t)
		switch {
		case !isDigest(filepath.Base(dir), workspaceNameLength):
		case unknown != nil && idleFor(dir) > leftoverLifetime:
			w.log.Info("removing a working folder that no run has used for a week", zap.String("folder", dir), zap.Error(os.RemoveAll(dir)))
		case unknown != nil, t.Run == "" && idleFor(dir) < submissionPatience, slices.Contains(w.life.Load().runIDs(), t.Run):
		default:
			idle[dir] = t
		}
	}
	var status *rpc.StatusResponse
	if len(idle) == 0 || w.heads.Once(ctx, func(head rpc.HeadClient) (err error) {
		ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		status, err = head.Status(ctx, &rpc.StatusRequest{})
		return err
	}) != nil {
		return
	}
	for dir, t := range idle {
		if t.isLive(status.Runs) {
			_ = os.Chtimes(dir, time.Now(), time.Now()) // so as not to ask again at once
		} else if err := s.retire(dir, t); err != nil {
			w.log.Warn("cannot prune a working folder", zap.String("folder", dir), zap.Error(err))
		}
	}
}

// retire removes what was shipped, and keeps what the run has written.
func (s *workspaces) retire(dir string, t tenant) error {
	w := s.worker
	kept := w.dataPath(writtenDir, fmt.Sprintf("%s-%.8s", t.Stamp.UTC().Format("20060102-150405"), filepath.Base(dir)))
	if moved, err := s.moveIfUnused(dir, kept); !moved {
		return err
	}
	if err := os.Remove(filepath.Join(kept, tenantFile)); err != nil || !bundle.Strip(kept, t.Stamp) {
		return err
	}
	w.log.Info("keeping what a run wrote in its working folder", zap.String("run", t.Run), zap.String("folder", kept))
	if t.LogDir == "" {
		return nil
	}
	if note, gone := os.OpenFile(filepath.Join(t.LogDir, "written-files.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, files.Public); gone == nil {
		fmt.Fprintf(note, "what the run wrote in its working folder on %s is in %s there\n", w.address, kept)
		return note.Close()
	}
	return nil
}

func (s *workspaces) moveIfUnused(dir, to string) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users[dir] > 0 {
		return false, nil
	}
	err := files.MkdirPrivate(filepath.Dir(to))
	if err == nil {
		err = os.Rename(dir, to)
	}
	s.setUp.Delete(dir)
	return err == nil, err
}
