package pins_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/callboard/callboard/internal/test/harness"
)

func glob(elements ...string) []string {
	found, _ := filepath.Glob(filepath.Join(elements...))
	return found
}

// requirePrivate fails if a file that holds text is open to others, or the folders above it are.
func requirePrivate(t *testing.T, text string, roots ...string) {
	t.Helper()
	for _, root := range roots {
		copies := 0
		Must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, _ error) error {
			content, _ := os.ReadFile(path)
			if info, _ := entry.Info(); info != nil && info.Mode().IsRegular() && strings.Contains(string(content), text) {
				if copies++; info.Mode()&0o077 != 0 {
					t.Errorf("%s has mode %o", path, info.Mode())
				}
			}
			return nil
		}))
		if copies == 0 {
			t.Errorf("%s has no copy", root)
		}
	}
}

func TestEachRunHasItsOwnFolderUntilItEnds(t *testing.T) {
	e := New(t)
	c := e.Cluster(1, 1)
	worker := c.Workers[0]
	file := e.Pipeline(2, 1, scoring)
	e.Write("project/.env", "A=1")
	Must(t, errors.Join(os.Chmod(e.Write("project/key.json", "made-up-key"), 0o600), os.Mkdir(e.Path("project", "notes"), 0o755)))
	e.Write("project/reward.py", `import os
def score(prompt: str) -> float:
    with open("notes/seen", "a") as file:
        file.write("x")
    return os.path.getsize("notes/seen")
`)
	sets := Sets("data.shuffle=false")
	gate := e.Gate("last", 1, 2)
	held, run := c.Submit("held", file, append(gate.Flags, sets...)...)
	gate.Await()
	requirePrivate(t, "made-up-key", run.Dir, worker.DataDir, c.Heads[0].DataDir)
	live := glob(worker.DataDir, "bundles", "*")

	for _, name := range []string{"one", "two"} {
		p, _ := c.Submit(name, file, sets...)
		Contains(t, p.Expect(0).Stderr, "not shipping hidden files", "project/.env")
		requireRewards(e, name, 1, 2)
		Await(t, "the folder to be retired", func() bool { return read(e, name+"/logs/written-files.log") != "" })
	}
	kept := glob(worker.DataDir, "written", "*", e.Path("project"), "*")
	if len(kept) != 2 || filepath.Base(kept[0]) != "notes" || filepath.Base(kept[1]) != "notes" {
		t.Errorf("the worker has kept %v", kept)
	}

	// What a release before has left, in a folder that is open to all.
	worker.Kill()
	old := time.Now().Add(-30 * 24 * time.Hour)
	stale := []string{"bundles/" + strings.Repeat("a", 32), "python/" + strings.Repeat("a", 16), "logs/r900", "probe-1"}
	for _, name := range append(stale, "python/mine") {
		dir := filepath.Join(worker.DataDir, name)
		Must(t, errors.Join(os.MkdirAll(dir, 0o755), os.Chtimes(dir, old, old)))
	}
	Must(t, errors.Join(os.Chmod(worker.DataDir, 0o755), os.Chtimes(live[0], old, old)))
	worker.Start()
	for _, name := range stale {
		Await(t, name+" to be pruned", func() bool { return len(glob(worker.DataDir, name)) == 0 })
	}
	info, err := os.Stat(worker.DataDir)
	if Must(t, err); info.Mode().Perm() != 0o700 || len(glob(worker.DataDir, "python", "mine")) != 1 {
		t.Errorf("the data folder has mode %o, and in python/ %v", info.Mode().Perm(), glob(worker.DataDir, "python", "*"))
	}
	if len(glob(live[0], e.Path("project", "notes", "seen"))) != 1 {
		t.Error("a live run has lost what it wrote")
	}
	gate.Open()
	held.Expect(0)
	Await(t, "all folders to be retired", func() bool { return len(glob(worker.DataDir, "bundles", "*")) == 0 })
}

func TestAWorkerGetsCodeThatItCannotReadInTheRunFolder(t *testing.T) {
	e := New(t)
	c := e.Cluster(1, 1)
	e.Write("project/reward.py", "def score(prompt: str) -> float:\n    return 1\n")
	gate := e.Gate("last", 1, 2)
	p, run := c.Submit("run", e.Pipeline(2, 1, scoring), gate.Flags...)
	gate.Await()
	c.Workers[0].Kill()
	Must(t, os.Truncate(glob(run.Dir, ".callboard", "code", "*")[0], 100))
	c.AddWorker()
	gate.Open()
	p.Expect(0)
}

func TestALocalRunKeepsItsSourcesAndNoSettings(t *testing.T) {
	e := New(t)
	defer syscall.Umask(syscall.Umask(0))
	e.Write("project/.env", "made-up-key")
	e.Write("project/reward.py", "def score(prompt: str) -> float:\n    return 1  # the method\n")
	run := e.Run("run", e.Pipeline(1, 1, scoring))
	requirePrivate(t, "# the method", run.Dir)
	archive, err := os.ReadFile(glob(run.Dir, ".callboard", "code", "*")[0])
	if Must(t, err); strings.Contains(string(archive), "made-up-key") {
		t.Error("the run folder has a copy of .env")
	}
	Contains(t, run.Read(".callboard/pins/attempt-0.json"), `".env"`, `"reward.py"`, `"numpy"`, `"digest"`)
}
