//go:build slow

package clusters_test

import (
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

func TestSlowQuickstartAcrossNetworkNamespaces(t *testing.T) {
	e := NewFast(t)
	want := e.Run("local", Config("quickstart.yaml")).Weights()
	p, run := e.NetworkCluster(3, 3).Submit("run", Config("quickstart.yaml"))
	p.Expect(0)
	run.RequireWeights(want)
}

func TestSlowThreeGiBCrossBetweenWorkers(t *testing.T) {
	e := NewFast(t)
	c := e.Cluster(1, 1, "--label", "side=a", "--store-size", "4GiB")
	c.AddWorker("--label", "side=b", "--store-size", "4GiB")
	c.AwaitHealthy()
	p, run := c.Submit("run", e.Pipeline(96, 96, bulk), Sets("steps=1", "models.maker.replicas=1", "models.checker.replicas=1", "models.maker.config.width=4194304")...)
	p.Expect(0)
	if got := run.Metrics()[0]["checker/bytes"]; got != 3<<30 || len(run.Events("failure")) > 0 {
		t.Errorf("%v bytes were checked, with the events %v", got, run.Events())
	}
}

func TestSlowAFolderThatAWorkerCannotSeeIsRefused(t *testing.T) {
	e := NewFast(t)
	c := e.NetworkCluster(1, 1)
	// Each node has a /dev/shm of its own.
	Contains(t, c.Client(2, "submit", Config("score.yaml"), "--out", "/dev/shm/run").Stderr, c.Workers[0].Addr+" does not see", "--out")
}
