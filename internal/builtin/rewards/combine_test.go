package rewards_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/callboard/callboard/actor/actortest"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/builtin/rewards"
)

func TestRewardsAreAddedByWeight(t *testing.T) {
	responses := []string{"é", "abc", "abcdefgh"}
	brevity, err := (&rewards.Brevity{FreeCharacters: 2, MaxCharacters: 6}).Score(t.Context(), rewards.Responses{Response: responses})
	if err != nil || !slices.Equal(brevity.Reward, []float32{1, 0.75, 0}) {
		t.Fatalf("brevity is %v (%v)", brevity.Reward, err)
	}
	batch, err := batching.New(map[string]batching.Column{
		"brevity": batching.FromScalars(brevity.Reward), "done": batching.FromScalars([]bool{true, false, true}), "response": batching.FromStrings(responses),
	})
	if err != nil {
		t.Fatal(err)
	}
	sum := func(weights map[string]float64) (rewards.Out, error) {
		return new(rewards.Combined).WeightedSum(actortest.Context(t.Context(), actortest.Options{}), batch, rewards.SumArgs{Weights: weights})
	}
	if out, err := sum(map[string]float64{"brevity": 2, "done": -1}); err != nil || !slices.Equal(out.Reward, []float32{1, 1.5, -1}) {
		t.Errorf("the sum is %v (%v)", out.Reward, err)
	}
	for _, name := range []string{"response", "absent"} {
		if _, err := sum(map[string]float64{name: 1}); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("for %s, got %v", name, err)
		}
	}
}

func TestOnlyTheRewardsThatApplyAreAdded(t *testing.T) {
	none := batching.None()
	batch, err := batching.New(map[string]batching.Column{
		"a": batching.FromScalars([]float64{none, 1, none, math.NaN()}), "b": batching.FromScalars([]float64{2, none, none, none}),
	})
	if err != nil {
		t.Fatal(err)
	}
	out, err := new(rewards.Combined).WeightedSum(actortest.Context(t.Context(), actortest.Options{}), batch, rewards.SumArgs{Weights: map[string]float64{"a": 3, "b": 1}})
	if got := out.Reward; err != nil || got[0] != 2 || got[1] != 3 || !batching.IsNone(got[2]) || batching.IsNone(got[3]) || !math.IsNaN(float64(got[3])) {
		t.Errorf("the sum is %v (%v)", got, err)
	}
}
