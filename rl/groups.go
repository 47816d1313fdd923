package rl

import (
	"fmt"
	"math"

	"github.com/callboard/callboard/batching"
)

// GRPOOptions adjusts [GRPO]. The usual choice is {true, 1e-6}.
type GRPOOptions struct {
	Normalize bool    // divide by the group's n−1 standard deviation; Dr. GRPO does not
	Epsilon   float64 // added to that divisor
}

// GRPO returns each row's score minus the mean of its group, which is the rows
// with the same key, wherever they stand. Two or more equal scores give exactly
// 0. A row alone in its group is measured against mean 0 and deviation 1.
//
// A score of [batching.None] is left out of its group and gives 0, as does the only
// score of a group whose others are None. Any other NaN is an error.
func GRPO[K comparable](scores []float32, groups []K, options GRPOOptions) ([]float32, error) {
	if err := checkNotNegative("epsilon", options.Epsilon); err != nil {
		return nil, err
	}
	return relativeToGroup(scores, groups, func(g *group) float64 {
		switch {
		case !options.Normalize:
			return 1
		case g.size == 1:
			return 1 / (1 + options.Epsilon)
		case g.squares == 0:
			return 0
		}
		return 1 / (math.Sqrt(g.squares/(g.size-1)) + options.Epsilon)
	})
}

// RLOO returns each row's score minus the mean of the other rows with the same
// key. Two or more equal scores give exactly 0; a row alone keeps its score.
// [batching.None] counts as in [GRPO].
func RLOO[K comparable](scores []float32, groups []K) ([]float32, error) { //nolint:revive // the method's name, not a stutter
	return relativeToGroup(scores, groups, func(g *group) float64 { return g.size / max(g.size-1, 1) })
}

// group follows Welford's method, whose mean of equal scores is exact.
type group struct {
	size, mean, squares float64
	hasNone             bool
}

func (g *group) add(x float64) {
	g.size++
	delta := x - g.mean
	g.mean += delta / g.size
	g.squares += delta * (x - g.mean)
}

// relativeToGroup returns (score − group mean)·scale.
func relativeToGroup[K comparable](scores []float32, keys []K, scale func(*group) float64) ([]float32, error) {
	if len(scores) != len(keys) {
		return nil, fmt.Errorf("%d scores for %d group keys; give one for each row", len(scores), len(keys))
	}
	byKey := make(map[K]*group)
	byRow := make([]*group, len(scores))
	for i, score := range scores {
		g := byKey[keys[i]]
		if g == nil {
			g = new(group)
			byKey[keys[i]] = g
		}
		switch {
		case batching.IsNone(score):
			g.hasNone = true
		case !finite(float64(score)):
			return nil, fmt.Errorf("row %d has the score %v, which would spoil its whole group; check the reward, which should give None where it does not apply", i, score)
		default:
			g.add(float64(score))
			byRow[i] = g
		}
	}
	advantages := make([]float32, len(scores))
	for i, g := range byRow {
		if g == nil {
			continue
		}
		centred := float64(scores[i])
		if g.size > 1 || g.hasNone {
			centred -= g.mean
		}
		advantages[i] = float32(centred * scale(g))
	}
	return advantages, nil
}

func finite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }

func checkNotNegative(name string, value float64) error {
	if value < 0 || math.IsNaN(value) {
		return fmt.Errorf("%s is %v; it must be 0 or more", name, value)
	}
	return nil
}
