package rl

import (
	"cmp"
	"fmt"
	"math"
)

// PolicyLoss is PPO's clipped surrogate, which GRPO uses too. With the ratio
// ρ = exp(log-prob − old log-prob), its exponent held within ±20, a token costs
//
//	max(−Aρ, −A·clamp(ρ, 1−Clip.Low, 1+Clip.High)) + KLWeight·KL
type PolicyLoss struct {
	Clip        Clip        `json:"clip"`        // usually 0.2 on both sides
	DualClip    float64     `json:"dual_clip"`   // caps the surrogate at −A·DualClip where A < 0; 0 for no cap
	Aggregation Aggregation `json:"aggregation"` // applies to the KL term as well
	NormLength  int         `json:"norm_length"` // for SeqMeanTokenSumNorm
	KLEstimator KLEstimator `json:"kl_estimator"`
	KLWeight    float64     `json:"kl_weight"`
}

// PolicyBatch is a micro-batch. All its columns have the shape of LogProbs.
type PolicyBatch struct {
	LogProbs    [][]float32 // under the weights being trained
	OldLogProbs [][]float32 // under the weights that sampled
	RefLogProbs [][]float32 // may be nil if KLWeight is 0
	Advantages  [][]float32
	Mask        [][]bool
	Totals      Totals // of the mini-batch; zero if this is all of it
}

// PolicyResult is a micro-batch's share of its mini-batch's results.
type PolicyResult struct {
	Loss float64
	Grad [][]float32 // ∂Loss/∂LogProbs; 0 under the mask

	// The rest are means over kept tokens, whatever the aggregation.

	KL               float64 // from the reference, before KLWeight
	ApproxKL         float64 // −log ρ
	ClipFraction     float64 // tokens whose loss Clip changed
	DualClipFraction float64 // tokens whose loss DualClip changed
}

// Validate reports a setting that Compute would refuse.
func (l PolicyLoss) Validate() error {
	if l.DualClip != 0 && (l.DualClip <= 1 || math.IsNaN(l.DualClip)) {
		return fmt.Errorf("dual_clip is %v; it must be above 1 (usually 3), or 0 for none", l.DualClip)
	}
	_, err := l.KLEstimator.formula()
	return cmp.Or(err, l.Clip.validate(), l.Aggregation.validate(l.NormLength), checkNotNegative("kl_weight", l.KLWeight))
}

// Compute returns the loss of a micro-batch and its gradient.
func (l PolicyLoss) Compute(b PolicyBatch) (PolicyResult, error) {
	if err := cmp.Or(l.Validate(), b.checkShapes(l.KLWeight != 0)); err != nil {
		return PolicyResult{}, err
	}
	w, err := l.Aggregation.weights(b.LogProbs, b.Mask, b.Totals, l.NormLength)
	if err != nil {
		return PolicyResult{}, err
	}
	estimateKL, _ := l.KLEstimator.formula() // Validate has checked it

	result := PolicyResult{Grad: zerosLike(b.LogProbs)}
	for i, j := range keptTokens(b.LogProbs, b.Mask) {
		logProb, advantage := float64(b.LogProbs[i][j]), float64(b.Advantages[i][j])
		logRatio := clamp(logProb-float64(b.OldLogProbs[i][j]), -maxLogRatio, maxLogRatio)
		result.ApproxKL -= w.mean * logRatio

		ratio := math.Exp(logRatio)
		loss := -advantage * ratio
		slope := loss // exp is its own derivative
		if math.Abs(logRatio) == maxLogRatio {
			slope = 0
		}
		if clipped := -advantage * clamp(ratio, 1-l.Clip.Low, 1+l.Clip.High); clipped > loss {
			loss, slope = clipped, 0
			result.ClipFraction += w.mean
		}
		if limit := -advantage * l.DualClip; l.DualClip != 0 && advantage < 0 && loss > limit {
			loss, slope = limit, 0
			result.DualClipFraction += w.mean
		}
		if b.RefLogProbs != nil {
			kl, klSlope := estimateKL(logProb - float64(b.RefLogProbs[i][j]))
			result.KL += w.mean * kl
			if l.KLWeight != 0 { // an infinite estimate must not reach the loss as 0·∞
				loss += l.KLWeight * kl
				slope += l.KLWeight * klSlope
			}
		}
		result.Loss += w.loss[i] * loss
		result.Grad[i][j] = float32(w.loss[i] * slope)
	}
	return result, nil
}

func (b PolicyBatch) checkShapes(needsReference bool) error {
	var reference error
	if needsReference || b.RefLogProbs != nil {
		reference = checkShape("reference log-probs for the KL term", b.RefLogProbs, b.LogProbs)
	}
	return cmp.Or(checkShape("old log-probs", b.OldLogProbs, b.LogProbs), checkShape("advantages", b.Advantages, b.LogProbs), reference)
}
