// Package harness lets tests use Callboard as its users do: through the head
// and worker binaries, as real processes. It needs Linux.
package harness

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/callboard/callboard/internal/base/transport"
)

// patience bounds every wait. It passes only if something hangs.
const patience = 8 * time.Minute

// Root returns the repository's folder.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..")
}

// Config returns the path of a pipeline in configs/.
func Config(name string) string { return filepath.Join(Root(), "configs", name) }

// Python returns the interpreter that has the SDK's needs installed.
func Python() string {
	if python := os.Getenv("CALLBOARD_PYTHON"); python != "" {
		return python
	}
	return filepath.Join(Root(), ".tools", "venv", "bin", "python")
}

var builds sync.Map

// Build returns the binary of a main package, given as ./PATH from the root. Go
// links it only if it is out of date. It has the race detector if race is set and this test has it.
func Build(t testing.TB, pkg string, race bool) string {
	t.Helper()
	args := []string{"build", "-ldflags=-w"} // debug information takes half of the time to link
	dir := filepath.Join(Root(), ".tools", "e2e")
	if race && raceDetector {
		args, dir = append(args, "-race"), dir+"-race"
	}
	binary := filepath.Join(dir, filepath.Base(pkg))
	build, _ := builds.LoadOrStore(binary, sync.OnceValue(func() error {
		lock, err := lockBuilds(dir)
		if err != nil {
			return err
		}
		defer lock.Close()
		cmd := exec.Command("go", append(args, "-o", binary, pkg)...)
		cmd.Dir = Root()
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("building %s: %w\n%s", pkg, err, output)
		}
		return nil
	}))
	Must(t, build.(func() error)())
	return binary
}

// Must fails the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Await waits for a condition. The words complete "waiting for ...".
func Await(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; {
		asked := time.Now()
		if holds() {
			return
		}
		if asked.After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
		// Asking may start a process, and must leave the cores to what is waited for.
		time.Sleep(min(max(4*time.Since(asked), 5*time.Millisecond), 200*time.Millisecond))
	}
}

// Contains fails the test unless text has all of the parts.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// Env is one test's machine: a folder, a token, and the processes started there.
// When the test ends, none of them may have left a process behind or seen a data race.
type Env struct {
	T   testing.TB
	Dir string
	// Vars is the environment of the commands that are started from now on.
	Vars  []string
	Token string

	race      bool
	mark      string
	mu        sync.Mutex
	processes []*Process
}

// New returns an environment whose binaries have the race detector if the test has.
func New(t testing.TB) *Env { return newEnv(t, true) }

// NewFast returns one whose binaries are built as users build them, for tests that compute a lot.
func NewFast(t testing.TB) *Env { return newEnv(t, false) }

func newEnv(t testing.TB, race bool) *Env {
	e := &Env{T: t, Dir: t.TempDir(), Token: transport.NewToken(), race: race, mark: "HARNESS_MARK=" + rand.Text()}
	Must(t, os.Mkdir(e.Path("tmp"), 0o755))
	e.Vars = append(os.Environ(), e.mark, "TMPDIR="+e.Path("tmp"), "CALLBOARD_TOKEN="+e.Token, "CALLBOARD_HEAD=", "CALLBOARD_PYTHON="+Python(),
		"GORACE=atexit_sleep_ms=0 log_path="+e.Path("race"))
	t.Cleanup(e.close)
	return e
}

// Binary builds a main package as this environment's commands are built.
func (e *Env) Binary(pkg string) string { return Build(e.T, pkg, e.race) }

// Path returns a path in the environment's folder.
func (e *Env) Path(elements ...string) string {
	return filepath.Join(append([]string{e.Dir}, elements...)...)
}

// Write creates a file in the environment's folder, and returns its path.
func (e *Env) Write(name, text string) string {
	e.T.Helper()
	Must(e.T, os.MkdirAll(filepath.Dir(e.Path(name)), 0o755))
	Must(e.T, os.WriteFile(e.Path(name), []byte(text), 0o644))
	return e.Path(name)
}

// Alive returns the ids of the processes that descend from this environment's commands.
func (e *Env) Alive() (pids []int) {
	entries, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, entry := range entries {
		if environ, _ := os.ReadFile(entry); slices.ContainsFunc(bytes.Split(environ, []byte{0}), func(v []byte) bool { return string(v) == e.mark }) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(entry)))
			pids = append(pids, pid)
		}
	}
	return pids
}

// RequireClean fails the test if any process or temporary file is left right now.
// Shared memory has no name, so it goes with the last process.
func (e *Env) RequireClean() {
	e.T.Helper()
	for _, pid := range e.Alive() {
		command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		e.T.Errorf("process %d is left: %q", pid, command)
	}
	if left, _ := filepath.Glob(e.Path("tmp", "callboard*")); len(left) > 0 {
		e.T.Errorf("temporary files are left: %v", left)
	}
}

func (e *Env) close() {
	for _, p := range e.processes {
		if e.T.Failed() {
			e.T.Logf("--- %s\n%s", p.name, lastLines(p.Stderr(), 40))
		}
		p.Kill()
	}
	Await(e.T, "all descendants to die with their parents", func() bool { return len(e.Alive()) == 0 })
	reports, _ := filepath.Glob(e.Path("race.*"))
	for _, report := range reports {
		text, _ := os.ReadFile(report)
		e.T.Errorf("%s", text)
	}
}

func lastLines(text string, n int) string {
	lines := strings.Split(text, "\n")
	return strings.Join(lines[max(len(lines)-n, 0):], "\n")
}

// Traffic returns the bytes that a process has read and written, on sockets and files alike.
func Traffic(t testing.TB, pid int) (total int64) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", pid))
	Must(t, err)
	var read, written int64
	_, err = fmt.Sscanf(string(text), "rchar: %d\nwchar: %d", &read, &written)
	Must(t, err)
	return read + written
}
