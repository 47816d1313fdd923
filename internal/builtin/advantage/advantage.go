// Package advantage holds the built-in actor that turns rewards into advantages.
package advantage

//go:generate go run github.com/callboard/callboard/cmd/actorgen -client=false

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/rl"
)

// Advantage measures each reward against its group, its step or a critic.
//
//callboard:actor name=advantage
type Advantage struct{}

// In is the rewards of whole groups.
type In struct{ Reward []float32 }

// Out is one advantage for each row.
type Out struct{ Advantage []float32 }

// GRPOArgs are the args of grpo. See [rl.GRPOOptions].
type GRPOArgs struct {
	Normalize bool
	Epsilon   float64
}

// SetDefaults makes the usual choice.
func (a *GRPOArgs) SetDefaults() { *a = GRPOArgs{Normalize: true, Epsilon: 1e-6} }

// Validate refuses a negative epsilon.
func (a *GRPOArgs) Validate() error {
	if a.Epsilon < 0 {
		return fmt.Errorf("epsilon is %v; it must be at least 0", a.Epsilon)
	}
	return nil
}

// GRPO measures each reward against the mean and deviation of its group.
//
//callboard:method scope=group compares
func (*Advantage) GRPO(ctx context.Context, in In, args GRPOArgs) (Out, error) {
	rewards, err := toCompare(ctx, in.Reward)
	if err != nil {
		return Out{}, err
	}
	advantages, err := rl.GRPO(rewards, actor.Current(ctx).Rows.Groups, rl.GRPOOptions(args))
	return Out{advantages}, err
}

// RLOO measures each reward against the mean of the rest of its group.
//
//callboard:method scope=group compares
func (*Advantage) RLOO(ctx context.Context, in In) (Out, error) {
	rewards, err := toCompare(ctx, in.Reward)
	if err != nil {
		return Out{}, err
	}
	advantages, err := rl.RLOO(rewards, actor.Current(ctx).Rows.Groups)
	return Out{advantages}, err
}

// hopelessGroups is how many of a run's first groups, with nothing to compare in any, show a mistake in the pipeline.
const hopelessGroups = 4

// toCompare takes the reward from a row that a filter has left alone in its group. It reports the share of groups in which no two rewards differ.
func toCompare(ctx context.Context, rewards []float32) ([]float32, error) {
	call, rewards := actor.Current(ctx), slices.Clone(rewards)
	groups, useful := call.Rows.ByGroup(), false
	for _, rows := range groups {
		if reward := float64(rewards[rows[0]]); len(rows) == 1 && !math.IsNaN(reward) && !math.IsInf(reward, 0) {
			rewards[rows[0]] = float32(batching.None())
		}
		scored, flat := slices.DeleteFunc(rows, func(row int) bool { return batching.IsNone(rewards[row]) }), 1.0
		if slices.ContainsFunc(scored, func(row int) bool { return rewards[row] != rewards[scored[0]] }) {
			flat = 0
		}
		actor.Metrics(ctx).Mean("flat_groups", flat, 1)
		useful = useful || len(scored) > 1
	}
	if !useful && call.Step == 1 && !call.Evaluating && len(groups) >= hopelessGroups {
		return nil, actor.Invalid(errors.New("no group has two rewards to compare, so nothing would be learned; " +
			"check that the reward returns a number and not None, and that no filter keeps only one row of each group"))
	}
	return rewards, nil
}
