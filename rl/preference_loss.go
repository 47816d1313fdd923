package rl

import "math"

// PreferenceLoss is the Bradley-Terry loss of a reward model. With c and r the
// rewards of the chosen and the rejected response, a pair costs
//
//	−log σ(c − r) + CenterWeight·(c + r)²
type PreferenceLoss struct {
	// CenterWeight draws the rewards towards 0, whose level the first term leaves free.
	CenterWeight float64 `json:"center_weight"`
}

// Validate reports a setting that makes no sense.
func (l PreferenceLoss) Validate() error { return checkNotNegative("center_weight", l.CenterWeight) }

// Compute returns one pair's loss, and its slope in each of the rewards.
func (l PreferenceLoss) Compute(chosen, rejected float64) (loss, dChosen, dRejected float64) {
	margin, level := chosen-rejected, chosen+rejected
	loss = max(-margin, 0) + math.Log1p(math.Exp(-math.Abs(margin))) + l.CenterWeight*level*level
	doubt, pull := 1/(1+math.Exp(margin)), 2*l.CenterWeight*level
	return loss, pull - doubt, pull + doubt
}
