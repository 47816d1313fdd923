package actor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sort"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/callctx"
	"github.com/callboard/callboard/internal/base/exchange"
	"github.com/callboard/callboard/internal/base/seed"
)

// Schedule says how to cut a step's rows up for training. Zero means no cut.
type Schedule struct {
	// Epochs is the number of passes over the step's rows.
	Epochs int
	// MiniBatchRows bounds the rows of one update, over all replicas. Only a group that has more is cut.
	MiniBatchRows int
	// MicroBatchRows and MicroBatchTokens bound what one rank computes at a
	// time. Rows count as padded to their longest, and one that is over the
	// token budget by itself runs alone.
	MicroBatchRows, MicroBatchTokens int
}

// RowSize is how long a row is.
type RowSize struct {
	// Tokens counts against [Schedule.MicroBatchTokens].
	Tokens int
	// LossTokens is how many of them the loss averages over.
	LossTokens int
}

// MiniBatch is the rows of one update.
type MiniBatch struct {
	Epoch int
	// Rows and LossTokens are totals over all replicas. Divide a loss by them,
	// and the gradients sum to those of a single replica.
	Rows, LossTokens int
	// LossRows leaves out the rows that have no loss tokens.
	LossRows int
	// Micro is this rank's share, in as many pieces as every other rank's.
	Micro []MicroBatch
}

// MicroBatch is the rows of one forward and backward pass.
type MicroBatch struct {
	// Rows are positions in the call's input.
	Rows []int
	// Filler means that the rows only keep this rank in step with the others.
	// They must add nothing to the loss or the metrics.
	Filler bool
}

// stepRow is a row of any replica.
type stepRow struct {
	place int64
	id    batching.RowID
	group batching.GroupID
	size  RowSize
	// copies has several if the route has given it to several replicas.
	copies []rowCopy
}

type rowCopy struct{ replica, position int }

// taker is a replica, or one of its ranks, that computes rows.
type taker struct{ replica, rank int }

// MiniBatches cuts the call's rows into mini-batches and micro-batches, given
// each row's size. A mini-batch has whole groups, which follow from the seed and
// the step's rows, not from the number of replicas. All ranks of a replica get
// the same rows. It is a collective call.
func MiniBatches(ctx context.Context, sizes []RowSize, schedule Schedule) ([]MiniBatch, error) {
	return schedule.cut(ctx, sizes, 1)
}

// MiniBatchesByRank is [MiniBatches] for ranks that each hold the whole model. They get different rows.
func MiniBatchesByRank(ctx context.Context, sizes []RowSize, schedule Schedule) ([]MiniBatch, error) {
	return schedule.cut(ctx, sizes, int(callctx.From(ctx).Identity.RanksPerReplica))
}

func (s Schedule) cut(ctx context.Context, sizes []RowSize, takers int) ([]MiniBatch, error) {
	call := callctx.From(ctx)
	if len(sizes) != call.Rows.Len() {
		return nil, fmt.Errorf("MiniBatches was given %d sizes for %d rows", len(sizes), call.Rows.Len())
	}
	if min(s.Epochs, s.MiniBatchRows, s.MicroBatchRows, s.MicroBatchTokens) < 0 {
		return nil, Invalid(fmt.Errorf("the schedule %+v has a negative size", s))
	}
	rows, err := gatherRows(ctx, sizes)
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	limit := cmp.Or(s.MiniBatchRows, len(rows))
	pieces, err := groupsWithin(rows, limit)
	if err != nil {
		return nil, err
	}
	count := (len(rows) + limit - 1) / limit
	count += sort.Search(len(pieces)+1-count, func(more int) bool {
		return len(slices.MaxFunc(spread(pieces, count+more, 0), byLength)) <= limit
	})
	us := taker{int(call.Identity.Rank / call.Identity.RanksPerReplica), int(call.Identity.RankInReplica) % takers}
	var miniBatches []MiniBatch
	for epoch := range max(s.Epochs, 1) {
		for _, members := range spread(pieces, count, seed.Mix(call.Invocation.Seed, miniBatchStream, uint64(epoch))) {
			miniBatch := s.deal(members, takers, us)
			miniBatch.Epoch = epoch
			miniBatches = append(miniBatches, miniBatch)
		}
	}
	return miniBatches, nil
}

