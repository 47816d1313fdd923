package program

import (
	"os"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAllThreadsChangeClassAndKeepTheirPriority(t *testing.T) {
	before, err := unix.SchedGetAttr(0, 0)
	if err != nil {
		t.Fatal(err)
	}
	want := before.Policy
	if want == unix.SCHED_NORMAL {
		want = unix.SCHED_BATCH
	}
	EnterBatchClass()
	threads, err := os.ReadDir("/proc/self/task")
	if err != nil || len(threads) < 2 {
		t.Fatalf("%d threads: %v", len(threads), err)
	}
	for _, thread := range threads {
		id, _ := strconv.Atoi(thread.Name())
		if after, err := unix.SchedGetAttr(id, 0); err != nil || after.Policy != want || after.Nice != before.Nice {
			t.Errorf("thread %d has %+v, after %+v: %v", id, after, before, err)
		}
	}
}
