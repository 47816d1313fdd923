package tinylm

import (
	"context"
	"errors"
	"fmt"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/rl"
)

// objective is a loss over a call's rows.
type objective struct {
	sizes []actor.RowSize
	// stats names the metrics, which are means over loss tokens.
	stats []string
	// accumulate adds some rows' share of their mini-batch to grad, and returns their share of the stats.
	accumulate func(grad []float32, rows []int, of actor.MiniBatch) ([]float64, error)
}

func validateSchedule(s actor.Schedule) error {
	return atLeastZero(
		setting{"epochs", float64(s.Epochs)}, setting{"mini_batch_rows", float64(s.MiniBatchRows)},
		setting{"micro_batch_rows", float64(s.MicroBatchRows)}, setting{"micro_batch_tokens", float64(s.MicroBatchTokens)},
	)
}

// learn makes one update for each mini-batch.
func (n *network) learn(ctx context.Context, goal objective, schedule actor.Schedule) error {
	if err := n.need(actor.Weights, actor.Optimizer); err != nil {
		return err
	}
	rate, err := n.rateAt(actor.Current(ctx))
	if err != nil {
		return err
	}
	n.adam.LearningRate = rate
	actor.Metrics(ctx).Last("learning_rate", rate)
	miniBatches, err := actor.MiniBatchesByRank(ctx, goal.sizes, schedule)
	if err != nil {
		return err
	}
	for _, miniBatch := range miniBatches {
		if miniBatch.LossTokens == 0 {
			continue
		}
		grad, stats, err := n.gradient(ctx, goal, miniBatch)
		if err != nil {
			return err
		}
		norm, err := n.adam.Step(n.model.Params(), grad)
		if err != nil {
			return err
		}
		// Every replica reports the whole update's values, so their mean is the same for any split.
		actor.Metrics(ctx).Mean("grad_norm", norm, 1)
		for i, name := range goal.stats {
			actor.Metrics(ctx).Mean(name, float64(stats[i]), float64(miniBatch.LossTokens))
		}
	}
	return nil
}

// gradient returns a mini-batch's gradient and statistics, summed over the group.
func (n *network) gradient(ctx context.Context, goal objective, miniBatch actor.MiniBatch) (grad, stats []float32, err error) {
	// They share a vector, so that one all-reduce sums both.
	size := len(n.model.Params())
	sums := make([]float32, size+len(goal.stats))
	grad, stats = sums[:size], sums[size:]
	for _, micro := range miniBatch.Micro {
		if micro.Filler {
			continue
		}
		shares, err := goal.accumulate(grad, micro.Rows, miniBatch)
		if err != nil {
			return nil, nil, err
		}
		for i := range stats {
			stats[i] += float32(shares[i])
		}
	}
	return grad, stats, actor.AllReduce(ctx, sums)
}

// perToken is a column with a value for each response token. Its rows are nil if it is absent.
type perToken struct {
	name string
	rows [][]float32
}

// measure checks the columns against the responses, and returns the rows' sizes and the mask, which may be nil.
func measure(rollouts []rollout, lossMask [][]float32, columns ...perToken) ([]actor.RowSize, [][]bool, error) {
	columns = append(columns, perToken{"loss_mask", lossMask})
	sizes, mask := make([]actor.RowSize, len(rollouts)), rl.Mask(lossMask)
	for row, r := range rollouts {
		n, tokens := 0, 0
		for _, s := range r.sequences {
			if n, tokens = n+len(s.response), tokens+len(s.prompt)+len(s.response); len(s.response) == 0 {
				return nil, nil, invalidRow(r.prompt, errors.New("response_tokens must have at least one token"))
			}
		}
		for _, column := range columns {
			if column.rows != nil && len(column.rows[row]) != n {
				return nil, nil, invalidRow(r.prompt, fmt.Errorf("%s has %d values for %d response_tokens", column.name, len(column.rows[row]), n))
			}
		}
		sizes[row] = actor.RowSize{Tokens: tokens, LossTokens: n}
		for t := 0; mask != nil && t < n; t++ {
			if !mask[row][t] {
				sizes[row].LossTokens--
			}
		}
	}
	return sizes, mask, nil
}

// take returns some rows of a column, or nil for nil.
func take[T any](column []T, rows []int) []T {
	if column == nil {
		return nil
	}
	taken := make([]T, len(rows))
	for i, row := range rows {
		taken[i] = column[row]
	}
	return taken
}
