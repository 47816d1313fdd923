//go:build slow

package gpus_test

import (
	"os"
	"os/exec"
	"testing"

	. "github.com/callboard/callboard/internal/e2e/harness"
)

func TestSlowBuildsWithoutCgo(t *testing.T) {
	e := NewFast(t)
	build := func(system string, args ...string) {
		cmd := exec.Command("go", append([]string{"build"}, args...)...)
		cmd.Dir, cmd.Env = Root(), append(os.Environ(), "CGO_ENABLED=0", "GOOS="+system)
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("for %s: %v\n%s", system, err, output)
		}
	}
	build("darwin", "-gcflags=all=-N -l -dwarf=false", "./...") // it is never run, so it need not be optimised
	build("linux", "-ldflags=-w", "-o", e.Path("worker"), "./cmd/worker")
	c := e.Cluster(1, 0)
	e.Start(e.Path("worker"), "--head", c.Addresses(), "--listen", "127.0.0.1:0", "--data-dir", e.Path("data")).AwaitLog("joined the cluster")
	Contains(t, c.Client(0, "status").Stdout, "a CPU node: this program was built without cgo")
}
