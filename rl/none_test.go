package rl_test

import (
	"math"
	"slices"
	"testing"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/rl"
)

func TestARowWithNoScoreIsLeftOutOfItsGroup(t *testing.T) {
	none := float32(batching.None())
	scores, groups := []float32{1, none, 3, 5, none, 7, none, none}, []int{0, 0, 0, 0, 1, 1, 2, 2}
	if got, err := rl.GRPO(scores, groups, rl.GRPOOptions{Normalize: true}); err != nil || !slices.Equal(got, []float32{-1, 0, 0, 1, 0, 0, 0, 0}) {
		t.Errorf("GRPO gives %v, %v", got, err)
	}
	if got, err := rl.RLOO(scores, groups); err != nil || !slices.Equal(got, []float32{-3, 0, 0, 3, 0, 0, 0, 0}) {
		t.Errorf("RLOO gives %v, %v", got, err)
	}
	scores[1] = float32(math.NaN())
	if _, err := rl.RLOO(scores, groups); err == nil {
		t.Error("a NaN passes for None")
	}
}
