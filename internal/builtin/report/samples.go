package report

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/files"
	"github.com/callboard/callboard/internal/run/samples"
)

const (
	// pickColumn holds what Pick has said of each row.
	pickColumn = "__pick__"
	// fewGroups stay while shorter texts can make room: the three extremes', and two more.
	fewGroups = 5
)

// SampleArgs are the args of sample.
type SampleArgs struct {
	// Dir is where the head looks for a step's samples once it is committed.
	Dir string
	// MaskTruncated says that the trainer has that arg.
	MaskTruncated bool
}

// sample is a row on its way to being a line.
type sample struct {
	pick
	columns map[string]json.RawMessage
}

// Sample saves the rows' texts and scores. A step that is done again replaces its file.
//
//callboard:method scope=batch
func (*Report) Sample(ctx context.Context, batch *batching.Batch, args SampleArgs) error {
	rows, err := samplesOf(batch, args)
	if err != nil {
		return err
	}
	call := actor.Current(ctx)
	header := samples.Header{Step: int64(call.Step), Evaluation: call.Evaluating}
	if call.Evaluating {
		header.Step = int64(call.WeightVersion)
	}
	path := files.SamplesPart(args.Dir, header.Step, header.Evaluation)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return files.Write(files.Public, path, filepath.Dir(path), fit(header, rows))
}

// samplesOf returns the rows by the places of their groups.
func samplesOf(batch *batching.Batch, args SampleArgs) ([]sample, error) {
	readable, err := batch.Select(slices.DeleteFunc(batch.Names(), func(name string) bool {
		column, _ := batch.Column(name)
		_, notScalar := batching.AsScalars[float64](column)
		return notScalar != nil && column.Type().Kind != batching.String && column.Type().Kind != batching.JSON
	})...)
	if err != nil {
		return nil, err
	}
	records, err := Records(readable)
	if err != nil {
		return nil, err
	}
	masks, lengths, advantages := ragged(batch, "loss_mask"), ragged(batch, spec.SequenceLengths), ragged(batch, "advantage")
	rows := make([]sample, len(records))
	for i, record := range records {
		row := &rows[i]
		_ = json.Unmarshal(record[pickColumn], &row.pick) // a plan of format 1 has no stage that picks
		delete(record, pickColumn)
		row.columns, row.Sequences, row.Masked = record, sequencesOf(masks[i], lengths[i]), args.MaskTruncated && string(record["truncated"]) == "true"
		if mean := maskedMean(advantages[i], masks[i]); !math.IsNaN(mean) && !math.IsInf(mean, 0) {
			record["advantage/mean"], _ = json.Marshal(float32(mean))
		}
	}
	slices.SortStableFunc(rows, func(a, b sample) int { return cmp.Compare(a.Place, b.Place) })
	return rows, nil
}

// ragged returns an empty list for each row, unless the batch has such a column of lists.
func ragged(batch *batching.Batch, name string) [][]float64 {
	if column, ok := batch.Column(name); ok && column.Type().Kind == batching.Ragged {
		if rows, err := batching.AsRagged[float64](column); err == nil {
			return rows
		}
	}
	return make([][]float64, batch.Len())
}

// sequencesOf cuts a row's mask up by its column sequence_lengths, without which it is one sequence.
func sequencesOf(mask, lengths []float64) (sequences []samples.Sequence) {
	for next := 1; len(mask) > 0; next += 2 {
		size := len(mask)
		if next < len(lengths) {
			size = min(max(int(lengths[next]), 0), size)
		}
		runs := samples.Sequence{0}
		for _, weight := range mask[:size] {
			if trained := len(runs)%2 == 1; trained != (weight != 0) {
				runs = append(runs, 0)
			}
			runs[len(runs)-1]++
		}
		sequences, mask = append(sequences, runs), mask[size:]
	}
	return sequences
}

// maskedMean is NaN if no token counts.
func maskedMean(values, mask []float64) float64 {
	var sum, count float64
	for i, value := range values {
		if i >= len(mask) || mask[i] != 0 {
			sum, count = sum+value, count+1
		}
	}
	return sum / count
}

// fit returns the rows' lines, within the limit for a step. The last groups give way first, then the middles of texts, and only then the other groups.
func fit(header samples.Header, rows []sample) []byte {
	for limit := maxTextBytes; ; limit /= 2 {
		var text []byte
		wholeGroups, shortest := 0, limit <= minTextBytes
		for i, row := range rows {
			if i > 0 && row.Place != rows[i-1].Place {
				wholeGroups = len(text)
			}
			before, columns := len(text), maps.Clone(row.columns)
			for name, value := range columns {
				columns[name] = shorten(value, limit)
				row.Shortened = row.Shortened || len(value) > limit && string(columns[name]) != string(value)
			}
			if text = header.Append(text, row.Note, columns); len(text) <= samples.MaxStepBytes {
				continue
			} else if row.Place >= fewGroups || shortest {
				return text[:cmp.Or(wholeGroups, before)]
			}
			break
		}
		if len(text) <= samples.MaxStepBytes {
			return text
		}
	}
}
