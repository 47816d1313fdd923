package tinylm

import (
	"context"
	"errors"
	"unicode/utf8"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/internal/builtin/tinylm/model"
	"github.com/callboard/callboard/rl"
)

// Experience is what Train reads.
type Experience struct {
	Responses
	LogProbs    [][]float32
	Advantage   []float32
	RefLogProbs [][]float32 `callboard:",optional"`
}

// TrainArgs are the args of train.
type TrainArgs struct {
	Sampling
	actor.Schedule
	rl.PolicyLoss
	EntropyBonus float64
}

// SetDefaults chooses what learns the quickstart's task.
func (a *TrainArgs) SetDefaults() {
	a.Sampling.SetDefaults()
	a.PolicyLoss = rl.PolicyLoss{Clip: rl.Clip{Low: 0.2, High: 0.2}, DualClip: 3, KLWeight: 0.001}
	a.EntropyBonus = 0.1
}

// Validate refuses args that Train would.
func (a *TrainArgs) Validate() error {
	return errors.Join(a.Sampling.Validate(), a.PolicyLoss.Validate(), atLeastZero(
		setting{"epochs", float64(a.Epochs)}, setting{"mini_batch_rows", float64(a.MiniBatchRows)},
		setting{"micro_batch_rows", float64(a.MicroBatchRows)}, setting{"micro_batch_tokens", float64(a.MicroBatchTokens)},
	))
}

// The statistics of an update. They follow the gradient in one vector, so that one all-reduce sums both.
const (
	lossStat = iota
	klStat
	entropyStat
	clipStat
	statCount
)

// Train makes one update for each mini-batch.
//
//callboard:method mutates
func (lm *LM) Train(ctx context.Context, in Experience, args TrainArgs) error {
	if err := lm.need(actor.Weights, actor.Optimizer); err != nil {
		return err
	}
	sizes, err := in.sizes()
	if err != nil {
		return err
	}
	miniBatches, err := actor.MiniBatches(ctx, sizes, args.Schedule)
	if err != nil {
		return err
	}
	for _, miniBatch := range miniBatches {
		grad, stats, err := lm.gradient(ctx, in, args, miniBatch)
		if err != nil {
			return err
		}
		norm, err := lm.adam.Step(lm.model.Params(), grad)
		if err != nil {
			return err
		}
		// Every replica reports the whole update's values, so their mean is the same for any split.
		metrics, tokens := actor.Metrics(ctx), float64(miniBatch.LossTokens)
		metrics.Mean("loss", float64(stats[lossStat]), tokens)
		metrics.Mean("entropy", float64(stats[entropyStat]), tokens)
		metrics.Mean("clip_fraction", float64(stats[clipStat]), tokens)
		metrics.Mean("grad_norm", norm, 1)
		if in.RefLogProbs != nil {
			metrics.Mean("kl", float64(stats[klStat]), tokens)
		}
	}
	return nil
}

func (in Experience) sizes() ([]actor.RowSize, error) {
	sizes := make([]actor.RowSize, len(in.Prompt))
	for row, prompt := range in.Prompt {
		n := len(in.ResponseTokens[row])
		if n == 0 || len(in.LogProbs[row]) != n || in.RefLogProbs != nil && len(in.RefLogProbs[row]) != n {
			return nil, invalidRow(prompt, errors.New("response_tokens must have at least one token, and log_probs and ref_log_probs a value for each"))
		}
		sizes[row] = actor.RowSize{Tokens: utf8.RuneCountInString(prompt) + n, LossTokens: n}
	}
	return sizes, nil
}

// gradient returns a mini-batch's gradient and statistics, summed over the group.
func (lm *LM) gradient(ctx context.Context, in Experience, args TrainArgs, miniBatch actor.MiniBatch) (grad, stats []float32, err error) {
	n := len(lm.model.Params())
	sums := make([]float32, n+statCount)
	self := actor.Self(ctx)
	for _, micro := range miniBatch.Micro {
		// The ranks of a replica were all given these rows, so each takes a share.
		var rows []int
		for i := self.RankInReplica; i < len(micro.Rows) && !micro.Filler; i += self.RanksPerReplica {
			rows = append(rows, micro.Rows[i])
		}
		if len(rows) == 0 {
			continue
		}
		if err := lm.accumulate(sums[:n], sums[n:], in, args, rows, rl.Totals{Rows: miniBatch.Rows, Tokens: miniBatch.LossTokens}); err != nil {
			return nil, nil, err
		}
	}
	return sums[:n], sums[n:], actor.AllReduce(ctx, sums)
}

// accumulate adds some rows' share of their mini-batch to grad and stats.
func (lm *LM) accumulate(grad, stats []float32, in Experience, args TrainArgs, rows []int, totals rl.Totals) error {
	batch := rl.PolicyBatch{Totals: totals}
	passes, advantages, lengths := make([]*model.Pass, len(rows)), make([]float32, len(rows)), make([]int, len(rows))
	var err error
	for i, row := range rows {
		if passes[i], err = lm.forward(in.Responses, row, args.Sampling); err != nil {
			return err
		}
		batch.LogProbs, batch.OldLogProbs = append(batch.LogProbs, passes[i].LogProbs), append(batch.OldLogProbs, in.LogProbs[row])
		if in.RefLogProbs != nil {
			batch.RefLogProbs = append(batch.RefLogProbs, in.RefLogProbs[row])
		}
		advantages[i], lengths[i] = in.Advantage[row], len(passes[i].LogProbs)
	}
	if batch.Advantages, err = rl.PerToken(advantages, lengths, nil); err != nil {
		return err
	}
	if in.RefLogProbs == nil {
		args.KLWeight = 0
	}
	result, err := args.Compute(batch)
	if err != nil {
		return err
	}
	entropy := 0.0
	for i, pass := range passes {
		if err := pass.Backward(grad, result.Grad[i], args.EntropyBonus/float64(totals.Tokens), nil); err != nil {
			return err
		}
		for _, nats := range pass.Entropy {
			entropy += float64(nats) / float64(totals.Tokens)
		}
	}
	stats[lossStat] += float32(result.Loss - args.EntropyBonus*entropy)
	stats[klStat] += float32(result.KL)
	stats[entropyStat] += float32(entropy)
	stats[clipStat] += float32(result.ClipFraction)
	return nil
}
