//go:build slow

package simulation

import (
	"flag"
	"testing"
	"time"
)

var (
	firstSeed = flag.Uint64("first", 0, "the first seed of the slow test")
	schedules = flag.Uint64("schedules", 10_000, "how many schedules the slow test runs")
)

func TestSlowSchedules(t *testing.T) {
	began := time.Now()
	counts := runSchedules(t, *firstSeed, *schedules)
	t.Logf("%.0f schedules a second", float64(*schedules)/time.Since(began).Seconds())
	requireCoverage(t, counts, []string{"a leader crash", "a deposed leader", "a drain", "an actor's death", "a worker's death", "a partition"}, int(*schedules/2000))
}
