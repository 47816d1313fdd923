package simulation

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/internal/base/wire"
)

// withSamples adds a column whose lengths the rows are picked by.
func withSamples(d *draft) {
	d.file.Report.SampleEverySteps, d.file.Report.SampleRows = d.from(1, 3), 1
	d.stage("reward", spec.Method{Name: "response"}, "generate")
	d.file.Flow = slices.Insert(d.file.Flow[:len(d.file.Flow)-1], 1, d.file.Flow[len(d.file.Flow)-1])
}

type pass struct {
	step, version int64
	evaluating    bool
}

// watchSamples returns the rows that are picked, and those that are saved, by their pass.
func (w *world) watchSamples() (picked, saved map[pass]string) {
	picked, saved = map[pass]string{}, map[pass]string{}
	w.sabotage = func(e *execution) *wire.Failure {
		call := e.Invocation
		in := pass{call.Step, call.WeightVersion, call.Evaluating}
		switch call.Method {
		case "pick":
			var rows []uint64
			for row, hash := range e.rowHashes() {
				if hash%2 == 0 {
					rows = append(rows, call.Input.RowIds[row])
				}
			}
			if rows != nil {
				picked[in] = fmt.Sprint(rows)
			}
		case "sample":
			saved[in] = fmt.Sprint(call.Input.RowIds)
		}
		return nil
	}
	return picked, saved
}

func TestOnlyPickedRowsAreSavedWhateverFails(t *testing.T) {
	passes := 0
	for _, seed := range seeds(100) {
		s := drawScenario(seed, withSamples)
		calm, w := newWorld(s, seed), newWorld(s, ^seed)
		picked, saved := calm.watchSamples()
		calm.play()
		requireSound(t, seed, calm)
		for in := range picked {
			if every := int64(s.plan.Report.SampleEverySteps); !in.evaluating && in.step > 1 && in.step < calm.run().Step && in.step%every != 0 {
				t.Fatalf("seed %d: rows are picked in step %d, and not only in every %d", seed, in.step, every)
			}
		}
		_, savedAnyway := w.watchSamples()
		w.planFaults(calm.requests)
		w.play()
		w.checkEnd(calm)
		requireSound(t, seed, w)
		if passes += len(saved); !maps.Equal(saved, picked) || !maps.Equal(savedAnyway, picked) {
			t.Fatalf("seed %d: picked %v\nsaved %v\nand under faults %v", seed, picked, saved, savedAnyway)
		}
	}
	requireCounts(t, map[string]int{"saved samples": passes}, "saved samples")
}
