package shipping_test

import (
	"os"
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

// installed returns an environment that has the programs on PATH, under the names that `make install` gives them.
func installed(t *testing.T) *Env {
	e := NewFast(t)
	Must(t, os.Mkdir(e.Path("bin"), 0o755))
	for _, name := range []string{"head", "worker"} {
		Must(t, os.Symlink(e.Binary("./cmd/"+name), e.Path("bin", "callboard-"+name)))
	}
	e.Vars = append(e.Vars, "PATH="+e.Path("bin")+":"+os.Getenv("PATH")+":/usr/sbin")
	return e
}

// sh runs a script that must succeed, finding programs on the environment's PATH, and returns what it has printed.
func sh(e *Env, script string, args ...string) string {
	e.T.Helper()
	return e.Start(append([]string{"bash", "-euo", "pipefail", "-c", script, "bash"}, args...)...).Expect(0).Stdout
}
