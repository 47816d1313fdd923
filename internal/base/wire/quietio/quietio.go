// Package quietio reads and writes sockets without telling the Go scheduler.
//
// An ordinary system call wakes the runtime's monitor thread, which then sleeps and wakes
// a few times more. A process that is idle between small messages spends a third of its time
// on that. These sockets never block, so the monitor has nothing to do for them.
//
// The monitor also wakes for any timer. A process with none should call [KeepWatch].
package quietio

import (
	"time"
)

// KeepWatch bounds the time for which goroutines that use all cores can keep the others from running.
func KeepWatch() { time.AfterFunc(watchEvery, KeepWatch) }

const watchEvery = 100 * time.Millisecond
