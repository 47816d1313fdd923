//go:build slow

package faults_test

import (
	"os"
	"slices"
	"syscall"
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

func TestSlowPartitionedLeader(t *testing.T) {
	tr := begin(NewFast(t).NetworkCluster(3, 3), quickstart)
	heal := tr.leader.Partition()
	tr.awaitEvent("leader")
	heal()
	tr.AwaitHealthy()
	tr.requireAdopted()
}

func TestSlowPartitionedWorker(t *testing.T) {
	tr := begin(NewFast(t).NetworkCluster(3, 3), quickstart)
	trainer := tr.actor("trainer", 1)
	heal := tr.Node(trainer.Worker).Partition()
	tr.awaitEvent("rollback")
	tr.finish()
	if !slices.Contains(tr.Alive(), trainer.PID) {
		t.Error("the worker cannot know yet that its actors are stale")
	}
	heal()
	Await(t, "the worker to stop its stale actors", func() bool { return !slices.Contains(tr.Alive(), trainer.PID) })
	tr.AwaitHealthy()
}

func TestSlowAFullDiskLeavesTheLastCheckpointWhole(t *testing.T) {
	e := NewFast(t)
	disk := e.Path("disk")
	Must(t, os.Mkdir(disk, 0o755))
	// There is room for two checkpoints, and the oldest goes only after a third is complete.
	Must(t, syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=600k"))
	t.Cleanup(func() { Must(t, syscall.Unmount(disk, syscall.MNT_DETACH)) })
	command := append([]string{"run", quickstart.file, "--out", "disk/run", "--resume"}, quickstart.flags...)
	Contains(t, e.Head(1, command...).Stderr, "saving step 12", "no space left on device")
	e.RequireClean()

	Must(t, syscall.Mount("", disk, "", syscall.MS_REMOUNT, "size=10m"))
	Contains(t, e.Head(0, command...).Stderr, "from step 8")
	quickstart.requireUndisturbedResult(e, e.Folder("disk/run"))
}
