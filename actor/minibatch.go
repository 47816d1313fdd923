package actor

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/callctx"
	"github.com/callboard/callboard/internal/base/exchange"
	"github.com/callboard/callboard/internal/base/seed"
)

// Schedule says how to cut a step's rows up for training. Zero means no cut.
type Schedule struct {
	// Epochs is the number of passes over the step's rows.
	Epochs int
	// MiniBatchRows bounds the rows of one update, over all replicas. Mini-batches come out equal, give or take a row.
	MiniBatchRows int
	// MicroBatchRows and MicroBatchTokens bound what one rank computes at a
	// time. A row that is over the token budget by itself runs alone.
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

// scheduledRow is a row of any replica.
type scheduledRow struct {
	id                batching.RowID
	size              RowSize
	replica, position int
}

// MiniBatches cuts the call's rows into mini-batches and micro-batches, given
// each row's size. Which rows share a mini-batch follows from the seed and
// their ids, not from the number of replicas. It is a collective call.
func MiniBatches(ctx context.Context, sizes []RowSize, schedule Schedule) ([]MiniBatch, error) {
	call := callctx.From(ctx)
	if len(sizes) != call.Rows.Len() {
		return nil, fmt.Errorf("MiniBatches was given %d sizes for %d rows", len(sizes), call.Rows.Len())
	}
	if min(schedule.Epochs, schedule.MiniBatchRows, schedule.MicroBatchRows, schedule.MicroBatchTokens) < 0 {
		return nil, Invalid(fmt.Errorf("the schedule %+v has a negative size", schedule))
	}
	rows, err := gatherRows(ctx, sizes)
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	limit := cmp.Or(schedule.MiniBatchRows, len(rows))
	ranges, err := batching.SplitIndex(len(rows), (len(rows)+limit-1)/limit)
	if err != nil {
		return nil, err
	}
	replica := int(call.Identity.Rank / call.Identity.RanksPerReplica)
	var miniBatches []MiniBatch
	for epoch := range max(schedule.Epochs, 1) {
		root := seed.Mix(call.Invocation.Seed, miniBatchStream, uint64(epoch))
		slices.SortStableFunc(rows, func(a, b scheduledRow) int {
			return cmp.Compare(seed.Mix(root, uint64(a.id)), seed.Mix(root, uint64(b.id)))
		})
		for _, r := range ranges {
			miniBatch := schedule.cut(rows[r.Start:r.End], replica)
			miniBatch.Epoch = epoch
			miniBatches = append(miniBatches, miniBatch)
		}
	}
	return miniBatches, nil
}

func gatherRows(ctx context.Context, sizes []RowSize) ([]scheduledRow, error) {
	call := callctx.From(ctx)
	var ours []int64
	if call.Identity.RankInReplica == 0 && !call.Invocation.Filler {
		for i, size := range sizes {
			ours = append(ours, int64(call.Rows.IDs[i]), int64(size.Tokens), int64(size.LossTokens))
		}
	}
	parts, err := allGather(ctx, batching.FromScalars(ours).Data())
	if err != nil {
		return nil, fmt.Errorf("sharing row sizes: %w", err)
	}
	var rows []scheduledRow
	for rank, part := range parts {
		numbers, err := exchange.Numbers[int64](part)
		if err != nil {
			return nil, err
		}
		for position := range len(numbers) / 3 {
			row := numbers[3*position:]
			rows = append(rows, scheduledRow{
				id: batching.RowID(row[0]), size: RowSize{Tokens: int(row[1]), LossTokens: int(row[2])},
				replica: rank / int(call.Identity.RanksPerReplica), position: position,
			})
		}
	}
	return rows, nil
}

// cut packs every replica's rows, to learn how many micro-batches the busiest has.
func (s Schedule) cut(rows []scheduledRow, replica int) MiniBatch {
	miniBatch := MiniBatch{Rows: len(rows)}
	packed, tokens, most := map[int][]MicroBatch{}, map[int]int{}, 0
	for _, row := range rows {
		miniBatch.LossTokens += row.size.LossTokens
		miniBatch.LossRows += min(row.size.LossTokens, 1)
		micro := packed[row.replica]
		if len(micro) == 0 || len(micro[len(micro)-1].Rows) == s.MicroBatchRows ||
			s.MicroBatchTokens > 0 && tokens[row.replica]+row.size.Tokens > s.MicroBatchTokens {
			micro, tokens[row.replica] = append(micro, MicroBatch{}), 0
		}
		micro[len(micro)-1].Rows = append(micro[len(micro)-1].Rows, row.position)
		tokens[row.replica] += row.size.Tokens
		packed[row.replica], most = micro, max(most, len(micro))
	}
	miniBatch.Micro = packed[replica]
	for len(miniBatch.Micro) < most {
		miniBatch.Micro = append(miniBatch.Micro, MicroBatch{Rows: []int{0}, Filler: true})
	}
	return miniBatch
}
