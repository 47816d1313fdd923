package conformance

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/callboard/callboard/actor"
)

// patience is only there to end a test that hangs.
const patience = 3 * time.Minute

var root, scratch string

func TestMain(m *testing.M) {
	actor.MainIfRequested()
	root, scratch = must(filepath.Abs("../..")), must(os.MkdirTemp("", "conformance-"))
	defer os.RemoveAll(scratch)
	os.Setenv("CALLBOARD_PYTHON", cmp.Or(os.Getenv("CALLBOARD_PYTHON"), filepath.Join(root, ".tools/venv/bin/python")))
	m.Run()
}

// host says where the actors of one language are.
type host struct{ name, prefix string }

func (h host) ref(name string) string { return h.prefix + ":" + name }

func hosts() []host {
	return []host{{"go", "exec:" + must(os.Executable())}, {"python", "python:" + testdata("subject.py")}}
}

func onBothHosts(t *testing.T, test func(t *testing.T, h host)) {
	for _, h := range hosts() {
		t.Run(h.name, func(t *testing.T) { test(t, h) })
	}
}

func testdata(name string) string { return filepath.Join(root, "internal/conformance/testdata", name) }

var headBinary = sync.OnceValue(func() string {
	binary := filepath.Join(scratch, "head")
	build := exec.Command("go", "build", "-o", binary, "./cmd/head")
	build.Dir = root
	if output, err := build.CombinedOutput(); err != nil {
		panic(fmt.Sprintf("building the head: %v\n%s", err, output))
	}
	return binary
})

func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	return ctx
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := gocmp.Diff(want, got, cmpopts.EquateApprox(1e-9, 0), cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%.2000s", what, diff)
	}
}

func mentions(t *testing.T, text any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(text), part) {
			t.Errorf("%q is missing from:\n%v", part, text)
		}
	}
}

func await(t *testing.T, what string, happened func() bool) {
	t.Helper()
	for ctx := patient(t); !happened(); time.Sleep(5 * time.Millisecond) {
		if ctx.Err() != nil {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
