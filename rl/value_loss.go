package rl

import "cmp"

// ValueLoss is PPO's loss for the critic. A token costs half the larger of two
// squared errors: the prediction's, and that of the prediction held within Clip
// of the old value.
type ValueLoss struct {
	Clip        float64     `json:"clip"` // usually 0.2 to 0.5; +Inf for none
	Aggregation Aggregation `json:"aggregation"`
	NormLength  int         `json:"norm_length"` // for SeqMeanTokenSumNorm
}

// ValueBatch is a micro-batch. All its columns have the shape of Predictions.
type ValueBatch struct {
	Predictions [][]float32 // under the weights being trained
	OldValues   [][]float32 // the values that went into [GAE]
	Returns     [][]float32
	Mask        [][]bool
	Totals      Totals // of the mini-batch; zero if this is all of it
}

// ValueResult is a micro-batch's share of its mini-batch's results.
type ValueResult struct {
	Loss         float64
	Grad         [][]float32 // ∂Loss/∂Predictions; 0 under the mask
	ClipFraction float64     // kept tokens whose loss Clip changed
}

// Validate reports a setting that Compute would refuse.
func (l ValueLoss) Validate() error {
	return cmp.Or(checkNotNegative("clip", l.Clip), l.Aggregation.validate(l.NormLength))
}

// Compute returns the loss of a micro-batch and its gradient.
func (l ValueLoss) Compute(b ValueBatch) (ValueResult, error) {
	if err := cmp.Or(
		l.Validate(), checkShape("old values", b.OldValues, b.Predictions), checkShape("returns", b.Returns, b.Predictions),
	); err != nil {
		return ValueResult{}, err
	}
	w, err := l.Aggregation.weights(b.Predictions, b.Mask, b.Totals, l.NormLength)
	if err != nil {
		return ValueResult{}, err
	}

	result := ValueResult{Grad: zerosLike(b.Predictions)}
	for i, j := range keptTokens(b.Predictions, b.Mask) {
		prediction, old, target := float64(b.Predictions[i][j]), float64(b.OldValues[i][j]), float64(b.Returns[i][j])
		miss := prediction - target
		clippedMiss := clamp(prediction, old-l.Clip, old+l.Clip) - target
		result.Loss += w.loss[i] * max(miss*miss, clippedMiss*clippedMiss) / 2
		if clippedMiss*clippedMiss > miss*miss {
			result.ClipFraction += w.mean
		} else {
			result.Grad[i][j] = float32(w.loss[i] * miss)
		}
	}
	return result, nil
}
