package actor_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/actor/actortest"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/wire"
)

func TestAllReduceSumsPastOneMessage(t *testing.T) {
	const n = 4<<20/8 + 3
	err := actortest.Group(t.Context(), make([]actortest.Options, 3), func(ctx context.Context, rank int) error {
		values := make([]int64, n)
		for i := range values {
			values[i] = int64(i) << rank
		}
		if err := actor.AllReduce(ctx, values); err != nil {
			return err
		}
		for i, value := range values {
			if value != 7*int64(i) {
				return fmt.Errorf("rank %d has %d at %d", rank, value, i)
			}
		}
		return nil
	})
	if err != nil {
		t.Error(err)
	}
}

func TestNoRankPassesABarrierEarly(t *testing.T) {
	const ranks = 8
	var arrived atomic.Int32
	err := actortest.Group(t.Context(), make([]actortest.Options, ranks), func(ctx context.Context, _ int) error {
		for round := int32(1); round <= 50; round++ {
			arrived.Add(1)
			if err := actor.Barrier(ctx); err != nil || arrived.Load() < round*ranks {
				return errors.Join(errors.New("a rank passed early"), err)
			}
		}
		return nil
	})
	if err != nil {
		t.Error(err)
	}
}

func TestRandomStreams(t *testing.T) {
	type draws struct{ row, shared, rank uint64 }
	draw := func(seed uint64) []draws {
		// Both ranks have the row 0, at different positions.
		options := []actortest.Options{
			{Seed: seed, Call: actor.Call{Rows: batching.Rows{IDs: []batching.RowID{0}}}},
			{Seed: seed, Call: actor.Call{Rows: batching.Rows{IDs: []batching.RowID{5, 0}}}},
		}
		got := make([]draws, 2)
		if err := actortest.Group(t.Context(), options, func(ctx context.Context, rank int) error {
			got[rank] = draws{actor.RowRNG(ctx, rank).Uint64(), actor.SharedRNG(ctx).Uint64(), actor.RankRNG(ctx).Uint64()}
			if rank == 1 && actor.RowRNG(ctx, 0).Uint64() == got[rank].row {
				return errors.New("two rows share a stream")
			}
			return nil
		}); err != nil {
			t.Fatal(err)
		}
		return got
	}
	a, other := draw(1), draw(2)[0]
	if !slices.Equal(a, draw(1)) || a[0].row != a[1].row || a[0].shared != a[1].shared {
		t.Errorf("streams that must be equal differ: %v", a)
	}
	distinct := []uint64{a[0].row, a[0].shared, a[0].rank, a[1].rank, other.row, other.shared, other.rank}
	if slices.Sort(distinct); len(slices.Compact(distinct)) != 7 {
		t.Errorf("streams that must differ are equal: %v and %v", a, other)
	}
}

func TestInvalidSurvivesWrapping(t *testing.T) {
	if err := actor.Invalid(nil); err != nil {
		t.Errorf("got %v for nil", err)
	}
	failure := wire.AsFailure(fmt.Errorf("outer: %w", actor.Invalid(errors.New("inner"))), wire.User)
	if failure.Code != wire.Invalid || failure.Message != "outer: inner" {
		t.Errorf("got %v: %v", failure.Code, failure)
	}
}
