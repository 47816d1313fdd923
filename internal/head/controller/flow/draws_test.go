package flow

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/callboard/callboard/batching"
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

func TestWeightedPartsKeepTheirSharesAndRepeatNoRecordEarly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		data := planner.Data{Shuffle: rapid.Bool().Draw(t, "shuffle")}
		var partOf []int
		var total float64
		for i := range rapid.IntRange(2, 5).Draw(t, "parts") {
			part := planner.Part{Records: rapid.Int64Range(1, 30).Draw(t, "records"), Share: rapid.Uint64Range(1, 1<<40).Draw(t, "share")}
			data.Parts, data.Records, total = append(data.Parts, part), data.Records+part.Records, total+float64(part.Share)
			partOf = append(partOf, slices.Repeat([]int{i}, int(part.Records))...)
		}
		plan := &planner.Plan{Seed: rapid.Uint64().Draw(t, "seed"), Flow: planner.Flow{Data: data}}
		all := drawPrompts(plan, 0, 200)
		given, times, groups := make([]int64, len(data.Parts)), make([]int64, data.Records), map[batching.GroupID]bool{}
		for at, record := range all.records {
			if part := partOf[record]; times[record] != given[part]/data.Parts[part].Records || groups[all.groups[at]] {
				t.Fatalf("prompt %d repeats record %d, or its group, too soon", at, record)
			}
			times[record]++
			given[partOf[record]]++
			groups[all.groups[at]] = true
			for i, part := range data.Parts {
				if due := float64(at+1) * float64(part.Share) / total; math.Abs(float64(given[i])-due) > float64(i+1)/2+1e-9 {
					t.Fatalf("part %d has given %d of %d prompts, not %.1f", i, given[i], at+1, due)
				}
			}
		}
		if from := rapid.Int64Range(0, 199).Draw(t, "cursor"); !slices.Equal(drawPrompts(plan, from, 200-from).records, all.records[from:]) {
			t.Fatal("a run that goes on from a cursor draws other prompts")
		}
	})
}
