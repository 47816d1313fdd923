package rl

import (
	"fmt"
	"math"
)

// Surrogate names what a token costs, given its advantage A and the ratio
// ρ = exp(log-prob − old log-prob), whose exponent is held within ±20. Below,
// clip(ρ) is ρ held within 1−Clip.Low and 1+Clip.High. Empty means [PPO].
type Surrogate string

// The surrogates.
const (
	// PPO costs max(−Aρ, −A·clip(ρ)). GRPO, Dr. GRPO and DAPO use it too.
	PPO Surrogate = "ppo"
	// GSPO is PPO with the geometric mean of the row's kept ratios, at most e¹⁰, in place
	// of each token's. A token's gradient is as if that mean were its own ratio.
	GSPO Surrogate = "gspo"
	// CISPO costs −clip(ρ)·A·log-prob, with no gradient through ρ.
	CISPO Surrogate = "cispo"
)

const maxRowLogRatio = 10

// ppoVariants has the settings that make PPO into the losses that others give names to.
var ppoVariants = map[Surrogate]string{
	"grpo":    "aggregation: seq-mean-token-mean",
	"dapo":    "clip: [0.2, 0.28]",
	"dr_grpo": "aggregation: seq-mean-token-sum-norm and norm_length, and give the advantages normalize: false",
}

func (s Surrogate) validate() error {
	if s == "" || s == PPO || s == GSPO || s == CISPO {
		return nil
	}
	if settings, ok := ppoVariants[s]; ok {
		return fmt.Errorf("the loss %s is %s here; write loss: %[2]s with %s", s, PPO, settings)
	}
	return fmt.Errorf("unknown loss %.80q; use %s, %s or %s", s, PPO, GSPO, CISPO)
}

// cost is a token's surrogate, and its derivative by the token's log-prob.
type cost struct {
	value, slope         float64
	clipped, dualClipped bool
}

func (l PolicyLoss) surrogate(advantage, logProb, logRatio, rowLogRatio float64) cost {
	switch l.Loss {
	case GSPO:
		return l.pessimistic(advantage, min(rowLogRatio, maxRowLogRatio), rowLogRatio > maxRowLogRatio)
	case CISPO:
		ratio := math.Exp(logRatio)
		weight := l.Clip.apply(ratio)
		return cost{value: -weight * advantage * logProb, slope: -weight * advantage, clipped: weight != ratio}
	default:
		return l.pessimistic(advantage, logRatio, math.Abs(logRatio) == maxLogRatio)
	}
}

// pessimistic is PPO's cost. A ratio that is held at its limit has no gradient.
func (l PolicyLoss) pessimistic(advantage, logRatio float64, held bool) cost {
	ratio := math.Exp(logRatio)
	c := cost{value: -advantage * ratio}
	if !held {
		c.slope = c.value // exp is its own derivative
	}
	if clipped := -advantage * l.Clip.apply(ratio); clipped > c.value {
		c = cost{value: clipped, clipped: true}
	}
	if limit := -advantage * l.DualClip; l.DualClip != 0 && advantage < 0 && c.value > limit {
		c.value, c.slope, c.dualClipped = limit, 0, true
	}
	return c
}

func logRatioOf(logProb, other float32) float64 {
	return clamp(float64(logProb)-float64(other), -maxLogRatio, maxLogRatio)
}

// rowLogRatios returns the mean of each row's kept log-ratios.
func (b PolicyBatch) rowLogRatios() []float64 {
	means := make([]float64, len(b.LogProbs))
	for i, j := range keptTokens(b.LogProbs, b.Mask) {
		means[i] += logRatioOf(b.LogProbs[i][j], b.OldLogProbs[i][j])
	}
	for i, row := range b.LogProbs {
		means[i] /= float64(max(keptIn(b.Mask, i, len(row)), 1))
	}
	return means
}
