package rl

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestEqualRewardsHaveNoAdvantage(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.IntRange(2, 100).Draw(t, "size")
		scores := append(slices.Repeat([]float32{rapid.Float32().Draw(t, "score")}, size), 1, 0)
		groups := append(make([]uint64, size), 7, 7)
		for _, got := range [][]float32{
			must(GRPO(scores, groups, GRPOOptions{})),
			must(GRPO(scores, groups, GRPOOptions{Normalize: true})),
			must(GRPO(scores, groups, GRPOOptions{Normalize: true, Epsilon: 1e-6})),
			must(RLOO(scores, groups)),
		} {
			if !slices.Equal(got[:size], make([]float32, size)) || got[size] <= 0 {
				t.Fatalf("advantages = %v", got)
			}
		}
	})
}
