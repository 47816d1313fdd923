// Package report holds the actor that a plan adds to sum up an evaluation's columns, a repeat's
// final ones or those of each data source, and to save a few rows for people to read.
package report

//go:generate go run github.com/callboard/callboard/cmd/actorgen -client=false

import (
	"context"
	"fmt"
	"math"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/run/summary"
	"github.com/callboard/callboard/metricsreduce"
)

const (
	sourceColumn = "__source__"
	// Each source adds metrics to a line that raft stores.
	maxSources     = 256
	maxSourceBytes = 128
)

// Report records metrics of whole columns.
//
//callboard:actor name=report
type Report struct{}

// Args are the args of report.
type Args struct {
	// Best also records the mean of each group's highest value.
	Best bool
}

// Report sums up each column over all rows, and over those of each data source if the batch says which that is.
//
//callboard:method scope=batch
func (*Report) Report(ctx context.Context, batch *batching.Batch, args Args) error {
	metrics := actor.Metrics(ctx)
	record(metrics, "", batch, args)
	column, bySource := batch.Column(sourceColumn)
	if !bySource {
		return nil
	}
	sources, err := batching.AsStrings(column)
	if err != nil {
		return err
	}
	rows := make(map[string][]int)
	for row, source := range sources {
		source = sourceName(source)
		if rows[source] = append(rows[source], row); len(rows) > maxSources || len(source) > maxSourceBytes {
			return actor.Invalid(fmt.Errorf("the data source %.60q is past the limit of %d sources of %d bytes each; set evaluation.by to a column with a few short names",
				source, maxSources, maxSourceBytes))
		}
	}
	for source, members := range rows {
		record(metrics, source+"/", batch.Take(members), args)
		metrics.Sum(source+"/rows", float64(len(members)))
	}
	return nil
}

func record(metrics *metricsreduce.Set, prefix string, batch *batching.Batch, args Args) {
	for _, name := range batch.Names() {
		column, _ := batch.Column(name)
		summary.AddUnder(metrics, prefix, name, column)
		if !args.Best {
			continue
		}
		for name, values := range summary.Scores(name, column) {
			for _, group := range batch.Rows().ByGroup() {
				best, weight := math.Inf(-1), 0.0
				for _, row := range group {
					if !batching.IsNone(values[row]) {
						best, weight = max(best, values[row]), 1
					}
				}
				metrics.Mean(prefix+name+"/best", best, weight)
			}
		}
	}
}
