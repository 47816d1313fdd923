package program

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

func enter() {
	// A thread that is not changed yet may start another meanwhile.
	for changed := true; changed; {
		changed = false
		threads, _ := os.ReadDir("/proc/self/task")
		for _, thread := range threads {
			id, _ := strconv.Atoi(thread.Name())
			if attributes, err := unix.SchedGetAttr(id, 0); err == nil && attributes.Policy == unix.SCHED_NORMAL {
				// A runtime of 0 keeps the kernel's own time slice.
				changed = unix.SchedSetAttr(id, &unix.SchedAttr{Policy: unix.SCHED_BATCH, Nice: attributes.Nice}, 0) == nil && isBatch(id) || changed
			}
		}
	}
}

// isBatch guards against a sandbox that accepts the change and ignores it.
func isBatch(thread int) bool {
	attributes, err := unix.SchedGetAttr(thread, 0)
	return err == nil && attributes.Policy == unix.SCHED_BATCH
}
