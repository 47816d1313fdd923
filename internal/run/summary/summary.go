// Package summary turns a computed column into metrics, so that reward/mean exists whatever computed the reward.
package summary

import (
	"encoding/json"
	"iter"
	"slices"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/metricsreduce"
)

// Add records a column of scores, flags or token lists under its name. Any other has no summary.
func Add(metrics *metricsreduce.Set, name string, column batching.Column) {
	AddUnder(metrics, "", name, column)
}

// AddUnder is [Add] with a prefix before each metric's name.
func AddUnder(metrics *metricsreduce.Set, prefix, name string, column batching.Column) {
	typ := column.Type()
	if length, ok := MeanLength(column); ok {
		metrics.Mean(prefix+name+"/length", length, float64(column.Len()))
		metrics.Max(prefix+name+"/max_length", float64(slices.Max(column.Lengths())))
	}
	for name, values := range Scores(name, column) {
		name = prefix + name
		mean, std, lowest, highest := name+"/mean", name+"/std", name+"/min", name+"/max"
		for _, value := range values {
			if batching.IsNone(value) {
				if typ.Kind == batching.Dense {
					metrics.Sum(name+"/none", 1)
				}
				continue
			}
			metrics.Mean(mean, value, 1)
			if typ.DType != batching.Bool {
				metrics.Std(std, value)
				metrics.Min(lowest, value)
				metrics.Max(highest, value)
			}
		}
	}
}

// MeanLength returns the mean length of a column's rows, if they are lists of tokens.
func MeanLength(column batching.Column) (length float64, ok bool) {
	if typ := column.Type(); typ.Kind != batching.Ragged || typ.DType.IsFloat() || column.Len() == 0 {
		return 0, false
	}
	total := 0
	for _, length := range column.Lengths() {
		total += length
	}
	return float64(total) / float64(column.Len()), true
}

// Scores yields a column's name and values if it has one number for each row, or for
// some of them and [batching.None] for the rest. Of a column of extras it yields each such key.
func Scores(name string, column batching.Column) iter.Seq2[string, []float64] {
	return func(yield func(string, []float64) bool) {
		switch typ := column.Type(); {
		case IsExtras(name):
			for name, values := range Spread(column) {
				if numbers := numbersOf(values); numbers != nil && !yield(name, numbers) {
					return
				}
			}
		case typ.Kind == batching.JSON:
			values, data := make([]json.RawMessage, column.Len()), column.Data()
			for row, length := range column.Lengths() {
				values[row], data = data[:length], data[length:]
			}
			if numbers := numbersOf(values); numbers != nil {
				yield(name, numbers)
			}
		// AsScalars would refuse the others too, but wording its error costs more than a summary.
		case typ.Kind == batching.Dense && len(column.Data()) == column.Len()*typ.DType.Size():
			values, _ := batching.AsScalars[float64](column)
			yield(name, values)
		}
	}
}
