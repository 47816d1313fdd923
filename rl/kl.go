package rl

import (
	"fmt"
	"math"
)

// KLEstimator names a per-token estimate of the KL divergence from a reference
// policy, in terms of d = log-prob − reference log-prob. Empty means [K3].
// verl's names "kl", "mse" and "low_var_kl" stand for K1, K2 and K3.
type KLEstimator string

// The KL estimators.
const (
	K1    KLEstimator = "k1"  // d
	K2    KLEstimator = "k2"  // d²/2
	K3    KLEstimator = "k3"  // exp(−d) + d − 1, at most 10
	KLAbs KLEstimator = "abs" // |d|
)

const (
	maxLogRatio = 20 // keeps exp finite
	maxK3       = 10
)

// KL returns the estimate for every token, for use as a penalty on rewards.
// For a penalty in the loss, see [PolicyLoss].
func KL(estimator KLEstimator, logProbs, refLogProbs [][]float32) ([][]float32, error) {
	estimate, err := estimator.formula()
	if err != nil {
		return nil, err
	}
	if err := checkShape("reference log-probs", refLogProbs, logProbs); err != nil {
		return nil, err
	}
	kl := zerosLike(logProbs)
	for i, j := range keptTokens(logProbs, nil) {
		value, _ := estimate(float64(logProbs[i][j]) - float64(refLogProbs[i][j]))
		kl[i][j] = float32(value)
	}
	return kl, nil
}

func (e KLEstimator) formula() (func(d float64) (value, slope float64), error) {
	switch e {
	case K1, "kl":
		return func(d float64) (float64, float64) { return d, 1 }, nil
	case K2, "mse":
		return func(d float64) (float64, float64) { return d * d / 2, d }, nil
	case K3, "low_var_kl", "":
		return k3, nil
	case KLAbs:
		return absolute, nil
	}
	return nil, fmt.Errorf("unknown KL estimator %q; use %s, %s, %s or %s", e, K1, K2, K3, KLAbs)
}

func k3(d float64) (value, slope float64) {
	d = clamp(d, -maxLogRatio, maxLogRatio)
	excess := math.Expm1(-d)
	if excess+d > maxK3 {
		return maxK3, 0
	}
	return excess + d, -excess
}

func absolute(d float64) (value, slope float64) {
	if d == 0 {
		return 0, 0
	}
	return math.Abs(d), math.Copysign(1, d)
}

func clamp(x, low, high float64) float64 { return max(low, min(x, high)) }
