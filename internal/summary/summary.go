// Package summary turns a computed column into metrics, so that reward/mean exists whatever computed the reward.
package summary

import (
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/metricsreduce"
)

// Add records a column of scores, flags or token lists under its name. Any other has no summary.
func Add(metrics *metricsreduce.Set, name string, column batching.Column) {
	typ := column.Type()
	if typ.Kind == batching.Ragged && !typ.DType.IsFloat() && column.Len() > 0 {
		total := 0
		for _, length := range column.Lengths() {
			total += length
		}
		metrics.Mean(name+"/length", float64(total)/float64(column.Len()), float64(column.Len()))
	}
	// AsScalars would refuse these too, but wording its error costs more than a summary.
	if typ.Kind != batching.Dense || len(column.Data()) != column.Len()*typ.DType.Size() {
		return
	}
	values, _ := batching.AsScalars[float64](column)
	mean, std, lowest, highest := name+"/mean", name+"/std", name+"/min", name+"/max"
	for _, value := range values {
		metrics.Mean(mean, value, 1)
		if typ.DType != batching.Bool {
			metrics.Std(std, value)
			metrics.Min(lowest, value)
			metrics.Max(highest, value)
		}
	}
}
