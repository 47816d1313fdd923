package filter_test

import (
	"math"
	"slices"
	"testing"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/actor/actortest"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/builtin/filter"
)

func TestRowsAreChosenByGroup(t *testing.T) {
	rows := batching.Rows{IDs: []batching.RowID{1, 5, 3, 2, 6, 7}, Groups: []batching.GroupID{7, 8, 7, 8, 7, 9}}
	ctx := actortest.Context(t.Context(), actortest.Options{Call: actor.Call{Rows: rows}})
	in, self := filter.In{Reward: []float64{0, 1, 2, 1, -1, 4}}, new(filter.Filter)
	if kept, err := self.Varied(ctx, in); err != nil || !slices.Equal(kept.Rows, []int{0, 2, 4}) {
		t.Errorf("varied kept %v (%v)", kept.Rows, err)
	}
	if counts := actor.Metrics(ctx).Values(); counts["dropped_groups"] != 2 || counts["kept_groups"] != 1 || math.Abs(counts["flat_groups"]-2.0/3) > 1e-9 {
		t.Errorf("the counts are %v", counts)
	}
	for n, want := range map[int][]int{1: {2, 3, 5}, 2: {0, 1, 2, 3, 5}} {
		if kept, err := self.Best(ctx, in, filter.BestArgs{KeepRows: n}); err != nil || !slices.Equal(kept.Rows, want) {
			t.Errorf("the best %d are %v (%v)", n, kept.Rows, err)
		}
	}
	in.Reward[1] = math.NaN()
	if _, err := self.Varied(ctx, in); err == nil {
		t.Error("a NaN passed as a different reward")
	}
}

func TestARowWithNoRewardIsNeitherDifferentNorBest(t *testing.T) {
	rows := batching.Rows{IDs: []batching.RowID{1, 2, 3, 4, 5, 6}, Groups: []batching.GroupID{7, 7, 8, 8, 8, 9}}
	ctx := actortest.Context(t.Context(), actortest.Options{Call: actor.Call{Rows: rows}})
	in := filter.In{Reward: []float64{batching.None(), -1, 1, batching.None(), 0, batching.None()}}
	if kept, err := new(filter.Filter).Varied(ctx, in); err != nil || !slices.Equal(kept.Rows, []int{2, 3, 4}) {
		t.Errorf("varied kept %v (%v)", kept.Rows, err)
	}
	if kept, err := new(filter.Filter).Best(ctx, in, filter.BestArgs{KeepRows: 2}); err != nil || !slices.Equal(kept.Rows, []int{1, 2, 4}) {
		t.Errorf("best kept %v (%v)", kept.Rows, err)
	}
}
