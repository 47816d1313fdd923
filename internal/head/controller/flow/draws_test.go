package flow

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/callboard/callboard/internal/planner"
)

func TestShuffleIsAPermutation(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n, key := rapid.Int64Range(1, 1100).Draw(t, "n"), rapid.Uint64().Draw(t, "key")
		seen := make([]bool, n)
		for i := range n {
			seen[shuffle(i, n, key)] = true
		}
		if at := slices.Index(seen, false); at >= 0 {
			t.Fatalf("nothing goes to %d", at)
		}
	})
}

func TestEachEpochHasAnOrderOfItsOwnWhateverTheStepSize(t *testing.T) {
	const records = 60
	drawn := func(perStep int64, seed uint64) (order []int64) {
		plan := &planner.Plan{Seed: seed, Flow: planner.Flow{Data: planner.Data{Records: records, PromptsPerStep: perStep, Shuffle: true}}}
		for cursor := int64(0); cursor < 2*records; {
			d := drawPrompts(plan, cursor, perStep)
			order, cursor = append(order, d.records...), d.cursor
		}
		return order[:2*records]
	}
	order := drawn(7, 1)
	if first, second := order[:records], order[records:]; slices.IsSorted(first) || slices.Equal(first, second) {
		t.Errorf("the epochs go %v and %v", first, second)
	}
	if !slices.Equal(order, drawn(64, 1)) || slices.Equal(order, drawn(7, 2)) {
		t.Error("the order should depend on the seed, and not on the size of a step")
	}
}
