package program

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

const (
	floorBytes = 32 << 20
	// The runtime scales its own floor by the percentage, so this one makes that floorBytes.
	mostPercent = 100 * floorBytes / (4 << 20)
)

// RaiseHeapFloor takes effect from the next collection, for the rest of the process. It does nothing if GOGC is set.
var RaiseHeapFloor = sync.OnceFunc(func() {
	if os.Getenv("GOGC") == "" {
		afterNextCollection()
	}
})

func afterNextCollection() {
	runtime.AddCleanup(new(*byte), func(struct{}) {
		live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		metrics.Read(live)
		debug.SetGCPercent(int(min(max(100*floorBytes/(live[0].Value.Uint64()+1), 100), mostPercent)))
		afterNextCollection()
	}, struct{}{})
}
