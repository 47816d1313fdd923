package conformance

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/internal/test/harness"
)

// patience is only there to end a test that hangs.
const patience = 3 * time.Minute

func TestMain(m *testing.M) {
	actor.MainIfRequested()
	os.Setenv("CALLBOARD_PYTHON", harness.Python())
	os.Setenv("GORACE", "atexit_sleep_ms=0") // or each actor takes a second to stop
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

func testdata(name string) string {
	return filepath.Join(harness.Root(), "internal/test/conformance/testdata", name)
}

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
	if diff := cmp.Diff(want, got, cmpopts.EquateApprox(1e-9, 0), cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%.2000s", what, diff)
	}
}

func mentions(t *testing.T, text any, parts ...string) {
	t.Helper()
	harness.Contains(t, fmt.Sprint(text), parts...)
}
