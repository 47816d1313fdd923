package actor_test

import (
	"context"
	"maps"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/actor/actortest"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/callctx"
)

// step is the rows of a step, whose ids are their positions in sizes.
type step struct {
	sizes    []actor.RowSize
	schedule actor.Schedule
	seed     uint64
	// group is the number of rows in each, or 0 for one.
	group  int
	byRank bool
}

// cut returns every rank's mini-batches, with ids in place of positions. A replica without rows is filler.
func (s step) cut(t *rapid.T, shares [][]int, ranks int) [][]actor.MiniBatch {
	var options []actortest.Options
	for _, share := range shares {
		call := actor.Call{Filler: len(share) == 0}
		if call.Filler {
			share = []int{0}
		}
		for _, id := range share {
			call.Rows.IDs = append(call.Rows.IDs, batching.RowID(id))
			call.Rows.Groups = append(call.Rows.Groups, batching.GroupID(id/max(s.group, 1)))
		}
		options = append(options, slices.Repeat([]actortest.Options{{Call: call, Seed: s.seed, RanksPerReplica: ranks}}, ranks)...)
	}
	cuts := make([][]actor.MiniBatch, len(options))
	err := actortest.Group(t.Context(), options, func(ctx context.Context, rank int) (err error) {
		ids := actor.Current(ctx).Rows.IDs
		var sizes []actor.RowSize
		for _, id := range ids {
			sizes = append(sizes, s.sizes[id])
		}
		for _, id := range ids {
			callctx.From(ctx).Invocation.Places = append(callctx.From(ctx).Invocation.Places, uint32(id))
		}
		cut := actor.MiniBatches
		if s.byRank {
			cut = actor.MiniBatchesByRank
		}
		cuts[rank], err = cut(ctx, sizes, s.schedule)
		for _, mini := range cuts[rank] {
			for _, micro := range mini.Micro {
				for i, position := range micro.Rows {
					micro.Rows[i] = int(ids[position])
				}
			}
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return cuts
}

func members(mini actor.MiniBatch) (ids []int) {
	for _, micro := range mini.Micro {
		if !micro.Filler {
			ids = append(ids, micro.Rows...)
		}
	}
	slices.Sort(ids)
	return ids
}

func (s step) total(ids []int) (total actor.RowSize) {
	for _, id := range ids {
		total.Tokens += s.sizes[id].Tokens
		total.LossTokens += s.sizes[id].LossTokens
	}
	return total
}

func (s step) longest(ids []int) (tokens int) {
	for _, id := range ids {
		tokens = max(tokens, s.sizes[id].Tokens)
	}
	return tokens
}

func drawStep(t *rapid.T) (s step, all []int) {
	s = step{seed: rapid.Uint64().Draw(t, "seed"), schedule: actor.Schedule{
		Epochs: rapid.IntRange(0, 3).Draw(t, "epochs"), MiniBatchRows: rapid.IntRange(0, 12).Draw(t, "mini rows"),
		MicroBatchRows: rapid.IntRange(0, 4).Draw(t, "micro rows"), MicroBatchTokens: rapid.IntRange(0, 30).Draw(t, "micro tokens"),
	}}
	for id, tokens := range rapid.SliceOfN(rapid.IntRange(0, 20), 1, 30).Draw(t, "tokens") {
		s.sizes, all = append(s.sizes, actor.RowSize{Tokens: tokens, LossTokens: tokens / 2}), append(all, id)
	}
	return s, all
}

func TestEachEpochHasEveryRowOnceInEvenMiniBatches(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, all := drawStep(t)
		epochs, sizes := make(map[int][]int), make(map[int]bool)
		for _, mini := range s.cut(t, [][]int{all}, 1)[0] {
			ids := members(mini)
			if mini.Rows != len(ids) || mini.LossTokens != s.total(ids).LossTokens || s.schedule.MiniBatchRows > 0 && len(ids) > s.schedule.MiniBatchRows {
				t.Fatalf("%+v has wrong totals, or too many rows", mini)
			}
			epochs[mini.Epoch], sizes[len(ids)] = append(epochs[mini.Epoch], ids...), true
		}
		if seen := slices.Sorted(maps.Keys(sizes)); len(epochs) != max(s.schedule.Epochs, 1) || seen[0] == 0 || seen[len(seen)-1]-seen[0] > 1 {
			t.Fatalf("there are %d epochs, and mini-batches of %v rows", len(epochs), seen)
		}
		for epoch, ids := range epochs {
			if slices.Sort(ids); !slices.Equal(ids, all) {
				t.Fatalf("epoch %d has the rows %v", epoch, ids)
			}
		}
	})
}

func TestMiniBatchesDoNotDependOnTheLayout(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, all := drawStep(t)
		s.group = rapid.IntRange(1, 5).Draw(t, "group")
		shares, ranks := make([][]int, rapid.IntRange(1, 4).Draw(t, "replicas")), rapid.IntRange(1, 2).Draw(t, "ranks")
		for _, id := range rapid.Permutation(all).Draw(t, "order") {
			replica := rapid.IntRange(0, len(shares)-1).Draw(t, "replica")
			shares[replica] = append(shares[replica], id)
		}
		alone, cuts := s.cut(t, [][]int{all}, 1)[0], s.cut(t, shares, ranks)
		for rank, cut := range cuts {
			if diff := cmp.Diff(cuts[rank-rank%ranks], cut); diff != "" || len(cut) != len(alone) {
				t.Fatalf("rank %d has %d of %d mini-batches, or differs from its replica:\n%s", rank, len(cut), len(alone), diff)
			}
		}
		for i, want := range alone {
			var ids []int
			for cut := range slices.Chunk(cuts, ranks) {
				got := cut[0][i]
				if got.Epoch != want.Epoch || got.Rows != want.Rows || got.LossTokens != want.LossTokens || len(got.Micro) != len(cuts[0][i].Micro) {
					t.Fatalf("%+v is out of step with %+v, or with %+v", got, want, cuts[0][i])
				}
				for _, micro := range got.Micro {
					n, rows, tokens := len(micro.Rows), s.schedule.MicroBatchRows, s.schedule.MicroBatchTokens
					if n == 0 || rows > 0 && n > rows || tokens > 0 && n > 1 && n*s.longest(micro.Rows) > tokens {
						t.Fatalf("%+v is empty or too large", micro)
					}
				}
				ids = append(ids, members(got)...)
			}
			if slices.Sort(ids); !slices.Equal(ids, members(want)) {
				t.Fatalf("mini-batch %d has %v, but on one replica %v", i, ids, members(want))
			}
		}
	})
}

