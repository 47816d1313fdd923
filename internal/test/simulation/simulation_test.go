package simulation

import (
	"flag"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
)

var (
	replaySeed = flag.Int64("seed", -1, "run only this schedule, and print its whole trace")
	moreSeeds  = flag.Uint64("more", 1, "run so many times the schedules with errors and endings")
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(1000) // a schedule's heap is tiny, and would be collected all the time
	m.Run()
}

// schedule plays a seed's scenario twice: undisturbed, and with faults. It
// returns the first world that broke a promise, or else the second.
func schedule(seed uint64, prepare func(*world), adjustments ...func(*draft)) *world {
	s := drawScenario(seed, adjustments...)
	calm := newWorld(s, seed)
	prepare(calm)
	calm.tamper = nil
	calm.play()
	if calm.checkEnd(calm); calm.violation != nil {
		return calm
	}
	w := newWorld(s, ^seed)
	w.planFaults(calm.requests)
	prepare(w)
	w.play()
	w.checkEnd(calm)
	return w
}

func traced(w *world) { w.tracing = true }

// explain replays a seed with its trace on.
func explain(seed uint64, lines int, adjustments ...func(*draft)) string {
	w := schedule(seed, traced, adjustments...)
	return fmt.Sprintf("seed %d, on %d workers with %d simulated GPUs each:\n%s\n%s",
		seed, len(w.workers), w.gpus, w.plan, strings.Join(w.trace[max(len(w.trace)-lines, 0):], "\n"))
}

// runSchedules returns how often each fault landed in each place.
func runSchedules(t *testing.T, first, count uint64, adjustments ...func(*draft)) map[string]int {
	t.Helper()
	counts := map[string]int{}
	var failed []uint64
	for seed := first; seed < first+count; seed++ {
		w := schedule(seed, func(*world) {}, adjustments...)
		if w.violation != nil {
			failed = append(failed, seed)
			t.Errorf("seed %d breaks %s: %s", seed, w.violation.kind, w.violation.message)
		}
		for what, n := range w.counts {
			counts[what] += n
		}
	}
	if len(failed) > 0 {
		t.Fatalf("%d of %d schedules failed. For a whole trace, run TestSchedules with -seed N. The end of %s", len(failed), count, explain(failed[0], 60, adjustments...))
	}
	return counts
}

func requireCoverage(t *testing.T, counts map[string]int, faults []string, least int) {
	t.Helper()
	wanted := []string{"a lost message", "a repeated message", "a delayed message", "a time without quorum", "a damaged checkpoint that was needed", furtherStep}
	for _, f := range faultKinds {
		wanted = append(wanted, f.name)
	}
	for _, name := range faults {
		for _, place := range []string{inAllReduce, beforeCommit, inCheckpoint, inTransfer, inSwap, inRecovery} {
			wanted = append(wanted, name+" "+place)
		}
	}
	for _, what := range wanted {
		if counts[what] < least {
			t.Errorf("the schedules had %s %d times, want at least %d", what, counts[what], least)
		}
	}
	for _, what := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%6d %s", counts[what], what)
	}
}

func TestSchedules(t *testing.T) {
	if *replaySeed >= 0 {
		fmt.Println(explain(uint64(*replaySeed), 1<<30))
		runSchedules(t, uint64(*replaySeed), 1)
		return
	}
	requireCoverage(t, runSchedules(t, 0, 500), []string{"a leader crash", "a deposed leader"}, 1)
}

func TestASeedReplaysExactly(t *testing.T) {
	for seed := range uint64(30) {
		first, second := schedule(seed, traced).trace, schedule(seed, traced).trace
		if len(first) == 0 || !slices.Equal(first, second) {
			t.Fatalf("seed %d gave traces of %d and %d lines that differ", seed, len(first), len(second))
		}
	}
}
