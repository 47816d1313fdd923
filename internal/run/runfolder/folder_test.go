package runfolder_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/internal/run/history"
	"github.com/callboard/callboard/internal/run/runfolder"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// runAt returns a run that remembers the metrics of its steps from first on. Each line says who wrote it.
func runAt(out string, first, step int64, writer string) *history.Record {
	run := &history.Record{ID: "r1", Step: step, Spec: &history.Spec{Key: "KEY", Out: out, Plan: &planner.Plan{}}}
	for s := first; s <= step; s++ {
		run.Metrics = append(run.Metrics, json.RawMessage(fmt.Sprintf(`{"step":%d,"by":%q}`, s, writer)))
	}
	return run
}

func open(t *testing.T, run *history.Record, term uint64) *runfolder.Folder {
	t.Helper()
	folder, err := runfolder.Open(run, term)
	check(t, err)
	t.Cleanup(folder.Close)
	return folder
}

func requireMetrics(t *testing.T, out, want string) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(out, "metrics.jsonl"))
	check(t, err)
	if got := strings.NewReplacer(`{"step":`, "", `,"by":"`, "", "\"}\n", " ").Replace(string(text)); got != want+" " {
		t.Errorf("the metrics are %q, not %q", got, want)
	}
}

func save(t *testing.T, folder *runfolder.Folder, step int64) history.Checkpoint {
	t.Helper()
	saved := history.Checkpoint{Name: runfolder.CheckpointName(step, 0), Step: step}
	check(t, folder.PrepareCheckpoint(saved))
	check(t, folder.SealCheckpoint(saved, nil))
	return saved
}

func TestADeposedLeaderCannotChangeTheFolder(t *testing.T) {
	out := t.TempDir()
	deposed := open(t, runAt(out, 1, 2, "old"), 1)
	torn, err := os.OpenFile(filepath.Join(out, "metrics.jsonl"), os.O_APPEND|os.O_WRONLY, 0)
	check(t, err)
	_, err = torn.WriteString(`{"step":3,"by`)
	check(t, errors.Join(err, torn.Close()))

	run := runAt(out, 3, 4, "new")
	leader := open(t, run, 2)
	run.Checkpoints = []history.Checkpoint{save(t, leader, 4)}
	check(t, leader.Sync(run))

	stale := runAt(out, 1, 5, "old")
	_ = deposed.Sync(stale) // it may succeed, into a file that no longer has a name
	stale.Attempt, stale.Outcome = 1, &history.Outcome{State: history.Failed}
	_, reopenErr := runfolder.Open(stale, 1)
	for what, err := range map[string]error{
		"rolling back": deposed.Sync(stale), "finishing": deposed.Finish(stale), "opening late": reopenErr,
		"sealing": deposed.SealCheckpoint(run.Checkpoints[0], nil), "preparing": deposed.PrepareCheckpoint(history.Checkpoint{Name: "x"}),
	} {
		if err == nil {
			t.Errorf("%s succeeded", what)
		}
	}
	requireMetrics(t, out, "1old 2old 3new 4new")
	past, err := runfolder.ReadPast(out)
	summary, _ := os.ReadFile(filepath.Join(out, "summary.json"))
	if check(t, err); len(past.Checkpoints) != 1 || !strings.Contains(string(summary), "running") {
		t.Errorf("the folder has %+v and the summary %s", past, summary)
	}
	check(t, leader.Sync(runAt(out, 4, 5, "new")))
	requireMetrics(t, out, "1old 2old 3new 4new 5new")
}

func TestARollbackDropsWhatItLeavesBehind(t *testing.T) {
	out := t.TempDir()
	run := runAt(out, 1, 4, "first")
	folder := open(t, run, 1)
	committed := save(t, folder, 2)
	run.Checkpoints = []history.Checkpoint{committed}
	check(t, folder.Sync(run))
	save(t, folder, 4) // its commit was overtaken by a failure

	run = runAt(out, 3, 3, "again")
	run.Attempt, run.Checkpoints = 1, []history.Checkpoint{committed}
	check(t, folder.Sync(run))
	requireMetrics(t, out, "1first 2first 3again")
	past, err := runfolder.ReadPast(out)
	if check(t, err); len(past.Checkpoints) != 1 || past.Checkpoints[0].Step != 2 {
		t.Errorf("a resume would start from %+v", past.Checkpoints)
	}
}

func TestManifestsAreChecked(t *testing.T) {
	out := t.TempDir()
	saved := save(t, open(t, runAt(out, 1, 2, ""), 1), 2)
	path := filepath.Join(runfolder.CheckpointDir(out, saved.Name), "manifest.json")
	original, err := os.ReadFile(path)
	check(t, err)

	check(t, os.WriteFile(path, []byte(strings.Replace(string(original), `"cursor": 0`, `"cursor": 8`, 1)), 0o644))
	past, err := runfolder.ReadPast(out)
	if check(t, err); len(past.Checkpoints) != 0 || len(past.Damaged) != 1 {
		t.Errorf("a changed manifest gave %+v", past)
	}
	check(t, os.WriteFile(path, []byte(strings.Replace(string(original), `"version": 1`, `"version": 2`, 1)), 0o644))
	if _, err := runfolder.ReadPast(out); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("a manifest from a later release gave %v", err)
	}
}

func TestOnlyACheckpointThatWasNeverFinishedIsDeletedUnread(t *testing.T) {
	out := t.TempDir()
	run := runAt(out, 1, 4, "")
	folder := open(t, run, 1)
	weights := func(name string) string { return filepath.Join(runfolder.CheckpointDir(out, name), "weights") }
	unfinished := history.Checkpoint{Name: runfolder.CheckpointName(4, 0), Step: 4}
	check(t, folder.PrepareCheckpoint(unfinished))
	check(t, os.WriteFile(weights(unfinished.Name), nil, 0o644))
	// Twice, as a folder that was set aside before must stay too.
	var kept []string
	for _, suffix := range []string{".damaged", ".damaged-2"} {
		name := save(t, folder, 2).Name
		check(t, errors.Join(os.WriteFile(weights(name), nil, 0o644), os.Remove(filepath.Join(runfolder.CheckpointDir(out, name), "manifest.json"))))
		if past, err := runfolder.ReadPast(out); err != nil || len(past.Damaged) != 1 {
			t.Fatalf("a resume would find %+v, %v", past, err)
		}
		run.Attempt++
		check(t, folder.Sync(run))
		kept = append(kept, weights(name+suffix))
	}
	if left, _ := filepath.Glob(weights("*")); !slices.Equal(left, kept) {
		t.Errorf("%v are left, want %v", left, kept)
	}
}

func TestTheSummaryOfALiveRunNamesACheckpointThatExists(t *testing.T) {
	out := t.TempDir()
	run := runAt(out, 1, 4, "")
	folder := open(t, run, 1)
	for step := range int64(3) {
		run.Checkpoints = []history.Checkpoint{save(t, folder, step+1)}
		check(t, folder.Sync(run))
		if summary, _ := os.ReadFile(filepath.Join(out, "summary.json")); !strings.Contains(string(summary), run.Checkpoints[0].Name) {
			t.Errorf("after step %d was saved, the summary is %s", step+1, summary)
		}
	}
}
