// Package shipping_test tests Callboard as it is handed out: its archive, its deployment files, and releases that meet.
package shipping_test

import (
	"errors"
	"strings"
	"testing"

	"go.uber.org/zap"

	"github.com/callboard/callboard/cluster"
	"github.com/callboard/callboard/internal/base/transport"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/head"
	. "github.com/callboard/callboard/internal/test/harness"
)

var (
	incompatible = wire.Build{Release: "9.1.0", Protocol: wire.Protocol + 1}
	compatible   = wire.Build{Release: "8.7.0", Protocol: wire.Protocol}
)

// headOf starts a head in this process, which claims to be of another build.
func headOf(e *Env, build wire.Build, config head.Config) *head.Head {
	credentials, err := transport.FromToken(e.Token)
	Must(e.T, err)
	credentials.Build = build
	config.Credentials, config.Logger = credentials, zap.NewNop()
	h, err := head.Start(e.T.Context(), config)
	Must(e.T, err)
	e.T.Cleanup(h.Close)
	return h
}

// builtAs returns the release and protocol of the binaries under test.
func builtAs(e *Env) string {
	return strings.TrimSpace(strings.TrimPrefix(e.Head(0, "version").Stdout, "Callboard "))
}

func TestAnIncompatibleHeadRefusesAllAndBothReleasesAreNamed(t *testing.T) {
	t.Parallel()
	e := New(t)
	other, ours := headOf(e, incompatible, head.Config{Listen: "127.0.0.1:0", DataDir: e.Path("other")}).Address(), builtAs(e)
	for _, p := range []*Process{
		e.Start(e.Binary("./cmd/worker"), "--head", other, "--listen", "127.0.0.1:0", "--data-dir", "worker"),
		e.StartHead("serve", "--join", other, "--listen", "127.0.0.1:0", "--data-dir", "head"),
		e.StartHead("status", "--head", other),
		e.StartHead("submit", Config("quickstart.yaml"), "--out", "run", "--head", other),
	} {
		result := p.Expect(3)
		Contains(t, result.Stdout+result.Stderr, other, incompatible.String(), ours)
	}

	_, err := cluster.Connect(t.Context(), cluster.Options{Heads: []string{other}, Token: e.Token})
	if !errors.Is(err, cluster.ErrRefused) {
		t.Fatalf("the Go SDK got %v", err)
	}
	Contains(t, err.Error(), incompatible.String(), wire.ThisBuild().String())
}

func TestHeadsAreUpgradedOneByOneUnlessTheirProtocolsDiffer(t *testing.T) {
	t.Parallel()
	c := New(t).Cluster(3, 1)
	ours, upgraded := builtAs(c.Env), c.Leader()
	upgraded.Kill()
	config := head.Config{Listen: upgraded.Addr, DataDir: upgraded.DataDir}

	next := headOf(c.Env, compatible, config)
	c.AwaitHealthy()
	Contains(t, c.Client(0, "status").Stdout, compatible.Release, strings.Fields(ours)[0])
	next.Close()

	headOf(c.Env, incompatible, config)
	status := c.AwaitStatus("the head to be left out", func(s cluster.Status) bool {
		return s.State == cluster.Degraded && strings.Contains(strings.Join(s.Problems, "\n"), "left out")
	})
	Contains(t, strings.Join(status.Problems, "\n"), upgraded.Addr, incompatible.String(), ours)
	// Raft is refused too, and not only the calls that status makes.
	c.Leader().AwaitLog("it is Callboard " + incompatible.String() + ", and this program is " + ours)
}

func TestAPythonSDKOfAnotherProtocolRefusesItsWorker(t *testing.T) {
	t.Parallel()
	e := NewFast(t)
	// A worker brings its own SDK, so it takes some force to run another.
	e.Write("site/sitecustomize.py", "import callboard._version as v\nv.RELEASE, v.PROTOCOL = '9.1.0', 99\n")
	e.Write("reward.py", "def score(response: str) -> float:\n    return 0.0\n")
	result := e.Head(2, append([]string{"check", Config("score.yaml")},
		Sets("models.reward={actor: 'python:reward.py:score', env: {PYTHONPATH: "+e.Path("site")+"}}")...)...)
	Contains(t, result.Stderr, "the worker is Callboard "+builtAs(e), "is 9.1.0 (protocol 99)")
}