// gatherRows returns the rows of all replicas, in the step's order. Without one, as from a driver, they go by id.
func gatherRows(ctx context.Context, sizes []RowSize) ([]*stepRow, error) {
	const numbersPerRow, noPlace = 5, -1
	call := callctx.From(ctx)
	var ours []int64
	if call.Identity.RankInReplica == 0 && !call.Invocation.Filler {
		for i, size := range sizes {
			place := int64(noPlace)
			if len(call.Invocation.Places) > 0 {
				place = int64(call.Invocation.Places[i])
			}
			ours = append(ours, place, int64(call.Rows.IDs[i]), int64(call.Rows.Groups[i]), int64(size.Tokens), int64(size.LossTokens))
		}
	}
	parts, err := allGather(ctx, batching.FromScalars(ours).Data())
	if err != nil {
		return nil, fmt.Errorf("sharing row sizes: %w", err)
	}
	var rows []*stepRow
	byPlace := make(map[int64]*stepRow)
	for rank, part := range parts {
		numbers, err := exchange.Numbers[int64](part)
		if err != nil {
			return nil, err
		}
		for position := range len(numbers) / numbersPerRow {
			n := numbers[numbersPerRow*position:]
			row := byPlace[n[0]]
			if row == nil || n[0] == noPlace {
				row = &stepRow{place: n[0], id: batching.RowID(n[1]), group: batching.GroupID(n[2]), size: RowSize{Tokens: int(n[3]), LossTokens: int(n[4])}}
				rows, byPlace[n[0]] = append(rows, row), row
			}
			row.copies = append(row.copies, rowCopy{rank / int(call.Identity.RanksPerReplica), position})
		}
	}
	slices.SortStableFunc(rows, func(a, b *stepRow) int { return cmp.Or(cmp.Compare(a.place, b.place), cmp.Compare(a.id, b.id)) })
	return rows, nil
}

// groupsWithin returns the groups, with those of more rows than the limit cut evenly.
func groupsWithin(rows []*stepRow, limit int) (pieces [][]*stepRow, _ error) {
	var order []batching.GroupID
	groups := make(map[batching.GroupID][]*stepRow)
	for _, row := range rows {
		if groups[row.group] == nil {
			order = append(order, row.group)
		}
		groups[row.group] = append(groups[row.group], row)
	}
	for _, id := range order {
		ranges, err := batching.SplitIndex(len(groups[id]), (len(groups[id])+limit-1)/limit)
		if err != nil {
			return nil, err
		}
		for _, r := range ranges {
			pieces = append(pieces, groups[id][r.Start:r.End])
		}
	}
	return pieces, nil
}

// spread gives one of every count neighbours to each mini-batch, so each draws evenly on replicas that hold runs of rows.
func spread(pieces [][]*stepRow, count int, root uint64) [][]*stepRow {
	members, smallest := make([][]*stepRow, count), make([]int, count)
	for i := range smallest {
		smallest[i] = i
	}
	for neighbours := range slices.Chunk(slices.Clone(pieces), count) {
		slices.SortStableFunc(neighbours, func(a, b []*stepRow) int {
			return cmp.Or(byLength(b, a), cmp.Compare(seed.Mix(root, uint64(a[0].id)), seed.Mix(root, uint64(b[0].id))))
		})
		slices.SortFunc(smallest, func(a, b int) int { return cmp.Or(byLength(members[a], members[b]), a-b) })
		for i, piece := range neighbours {
			members[smallest[i]] = append(members[smallest[i]], piece...)
		}
	}
	return members
}

func byLength(a, b []*stepRow) int { return len(a) - len(b) }

// deal gives each row, longest first, to the taker with the least work among those that have it.
// It packs every taker's rows, to learn how many micro-batches the busiest has.
func (s Schedule) deal(rows []*stepRow, takers int, us taker) MiniBatch {
	miniBatch := MiniBatch{Rows: len(rows)}
	packed, work, width, most := map[taker][]MicroBatch{}, map[taker]int{}, map[taker]int{}, 0
	slices.SortStableFunc(rows, func(a, b *stepRow) int { return b.size.Tokens - a.size.Tokens })
	for _, row := range rows {
		miniBatch.LossTokens += row.size.LossTokens
		miniBatch.LossRows += min(row.size.LossTokens, 1)
		to, position := row.idlest(takers, work)
		micro := packed[to]
		if len(micro) == 0 || len(micro[len(micro)-1].Rows) == s.MicroBatchRows ||
			s.MicroBatchTokens > 0 && width[to]*(len(micro[len(micro)-1].Rows)+1) > s.MicroBatchTokens {
			micro, width[to] = append(micro, MicroBatch{}), row.size.Tokens
		}
		micro[len(micro)-1].Rows = append(micro[len(micro)-1].Rows, position)
		work[to] += max(row.size.Tokens, 1)
		packed[to], most = micro, max(most, len(micro))
	}
	miniBatch.Micro = packed[us]
	for len(miniBatch.Micro) < most {
		miniBatch.Micro = append(miniBatch.Micro, MicroBatch{Rows: []int{0}, Filler: true})
	}
	return miniBatch
}

func (r *stepRow) idlest(takers int, work map[taker]int) (best taker, position int) {
	best, position = taker{replica: r.copies[0].replica}, r.copies[0].position
	for _, held := range r.copies {
		for rank := range takers {
			if candidate := (taker{held.replica, rank}); work[candidate] < work[best] {
				best, position = candidate, held.position
			}
		}
	}
	return best, position
}
