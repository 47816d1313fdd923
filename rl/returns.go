package rl

import (
	"cmp"
	"fmt"
	"math"
)

const whitenEpsilon = 1e-8

// GAE is generalised advantage estimation. With primes for a row's next kept
// token (0 at the end), A = r + γV′ − V + γλA′, and a masked token repeats A′.
// The returns are A + V.
//
// The advantages are A whitened: (A − mean)/√(variance + 1e-8), with the mean
// and n−1 variance of all kept tokens. So it needs the whole batch, and at least
// two such tokens.
func GAE(rewards, values [][]float32, mask [][]bool, gamma, lambda float64) (advantages, returns [][]float32, err error) {
	if err := cmp.Or(
		checkDiscount("gamma", gamma), checkDiscount("lambda", lambda),
		checkShape("values", values, rewards), checkMask(mask, rewards),
	); err != nil {
		return nil, nil, err
	}
	advantages, returns = zerosLike(rewards), zerosLike(rewards)
	for i, row := range rewards {
		var advantage, nextValue float64
		for j := len(row) - 1; j >= 0; j-- {
			value := float64(values[i][j])
			if kept(mask, i, j) {
				advantage = float64(row[j]) + gamma*nextValue - value + gamma*lambda*advantage
				nextValue = value
			}
			advantages[i][j], returns[i][j] = float32(advantage), float32(advantage+value)
		}
	}
	whiten, err := whitener(advantages, mask)
	if err != nil {
		return nil, nil, err
	}
	for i, j := range keptTokens(advantages, nil) {
		advantages[i][j] = whiten(advantages[i][j])
	}
	return advantages, returns, nil
}

// ReinforcePP is REINFORCE++. The returns are G = r + γG′, with G′ from the
// row's next kept token, so a reward reaches back across masked turns. The
// advantages are G whitened as in [GAE]. Both are 0 under the mask.
func ReinforcePP(rewards [][]float32, mask [][]bool, gamma float64) (advantages, returns [][]float32, err error) {
	if err := cmp.Or(checkDiscount("gamma", gamma), checkMask(mask, rewards)); err != nil {
		return nil, nil, err
	}
	returns = zerosLike(rewards)
	for i, row := range rewards {
		var future float64
		for j := len(row) - 1; j >= 0; j-- {
			if kept(mask, i, j) {
				future = float64(row[j]) + gamma*future
				returns[i][j] = float32(future)
			}
		}
	}
	if advantages, err = whitenKept(returns, mask); err != nil {
		return nil, nil, err
	}
	return advantages, returns, nil
}

// ReinforcePPBaseline is REINFORCE++ with a group baseline: the undivided
// advantages of [GRPO], spread by [PerToken] and whitened as in [ReinforcePP].
// Whitening subtracts the batch's mean, which also shifts a group of equal scores.
func ReinforcePPBaseline[K comparable](scores []float32, groups []K, lengths []int, mask [][]bool) ([][]float32, error) {
	centred, err := GRPO(scores, groups, GRPOOptions{})
	if err != nil {
		return nil, err
	}
	rows, err := PerToken(centred, lengths, mask)
	if err != nil {
		return nil, err
	}
	return whitenKept(rows, mask)
}

func whitenKept(rows [][]float32, mask [][]bool) ([][]float32, error) {
	whiten, err := whitener(rows, mask)
	if err != nil {
		return nil, err
	}
	whitened := zerosLike(rows)
	for i, j := range keptTokens(rows, mask) {
		whitened[i][j] = whiten(rows[i][j])
	}
	return whitened, nil
}

func whitener(rows [][]float32, mask [][]bool) (func(float32) float32, error) {
	var all group
	for i, j := range keptTokens(rows, mask) {
		x := float64(rows[i][j])
		if !finite(x) {
			return nil, fmt.Errorf("row %d has an advantage of %v, which would spoil the whole batch; check its rewards and values", i, x)
		}
		all.add(x)
	}
	if all.size < 2 {
		return nil, fmt.Errorf("whitening advantages needs at least 2 unmasked tokens, but the batch has %v", all.size)
	}
	deviation := math.Sqrt(all.squares/(all.size-1) + whitenEpsilon)
	return func(x float32) float32 { return float32((float64(x) - all.mean) / deviation) }, nil
}

func checkDiscount(name string, value float64) error {
	if value >= 0 && value <= 1 {
		return nil
	}
	return fmt.Errorf("%s is %v; it must be from 0 to 1", name, value)
}
