package clusters_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

func TestHeadsOutlastTheSaveWhenAWholeClusterIsEnded(t *testing.T) {
	c := NewFast(t).Cluster(3, 2)
	_, run := c.Submit("run", Config("quickstart.yaml"), Sets("steps=100000", "data.prompts_per_step=8", "checkpoint={every_steps: 100000}")...)
	run.AwaitStep(3)
	nodes := slices.Concat(c.Heads, c.Workers)
	for _, node := range nodes {
		node.Signal(syscall.SIGTERM)
	}
	for _, node := range nodes {
		node.Expect(0)
	}
	if saved, _ := filepath.Glob(c.Path("run", "checkpoints", fmt.Sprintf("step-%08d-*", run.Step()), "manifest.json")); len(saved) != 1 {
		t.Errorf("step %d is not saved", run.Step())
	}
}
