package embedded

import (
	"os"
	"sync"
	"time"

	"github.com/callboard/callboard/internal/base/files"
)

// clock is the time that deadlines go by. Workers, which keep one of their own, look for its marker.
type clock struct {
	marker string

	mu sync.Mutex
	// since is when it stopped, or zero, and lost how long it has stood before.
	since time.Time
	lost  time.Duration
}

func (c *clock) now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.since.IsZero() {
		return time.Now().Add(-c.lost)
	}
	return c.since.Add(-c.lost)
}

// Pause makes all deadlines wait until resume is called. Pauses must not overlap.
func (c *Cluster) Pause() (resume func()) {
	clock := &c.clock
	clock.mu.Lock()
	defer clock.mu.Unlock()
	clock.since = time.Now()
	_ = os.WriteFile(clock.marker, nil, files.Private) // it costs only the wait of start_timeout
	return func() {
		clock.mu.Lock()
		defer clock.mu.Unlock()
		clock.since, clock.lost = time.Time{}, clock.lost+time.Since(clock.since)
		_ = os.Remove(clock.marker)
	}
}
