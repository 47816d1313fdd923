package exchange

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/wire"
)

type outcome struct {
	parts [][]byte
	err   error
}

// join returns once the rank has left or is waiting for the others.
func join(ctx context.Context, table *Table, key Key, rank, world int, sum batching.DType, data []byte) <-chan outcome {
	done := make(chan outcome, 1)
	go func() {
		parts, err := table.Join(ctx, key, rank, world, sum, data)
		done <- outcome{parts, err}
	}()
	synctest.Wait()
	return done
}

func floats(values ...float32) []byte { return batching.FromScalars(values).Data() }

func TestSumsAreInRankOrderWhoeverComesFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var table Table
		// In float32 these give 1 only if the first two are added first.
		values := []float32{1e8, -1e8, 1}
		for _, order := range [][]int{{0, 1, 2}, {2, 0, 1}, {1, 2, 0}} {
			var ranks []<-chan outcome
			for _, rank := range order {
				ranks = append(ranks, join(t.Context(), &table, Key{}, rank, 3, batching.F32, floats(values[rank])))
			}
			for _, rank := range ranks {
				if got := <-rank; got.err != nil || !slices.Equal(got.parts[0], floats(1)) {
					t.Errorf("in the order %v, got %v", order, got)
				}
			}
		}
		if len(table.meetings) != 0 {
			t.Error("a meeting was left behind")
		}
	})
}

func TestGathersAreKeptApartByKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var table Table
		keys := []Key{{}, {Run: "r"}, {Tag: 1}, {Sequence: 1}}
		var waiting []<-chan outcome
		for i, key := range keys {
			waiting = append(waiting, join(t.Context(), &table, key, 1, 2, "", []byte{byte(i)}))
		}
		for i, key := range keys {
			join(t.Context(), &table, key, 0, 2, "", nil)
			if got, want := fmt.Sprint((<-waiting[i]).parts), fmt.Sprintf("[[] [%d]]", i); got != want {
				t.Errorf("%v: got %s, want %s", key, got, want)
			}
		}
	})
}

func TestARankThatGivesUpFailsThoseWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var table Table
		ctx, cancel := context.WithCancel(t.Context())
		ranks := []<-chan outcome{join(t.Context(), &table, Key{}, 0, 3, "", nil), join(ctx, &table, Key{}, 1, 3, "", nil)}
		cancel()
		for _, rank := range ranks {
			if err := (<-rank).err; wire.AsFailure(err, wire.User).GetCode() != wire.PeerLost || !strings.Contains(err.Error(), "rank 1 left") {
				t.Errorf("got %v", err)
			}
		}
		if len(table.meetings) != 0 {
			t.Error("the meeting was left behind")
		}
	})
}

func TestDisagreementFailsBothSides(t *testing.T) {
	for _, c := range []struct {
		rank, world int
		sum         batching.DType
		data        []byte
		want        string
	}{
		{1, 2, "", floats(1), "disagree"},
		{1, 3, batching.F32, floats(1), "disagree"},
		{0, 2, batching.F32, floats(1), "disagree"},
		{1, 2, batching.F32, floats(1, 2), "rank 1 gave 2 numbers and rank 0 gave 1"},
		{1, 2, batching.F32, []byte{1}, "not 1"},
	} {
		synctest.Test(t, func(t *testing.T) {
			var table Table
			first := join(t.Context(), &table, Key{}, 0, 2, batching.F32, floats(1))
			second := join(t.Context(), &table, Key{}, c.rank, c.world, c.sum, c.data)
			for _, got := range []outcome{<-first, <-second} {
				if got.err == nil || !strings.Contains(got.err.Error(), c.want) {
					t.Errorf("%+v: got %v", c, got.err)
				}
			}
		})
	}
}

func TestBadRequestsDoNotWait(t *testing.T) {
	var table Table
	if _, err := table.Join(t.Context(), Key{}, 2, 2, "", nil); err == nil {
		t.Error("a rank outside the group was accepted")
	}
	if _, err := table.Join(t.Context(), Key{}, 0, 1, batching.F16, nil); err == nil {
		t.Error("f16 was summed")
	}
}
