package rl

import (
	"fmt"
	"iter"
)

// Totals counts what a mini-batch averages over. They add up across
// micro-batches and replicas.
type Totals struct {
	// Rows is what a mean of rows divides by. [Count] gives those with a kept token;
	// the built-in trainer, like TRL and verl, gives a policy loss all rows.
	Rows   int
	Tokens int // kept tokens
}

// Count returns the totals of rows under a mask of the same shape.
func Count[T any](rows [][]T, mask [][]bool) (Totals, error) {
	var totals Totals
	if err := checkMask(mask, rows); err != nil {
		return totals, err
	}
	for i, row := range rows {
		if n := keptIn(mask, i, len(row)); n > 0 {
			totals.Rows++
			totals.Tokens += n
		}
	}
	return totals, nil
}

// PerToken spreads each row's value over that row's tokens, with 0 under the
// mask. It turns the results of [GRPO] and [RLOO] into what [PolicyLoss] takes.
func PerToken(values []float32, lengths []int, mask [][]bool) ([][]float32, error) {
	if len(values) != len(lengths) {
		return nil, fmt.Errorf("%d values for %d row lengths; give one for each row", len(values), len(lengths))
	}
	rows := make([][]float32, len(values))
	for i, length := range lengths {
		if length < 0 {
			return nil, fmt.Errorf("row %d has the negative length %d", i, length)
		}
		rows[i] = make([]float32, length)
	}
	if err := checkMask(mask, rows); err != nil {
		return nil, err
	}
	for i, j := range keptTokens(rows, mask) {
		rows[i][j] = values[i]
	}
	return rows, nil
}

// Mask returns the mask that keeps the tokens whose value is not 0, or nil for nil.
func Mask(values [][]float32) [][]bool {
	if values == nil {
		return nil
	}
	mask := make([][]bool, len(values))
	for i, row := range values {
		mask[i] = make([]bool, len(row))
		for j, value := range row {
			mask[i][j] = value != 0
		}
	}
	return mask
}

func kept(mask [][]bool, i, j int) bool { return mask == nil || mask[i][j] }

func keptIn(mask [][]bool, i, length int) (n int) {
	for j := range length {
		if kept(mask, i, j) {
			n++
		}
	}
	return n
}

// keptTokens yields the row and position of each kept token.
func keptTokens(rows [][]float32, mask [][]bool) iter.Seq2[int, int] {
	return func(yield func(i, j int) bool) {
		for i, row := range rows {
			for j := range row {
				if kept(mask, i, j) && !yield(i, j) {
					return
				}
			}
		}
	}
}

func zerosLike(rows [][]float32) [][]float32 {
	total := 0
	for _, row := range rows {
		total += len(row)
	}
	flat := make([]float32, total)
	zeros := make([][]float32, len(rows))
	for i, row := range rows {
		zeros[i], flat = flat[:len(row):len(row)], flat[len(row):]
	}
	return zeros
}

func checkShape[A, B any](name string, got [][]A, want [][]B) error {
	if len(got) != len(want) {
		return fmt.Errorf("%s: %d rows, but the batch has %d", name, len(got), len(want))
	}
	for i := range got {
		if len(got[i]) != len(want[i]) {
			return fmt.Errorf("%s: row %d has %d entries for %d tokens", name, i, len(got[i]), len(want[i]))
		}
	}
	return nil
}

func checkMask[T any](mask [][]bool, rows [][]T) error {
	if mask == nil {
		return nil
	}
	return checkShape("mask", mask, rows)
}
