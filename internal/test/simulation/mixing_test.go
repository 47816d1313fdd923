package simulation

import (
	"testing"

	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/planner"
)

func TestSchedulesWithWeightedPaths(t *testing.T) {
	for _, seed := range seeds(60) {
		s := drawScenario(seed, func(d *draft) {
			d.file.Data.Paths = []pipefile.DataPath{{Path: "a.jsonl", Weight: pick[float64](d.dice, 1, 3, 7)}, {Path: "b.jsonl", Weight: 1}}
			d.parts = []planner.Part{{Records: d.records}, {Records: int64(d.from(1, 3))}}
			d.records += d.parts[1].Records
		})
		calm := newWorld(s, seed)
		calm.play()
		requireSound(t, seed, calm)
		w := newWorld(s, ^seed)
		w.planFaults(calm.requests)
		w.play()
		w.checkEnd(calm)
		requireSound(t, seed, w)
	}
}