func TestAGroupIsCutOnlyIfItIsOverTheLimit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, all := drawStep(t)
		s.group, s.schedule.Epochs = rapid.IntRange(1, 8).Draw(t, "group"), 1
		limit, home, seen := s.schedule.MiniBatchRows, map[int]int{}, 0
		for i, mini := range s.cut(t, [][]int{all}, 1)[0] {
			if seen += mini.Rows; mini.Rows == 0 || limit > 0 && mini.Rows > limit {
				t.Fatalf("a mini-batch has %d rows", mini.Rows)
			}
			for _, id := range members(mini) {
				if earlier, ok := home[id/s.group]; ok && earlier != i && (limit == 0 || s.group <= limit) {
					t.Fatalf("row %d is apart from its group", id)
				}
				home[id/s.group] = i
			}
		}
		if seen != len(all) {
			t.Fatalf("%d of %d rows were trained", seen, len(all))
		}
	})
}

func TestReplicasWithRunsOfRowsHaveEqualSharesOfEachMiniBatch(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := step{sizes: make([]actor.RowSize, 96), group: 4, seed: rapid.Uint64().Draw(t, "seed"), schedule: actor.Schedule{Epochs: 2, MiniBatchRows: 32}}
		shares := make([][]int, 8)
		for id := range s.sizes {
			shares[id/12] = append(shares[id/12], id)
		}
		for replica, cut := range s.cut(t, shares, 1) {
			for _, mini := range cut {
				if len(members(mini)) != 4 {
					t.Fatalf("replica %d has the rows %v", replica, members(mini))
				}
			}
		}
	})
}

func TestRanksThatHaveTheSameRowsShareTheirWork(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, all := drawStep(t)
		s.byRank, s.schedule.Epochs, s.schedule.MiniBatchRows = true, 1, 0
		broadcast := slices.Repeat([][]int{all}, rapid.IntRange(1, 3).Draw(t, "replicas"))
		var ids, work []int
		cuts := s.cut(t, broadcast, rapid.SampledFrom([]int{1, 2, 8}).Draw(t, "ranks"))
		for rank, cut := range cuts {
			ours := members(cut[0])
			if len(ours) == 0 && len(all) >= len(cuts) || len(cut[0].Micro) != len(cuts[0][0].Micro) || cut[0].Rows != len(all) {
				t.Fatalf("rank %d is idle or out of step: %+v", rank, cut[0])
			}
			ids, work = append(ids, ours...), append(work, s.total(ours).Tokens+len(ours))
		}
		if slices.Sort(ids); !slices.Equal(ids, all) || slices.Max(work)-slices.Min(work) > s.longest(all)+len(all) {
			t.Fatalf("the ranks have the rows %v, and the work %v", ids, work)
		}
	})
}

func TestSeedsAndEpochsShuffle(t *testing.T) {
	var firsts [][]int
	for seed := range uint64(2) {
		ctx := actortest.Context(t.Context(), actortest.Options{Seed: seed, Call: actor.Call{Rows: batching.NumberedRows(40)}})
		cut, err := actor.MiniBatches(ctx, make([]actor.RowSize, 40), actor.Schedule{Epochs: 2, MiniBatchRows: 20})
		if err != nil {
			t.Fatal(err)
		}
		firsts = append(firsts, members(cut[0]), members(cut[2]))
	}
	if slices.Equal(firsts[0], firsts[1]) || slices.Equal(firsts[0], firsts[2]) {
		t.Errorf("the first mini-batches are %v", firsts)
	}
}

func TestMiniBatchesRefusesMistakes(t *testing.T) {
	ctx := actortest.Context(t.Context(), actortest.Options{})
	if _, err := actor.MiniBatches(ctx, make([]actor.RowSize, 1), actor.Schedule{}); err == nil {
		t.Error("a size without a row was accepted")
	}
	if _, err := actor.MiniBatches(ctx, nil, actor.Schedule{MicroBatchRows: -1}); err == nil {
		t.Error("a negative limit was accepted")
	}
}
