package rl

import "fmt"

// Aggregation names how token losses become one loss. Empty means [TokenMean].
// A mean of rows divides by [Totals.Rows], and a batch without a kept token has loss 0.
type Aggregation string

// The aggregation modes.
const (
	TokenMean           Aggregation = "token-mean"              // the mean over all tokens
	SeqMeanTokenSum     Aggregation = "seq-mean-token-sum"      // the mean of the rows' sums
	SeqMeanTokenMean    Aggregation = "seq-mean-token-mean"     // the mean of the rows' means
	SeqMeanTokenSumNorm Aggregation = "seq-mean-token-sum-norm" // the mean of the rows' sums, divided by NormLength, as in Dr. GRPO
)

func (a Aggregation) validate(normLength int) error {
	switch a {
	case "", TokenMean, SeqMeanTokenSum, SeqMeanTokenMean:
		return nil
	case SeqMeanTokenSumNorm:
		if normLength < 1 {
			return fmt.Errorf("aggregation %s needs a positive norm_length, usually the longest response allowed", a)
		}
		return nil
	}
	return fmt.Errorf("unknown aggregation %q; use %s, %s, %s or %s", a, TokenMean, SeqMeanTokenSum, SeqMeanTokenMean, SeqMeanTokenSumNorm)
}

// weights says what one kept token of a micro-batch counts for in its mini-batch.
type weights struct {
	loss   []float64 // by row
	mean   float64   // in a mean over tokens
	tokens int       // 1/mean
}

func (a Aggregation) weights(rows [][]float32, mask [][]bool, totals Totals, normLength int) (weights, error) {
	own, err := Count(rows, mask)
	if err != nil {
		return weights{}, err
	}
	if totals == (Totals{}) {
		totals = own
	}
	if totals.Rows < own.Rows || totals.Tokens < own.Tokens {
		return weights{}, fmt.Errorf("the mini-batch's totals %+v are below those of its micro-batch, %+v", totals, own)
	}
	w := weights{loss: make([]float64, len(rows)), tokens: max(totals.Tokens, 1)}
	w.mean = 1 / float64(w.tokens)
	perRow := 1 / float64(max(totals.Rows, 1))
	for i, row := range rows {
		switch a {
		case "", TokenMean:
			w.loss[i] = w.mean
		case SeqMeanTokenSum:
			w.loss[i] = perRow
		case SeqMeanTokenMean:
			w.loss[i] = perRow / float64(max(keptIn(mask, i, len(row)), 1))
		case SeqMeanTokenSumNorm:
			w.loss[i] = perRow / float64(normLength)
		}
	}
	return w, nil
}
