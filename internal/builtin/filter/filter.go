// Package filter holds the built-in actor that keeps some of a step's rows.
package filter

//go:generate go run github.com/callboard/callboard/cmd/actorgen -client=false

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/batching"
)

// Filter chooses rows by their rewards.
//
//callboard:actor name=filter
type Filter struct{}

// In is the rewards of whole groups.
type In struct{ Reward []float64 }

// Kept is the rows that go on, in the order that they came in.
type Kept struct {
	Rows []int `callboard:",parent"`
}

func (in In) hasNoReward(row int) bool { return batching.IsNone(in.Reward[row]) }

// groups returns the positions of each group's rows.
func (in In) groups(ctx context.Context) ([][]int, error) {
	if slices.ContainsFunc(in.Reward, func(reward float64) bool { return math.IsNaN(reward) && !batching.IsNone(reward) }) {
		return nil, errors.New("a reward is NaN, which cannot be compared; check the stage that writes it")
	}
	return actor.Current(ctx).Rows.ByGroup(), nil
}

// Varied keeps the groups whose rewards differ. The others have no advantage to learn from.
//
//callboard:method scope=group compares
func (*Filter) Varied(ctx context.Context, in In) (Kept, error) {
	groups, err := in.groups(ctx)
	if err != nil {
		return Kept{}, err
	}
	var kept Kept
	dropped := len(groups)
	for _, rows := range groups {
		scored, flat := slices.DeleteFunc(slices.Clone(rows), in.hasNoReward), 1.0
		if slices.ContainsFunc(scored, func(row int) bool { return in.Reward[row] != in.Reward[scored[0]] }) {
			kept.Rows, dropped, flat = append(kept.Rows, rows...), dropped-1, 0
		}
		actor.Metrics(ctx).Mean("flat_groups", flat, 1)
	}
	slices.Sort(kept.Rows)
	actor.Metrics(ctx).Sum("kept_groups", float64(len(groups)-dropped))
	actor.Metrics(ctx).Sum("dropped_groups", float64(dropped))
	return kept, nil
}

// BestArgs are the args of best.
type BestArgs struct{ KeepRows int }

// SetDefaults keeps one row of each group.
func (a *BestArgs) SetDefaults() { a.KeepRows = 1 }

// Validate refuses to keep nothing.
func (a *BestArgs) Validate() error {
	if a.KeepRows < 1 {
		return fmt.Errorf("keep_rows is %d; it must be at least 1", a.KeepRows)
	}
	return nil
}

// Best keeps the rows with the highest rewards in each group.
//
//callboard:method scope=group
func (*Filter) Best(ctx context.Context, in In, args BestArgs) (Kept, error) {
	groups, err := in.groups(ctx)
	if err != nil {
		return Kept{}, err
	}
	var kept Kept
	ids := actor.Current(ctx).Rows.IDs
	for _, rows := range groups {
		rows = slices.DeleteFunc(rows, in.hasNoReward)
		// Ties go by id, so that the route makes no difference.
		slices.SortFunc(rows, func(a, b int) int {
			return cmp.Or(cmp.Compare(in.Reward[b], in.Reward[a]), cmp.Compare(ids[a], ids[b]))
		})
		kept.Rows = append(kept.Rows, rows[:min(args.KeepRows, len(rows))]...)
	}
	slices.Sort(kept.Rows)
	for _, row := range kept.Rows {
		actor.Metrics(ctx).Mean("kept_reward", in.Reward[row], 1)
	}
	return kept, nil
}
