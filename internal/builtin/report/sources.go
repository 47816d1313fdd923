package report

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"unicode"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/run/summary"
)

// maxColumnBytes leaves room for a source in a metric's name.
const maxColumnBytes = 96

// SourceArgs are the args of by_source.
type SourceArgs struct {
	// Most bounds the metrics of each source.
	Most int
}

// BySource records the means of a training step's columns for each data source. Nobody has asked for
// them, so it leaves out what does not fit, and refuses nothing.
//
//callboard:method scope=batch
func (*Report) BySource(ctx context.Context, batch *batching.Batch, args SourceArgs) error {
	column, ok := batch.Column(sourceColumn)
	if !ok {
		return nil
	}
	rows := make(map[string][]int)
	for row, source := range textsOf(column) {
		source = sourceName(strings.ToValidUTF8(source[:min(len(source), maxSourceBytes)], ""))
		rows[source] = append(rows[source], row)
	}
	for source, members := range rows {
		means := meansOf(batch.Take(members))
		for _, m := range means[:min(len(means), args.Most)] {
			actor.Metrics(ctx).Mean("train/"+source+"/"+m.column+m.ending, m.value, float64(m.rows))
		}
	}
	return nil
}

type mean struct {
	column, ending string
	value          float64
	rows           int
}

// meansOf returns those of the declared columns first, and then those of functions' other keys.
func meansOf(batch *batching.Batch) []mean {
	var declared, extras []mean
	for _, name := range batch.Names() {
		column, _ := batch.Column(name)
		if length, ok := summary.MeanLength(column); ok {
			declared = append(declared, mean{name, "/length", length, column.Len()})
		}
		into := &declared
		if summary.IsExtras(name) {
			into = &extras
		}
		for name, values := range summary.Scores(name, column) {
			sum, scored := 0.0, slices.DeleteFunc(slices.Clone(values), batching.IsNone)
			for _, value := range scored {
				sum += value
			}
			*into = append(*into, mean{name, "/mean", sum / float64(len(scored)), len(scored)})
		}
	}
	slices.SortFunc(extras, func(a, b mean) int { return strings.Compare(a.column, b.column) })
	return slices.DeleteFunc(append(declared, extras...), func(m mean) bool {
		return m.rows == 0 || m.column == sourceColumn || len(m.column) > maxColumnBytes
	})
}

// textsOf returns a column of any type as text: strings as they are, and the rest as JSON.
func textsOf(column batching.Column) []string {
	if texts, err := batching.AsStrings(column); err == nil {
		return texts
	}
	batch, _ := batching.New(map[string]batching.Column{sourceColumn: column}) // another batch has held it
	records, _ := batch.Records()                                              // what JSON cannot show names no source
	texts := make([]string, len(records))
	for row, record := range records {
		if json.Unmarshal(record[sourceColumn], &texts[row]) != nil {
			texts[row] = string(record[sourceColumn])
		}
	}
	return texts
}

// sourceName returns what can stand for a source in a metric's name.
func sourceName(source string) string {
	return cmp.Or(strings.Join(strings.FieldsFunc(source, unicode.IsControl), " "), "(none)")
}
