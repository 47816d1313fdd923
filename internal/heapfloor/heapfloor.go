// Package heapfloor makes the garbage collector run less often in a server whose heap is small.
// Go collects each time that 4 MiB are allocated, which for a head can be every step.
package heapfloor

import "sync"

// ballast counts as live, so twice as much is allocated between collections. Never being touched, it takes no memory itself.
var ballast []byte

// Raise takes effect for the rest of the process.
var Raise = sync.OnceFunc(func() { ballast = make([]byte, 24<<20) })
