//go:build slow

package gpus_test

import (
	"os"
	"os/exec"
	"testing"

	"golang.org/x/tools/go/packages"

	. "github.com/callboard/callboard/internal/test/harness"
)

func TestSlowBuildsWithoutCgo(t *testing.T) {
	e := NewFast(t)
	build := exec.Command("go", "build", "-ldflags=-w", "-o", e.Path("worker"), "./cmd/worker")
	build.Dir, build.Env = Root(), append(os.Environ(), "CGO_ENABLED=0", "GOGC=400")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	c := e.Cluster(1, 0)
	e.Start(e.Path("worker"), "--head", c.Addresses(), "--listen", "127.0.0.1:0", "--data-dir", e.Path("data")).AwaitLog("joined the cluster")
	Contains(t, c.Client(0, "status").Stdout, "a CPU node: this program was built without cgo")
}

// Compiling all dependencies once more, for programs that cannot be run here, would take ten times as long.
func TestSlowTheCodeTypeChecksForMacOS(t *testing.T) {
	loaded, err := packages.Load(&packages.Config{
		Dir: Root(), Env: append(os.Environ(), "CGO_ENABLED=0", "GOOS=darwin", "GOARCH=arm64"),
		Mode: packages.NeedName | packages.NeedImports | packages.NeedDeps | packages.NeedTypes,
	}, "./...")
	Must(t, err)
	if len(loaded) == 0 || packages.PrintErrors(loaded) > 0 {
		t.Errorf("%d packages were checked, with the errors above", len(loaded))
	}
}
