package advantage_test

import (
	"slices"
	"testing"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/actor/actortest"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/builtin/advantage"
)

func TestARowWithNoRewardHasNoAdvantageAndChangesNoOther(t *testing.T) {
	// Each way to get them, for the first rows.
	advantages := func(rows int) [][][]float32 {
		groups := batching.Rows{IDs: []batching.RowID{1, 2, 3}[:rows], Groups: make([]batching.GroupID, rows)}
		ctx := actortest.Context(t.Context(), actortest.Options{Call: actor.Call{Rows: groups}})
		perToken := [][]float32{{0.1, 0.2}, {0.3}, {0.5, 0.7}}[:rows]
		in := advantage.Rollouts{Reward: []float32{1, 3, float32(batching.None())}[:rows], LogProbs: perToken}
		self, discount := new(advantage.Advantage), advantage.DiscountArgs{Gamma: 0.9}
		plain, err1 := self.ReinforcePP(ctx, in, discount)
		based, err2 := self.ReinforcePPBaseline(ctx, in, advantage.Penalty{})
		valued, err3 := self.GAE(ctx, advantage.Valued{Rollouts: in, Values: perToken}, advantage.GAEArgs{DiscountArgs: discount, Lambda: 0.9})
		if err1 != nil || err2 != nil || err3 != nil {
			t.Fatal(err1, err2, err3)
		}
		if rows == 3 && !slices.Equal(valued.Returns[2], perToken[2]) {
			t.Errorf("the critic is drawn to %v", valued.Returns[2])
		}
		return [][][]float32{plain.Advantage, based.Advantage, valued.Advantage}
	}
	without := advantages(2)
	for i, got := range advantages(3) {
		if want := append(slices.Clip(without[i]), []float32{0, 0}); !slices.EqualFunc(got, want, slices.Equal) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestAGroupIsFlatUnlessTwoOfItsRewardsDiffer(t *testing.T) {
	rows := batching.Rows{IDs: []batching.RowID{1, 2, 3, 4, 5, 6, 7}, Groups: []batching.GroupID{1, 1, 2, 2, 3, 3, 4}}
	ctx := actortest.Context(t.Context(), actortest.Options{Call: actor.Call{Rows: rows}})
	_, err := new(advantage.Advantage).RLOO(ctx, advantage.In{Reward: []float32{0, 1, 1, 1, 0, float32(batching.None()), 1}})
	if flat := actor.Metrics(ctx).Values()["flat_groups"]; err != nil || flat != 0.75 {
		t.Errorf("%v of the groups are flat (%v)", flat, err)
	}
}
