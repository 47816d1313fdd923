package rewards

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/batching"
)

// Combined makes one reward of several.
//
//callboard:actor name=combined-reward
type Combined struct{}

// SumArgs are the args of weighted_sum.
type SumArgs struct {
	// Weights has a factor for each column to add.
	Weights map[string]float64 `callboard:"required"`
}

// Validate refuses a sum of nothing.
func (a *SumArgs) Validate() error {
	if len(a.Weights) == 0 {
		return errors.New("weights is empty; give each column a factor, as in {match: 1, brevity: 0.1}")
	}
	return nil
}

// WeightedSum adds the columns that have a weight. A boolean counts as 0 or 1. A row to which none of them applies has no reward.
//
//callboard:method inputs_from=weights
func (*Combined) WeightedSum(ctx context.Context, in *batching.Batch, args SumArgs) (Out, error) {
	rewards := slices.Repeat([]float32{float32(batching.None())}, in.Len())
	var origin actor.Origin
	for _, name := range slices.Sorted(maps.Keys(args.Weights)) {
		column, ok := in.Column(name)
		if !ok {
			return Out{}, actor.Invalid(fmt.Errorf("weights names the column %q, but the batch has %q", name, in.Names()))
		}
		values, err := batching.AsScalars[float64](column)
		if err != nil {
			return Out{}, actor.Invalid(fmt.Errorf("the column %q in weights must have one number for each row: %w", name, err))
		}
		origin.KLWeight += args.Weights[name] * actor.OriginOf(ctx, name).KLWeight
		for i, value := range values {
			if batching.IsNone(value) {
				continue
			}
			if batching.IsNone(rewards[i]) {
				rewards[i] = 0
			}
			rewards[i] += float32(args.Weights[name] * value)
		}
	}
	actor.SetOrigin(ctx, "reward", origin)
	return Out{rewards}, nil
}
