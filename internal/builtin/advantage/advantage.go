// Package advantage holds the built-in actor that turns rewards into advantages.
package advantage

//go:generate go run github.com/callboard/callboard/cmd/actorgen -client=false

import (
	"context"
	"fmt"

	"github.com/callboard/callboard/actor"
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
	advantages, err := rl.GRPO(in.Reward, actor.Current(ctx).Rows.Groups, rl.GRPOOptions(args))
	return Out{advantages}, err
}

// RLOO measures each reward against the mean of the rest of its group.
//
//callboard:method scope=group compares
func (*Advantage) RLOO(ctx context.Context, in In) (Out, error) {
	advantages, err := rl.RLOO(in.Reward, actor.Current(ctx).Rows.Groups)
	return Out{advantages}, err
}
