package rl

import (
	"cmp"
	"fmt"
	"math"
)

// PolicyLoss is the loss of a policy gradient. It aggregates each token's
//
//	w·surrogate + KLWeight·KL
//
// and subtracts EntropyBonus times the tokens' mean entropy. The weight w is 1 unless there is an ImportanceCap.
type PolicyLoss struct {
	Clip        Clip        `json:"clip"`        // usually 0.2 for PPO, [3e-4, 4e-4] for GSPO and [1, 4] for CISPO
	DualClip    float64     `json:"dual_clip"`   // caps PPO's surrogate at −A·DualClip where A < 0; 0 for no cap
	Aggregation Aggregation `json:"aggregation"` // applies to the KL term as well
	NormLength  int         `json:"norm_length"` // for SeqMeanTokenSumNorm
	KLEstimator KLEstimator `json:"kl_estimator"`
	KLWeight    float64     `json:"kl_weight"`

	Loss         Surrogate `json:"loss"`
	EntropyBonus float64   `json:"entropy_bonus"`
	// ImportanceCap, unless it is 0, corrects for a sampler that is not the trainer:
	// w = min(exp(old log-prob − sampled log-prob), ImportanceCap). It is usually 2.
	ImportanceCap float64 `json:"importance_cap"`
}

// PolicyBatch is a micro-batch. All its columns have the shape of LogProbs.
type PolicyBatch struct {
	LogProbs [][]float32 // under the weights being trained
	// OldLogProbs are the sampler's, or with an ImportanceCap the trainer's own before the step's first update.
	OldLogProbs [][]float32
	RefLogProbs [][]float32 // may be nil if KLWeight is 0
	Advantages  [][]float32
	Mask        [][]bool
	Totals      Totals // of the mini-batch; zero if this is all of it

	SampledLogProbs [][]float32 // the sampler's; read only with an ImportanceCap
	Entropies       [][]float32 // under the weights being trained; may be nil if EntropyBonus is 0
}

// PolicyResult is a micro-batch's share of its mini-batch's results.
type PolicyResult struct {
	Loss float64
	Grad [][]float32 // ∂Loss/∂LogProbs; 0 under the mask

	// These are means over kept tokens, whatever the aggregation.

	KL                    float64 // from the reference, before KLWeight
	ApproxKL              float64 // the sampler's log-prob − log-prob
	ClipFraction          float64 // tokens whose loss Clip changed, or for CISPO whose weight
	DualClipFraction      float64 // tokens whose loss DualClip changed
	Entropy               float64
	SamplerGap            float64 // |old log-prob − sampled log-prob|
	ImportanceCapFraction float64 // tokens whose weight ImportanceCap changed

	// EntropyGrad is ∂Loss/∂Entropies, which is the same for every kept token.
	EntropyGrad float64
}

// Validate reports a setting that Compute would refuse.
func (l PolicyLoss) Validate() error {
	switch err := l.Loss.validate(); {
	case err != nil:
		return err
	case l.DualClip != 0 && cmp.Or(l.Loss, PPO) != PPO:
		return fmt.Errorf("dual_clip has no effect on the loss %s; remove it", l.Loss)
	case l.DualClip != 0 && (l.DualClip <= 1 || math.IsNaN(l.DualClip)):
		return fmt.Errorf("dual_clip is %v; it must be above 1 (usually 3), or 0 for none", l.DualClip)
	case l.ImportanceCap != 0 && (l.ImportanceCap < 1 || math.IsNaN(l.ImportanceCap)):
		return fmt.Errorf("importance_cap is %v; it must be at least 1 (usually 2), or 0 for no correction", l.ImportanceCap)
	case math.IsNaN(l.EntropyBonus) || math.IsInf(l.EntropyBonus, 0):
		return fmt.Errorf("entropy_bonus is %v; it must be finite", l.EntropyBonus)
	}
	_, err := l.KLEstimator.formula()
	return cmp.Or(err, l.Clip.validate(), l.Aggregation.validate(l.NormLength), checkNotNegative("kl_weight", l.KLWeight))
}

// Compute returns the loss of a micro-batch and its gradient.
func (l PolicyLoss) Compute(b PolicyBatch) (PolicyResult, error) {
	if err := cmp.Or(l.Validate(), b.checkShapes(l)); err != nil {
		return PolicyResult{}, err
	}
	w, err := l.Aggregation.weights(b.LogProbs, b.Mask, b.Totals, l.NormLength)
	if err != nil {
		return PolicyResult{}, err
	}
	estimateKL, _ := l.KLEstimator.formula() // Validate has checked it
	rowLogRatios, sampled := make([]float64, len(b.LogProbs)), b.OldLogProbs
	if l.Loss == GSPO {
		rowLogRatios = b.rowLogRatios()
	}
	if l.ImportanceCap != 0 {
		sampled = b.SampledLogProbs
	}

	result := PolicyResult{Grad: zerosLike(b.LogProbs)}
	for i, j := range keptTokens(b.LogProbs, b.Mask) {
		logProb, old := b.LogProbs[i][j], b.OldLogProbs[i][j]
		result.ApproxKL -= w.mean * logRatioOf(logProb, sampled[i][j])

		c := l.surrogate(float64(b.Advantages[i][j]), float64(logProb), logRatioOf(logProb, old), rowLogRatios[i])
		if c.clipped {
			result.ClipFraction += w.mean
		}
		if c.dualClipped {
			result.DualClipFraction += w.mean
		}
		if l.ImportanceCap != 0 {
			importance := math.Exp(logRatioOf(old, sampled[i][j]))
			if importance > l.ImportanceCap {
				importance = l.ImportanceCap
				result.ImportanceCapFraction += w.mean
			}
			c.value, c.slope = importance*c.value, importance*c.slope
			result.SamplerGap += w.mean * math.Abs(float64(old)-float64(sampled[i][j]))
		}
		if b.RefLogProbs != nil {
			kl, klSlope := estimateKL(float64(logProb) - float64(b.RefLogProbs[i][j]))
			result.KL += w.mean * kl
			if l.KLWeight != 0 { // an infinite estimate must not reach the loss as 0·∞
				c.value += l.KLWeight * kl
				c.slope += l.KLWeight * klSlope
			}
		}
		if b.Entropies != nil {
			result.Entropy += w.mean * float64(b.Entropies[i][j])
		}
		result.Loss += w.loss[i] * c.value
		result.Grad[i][j] = float32(w.loss[i] * c.slope)
	}
	if l.EntropyBonus != 0 {
		result.Loss -= l.EntropyBonus * result.Entropy
		result.EntropyGrad = -l.EntropyBonus / float64(w.tokens)
	}
	return result, nil
}

func (b PolicyBatch) checkShapes(l PolicyLoss) error {
	optional := func(name string, column [][]float32, needed bool) error {
		if column == nil && !needed {
			return nil
		}
		return checkShape(name, column, b.LogProbs)
	}
	return cmp.Or(
		checkShape("old log-probs", b.OldLogProbs, b.LogProbs),
		checkShape("advantages", b.Advantages, b.LogProbs),
		optional("reference log-probs for the KL term", b.RefLogProbs, l.KLWeight != 0),
		optional("sampled log-probs for importance_cap", b.SampledLogProbs, l.ImportanceCap != 0),
		optional("entropies for entropy_bonus", b.Entropies, l.EntropyBonus != 0),
	)
}
