package tinylm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/rl"
)

// Experience is what Train reads.
type Experience struct {
	Responses
	LogProbs      [][]float32
	Advantage     batching.Column // one number for each row, or for each token
	RefLogProbs   [][]float32     `callboard:",needed_by=kl_weight"`
	LossMask      [][]float32     `callboard:",optional"`
	Truncated     []bool          `callboard:",needed_by=mask_truncated"`
	WeightVersion []int64         `callboard:",optional"`
}

// Train makes one update for each mini-batch.
//
//callboard:method mutates
func (lm *LM) Train(ctx context.Context, in Experience, args TrainArgs) error {
	goal, err := lm.objective(ctx, in, args)
	if err != nil {
		return err
	}
	return lm.learn(ctx, goal, args.Schedule)
}

func (lm *LM) objective(ctx context.Context, in Experience, args TrainArgs) (objective, error) {
	temperature, err := lm.agree(ctx, args.Sampling)
	rollouts, rowsErr := lm.rollouts(in.Responses)
	if err := cmp.Or(err, rowsErr); err != nil {
		return objective{}, err
	}
	loss := args.policyLoss()
	if loss.KLWeight, err = args.klWeight(in.RefLogProbs != nil, actor.OriginOf(ctx, "advantage").KLWeight); err != nil {
		return objective{}, err
	}
	advantages, err := in.perTokenAdvantages()
	if err != nil {
		return objective{}, actor.Invalid(fmt.Errorf("advantage must have one number for each row, or for each token: %w", err))
	}
	sizes, mask, err := measure(rollouts, in.LossMask, perToken{"log_probs", in.LogProbs}, perToken{"ref_log_probs", in.RefLogProbs}, perToken{"advantage", advantages})
	if err == nil && args.MaskTruncated {
		mask, err = in.maskTruncated(sizes, mask)
	}
	if err != nil {
		return objective{}, err
	}
	if loss.ImportanceCap, err = args.importanceCap(ctx, in.WeightVersion); err != nil {
		return objective{}, err
	}
	old, err := lm.oldLogProbs(ctx, in, args, loss.ImportanceCap != 0)
	names, _ := policyStats(loss, in.RefLogProbs != nil, rl.PolicyResult{})
	return objective{sizes, names, func(grad []float32, rows []int, of actor.MiniBatch) ([]float64, error) {
		result, err := lm.accumulate(grad, take(rollouts, rows), temperature, loss, rl.PolicyBatch{
			OldLogProbs: take(old, rows), SampledLogProbs: take(in.LogProbs, rows), RefLogProbs: take(in.RefLogProbs, rows),
			Advantages: take(advantages, rows), Mask: take(mask, rows), Totals: rl.Totals{Rows: of.Rows, Tokens: of.LossTokens},
		})
		_, values := policyStats(loss, in.RefLogProbs != nil, result)
		return values, err
	}}, err
}

// oldLogProbs returns what the ratio is measured from: the sampler's log-probs, or if those are
// corrected for, the trainer's before its first update. They are nil if that is its only update.
func (lm *LM) oldLogProbs(ctx context.Context, in Experience, args TrainArgs, corrected bool) ([][]float32, error) {
	switch {
	case !corrected:
		return in.LogProbs, nil
	case args.Epochs <= 1 && args.MiniBatchRows == 0:
		return nil, nil
	}
	own, err := lm.LogProbs(ctx, in.Responses, args.Sampling)
	return own.LogProbs, err
}

func policyStats(loss rl.PolicyLoss, hasReference bool, r rl.PolicyResult) (names []string, values []float64) {
	names, values = []string{"loss", "entropy", "clip_fraction"}, []float64{r.Loss, r.Entropy, r.ClipFraction}
	if hasReference {
		names, values = append(names, "kl"), append(values, r.KL)
	}
	if loss.ImportanceCap != 0 {
		names, values = append(names, "sampler_gap", "importance_cap_fraction"), append(values, r.SamplerGap, r.ImportanceCapFraction)
	}
	return names, values
}

// maskTruncated takes the tokens of truncated rows out of the sizes, and returns a mask without them.
func (in Experience) maskTruncated(sizes []actor.RowSize, mask [][]bool) ([][]bool, error) {
	if in.Truncated == nil {
		return nil, actor.Invalid(errors.New("mask_truncated needs the column truncated, which generate and turn write"))
	}
	masked := make([][]bool, len(sizes))
	for row, tokens := range in.ResponseTokens {
		if masked[row] = rowOf(mask, row); mask == nil || in.Truncated[row] {
			masked[row] = slices.Repeat([]bool{!in.Truncated[row]}, len(tokens))
		}
		if in.Truncated[row] {
			sizes[row].LossTokens = 0
		}
	}
	return masked, nil
}

func (in Experience) perTokenAdvantages() ([][]float32, error) {
	byRow, err := batching.AsScalars[float32](in.Advantage)
	if err != nil {
		return batching.AsRagged[float32](in.Advantage)
	}
	lengths := make([]int, len(in.ResponseTokens))
	for row, tokens := range in.ResponseTokens {
		lengths[row] = len(tokens)
	}
	return rl.PerToken(byRow, lengths, nil)
}

// accumulate completes the batch with its rows' forward passes, and adds its gradient to grad.
func (lm *LM) accumulate(grad []float32, rollouts []rollout, temperature float64, loss rl.PolicyLoss, batch rl.PolicyBatch) (result rl.PolicyResult, err error) {
	passes := make([]scored, len(rollouts))
	for i, row := range rollouts {
		if passes[i], err = lm.score(row, temperature); err != nil {
			return result, err
		}
		batch.LogProbs, batch.Entropies = append(batch.LogProbs, passes[i].logProbs), append(batch.Entropies, passes[i].entropy)
	}
	if batch.OldLogProbs == nil {
		batch.OldLogProbs = batch.LogProbs
	}
	result, err = loss.Compute(batch)
	for i := 0; i < len(passes) && err == nil; i++ {
		err = passes[i].backward(grad, result.Grad[i], -result.EntropyGrad, rowOf(batch.Mask, i))
	}
	return result, err
}
