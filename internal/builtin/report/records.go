package report

import (
	"context"
	"encoding/json"
	"io"
	"os"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/files"
	"github.com/callboard/callboard/internal/run/summary"
)

// Records returns the rows as users see them: with null for [batching.None], and a key for each of a reward function's extras.
func Records(batch *batching.Batch) ([]map[string]json.RawMessage, error) {
	records, err := batch.Records()
	if err != nil {
		return nil, err
	}
	for _, name := range batch.Names() {
		switch column, _ := batch.Column(name); {
		case summary.IsExtras(name):
			for _, record := range records {
				delete(record, name)
			}
			for key, values := range summary.Spread(column) {
				for row, value := range values {
					if value != nil {
						records[row][key] = value
					}
				}
			}
		case column.Type().DType.IsFloat():
			for _, values := range summary.Scores(name, column) {
				for row, value := range values {
					if batching.IsNone(value) {
						records[row][name] = json.RawMessage("null")
					}
				}
			}
		}
	}
	return records, nil
}

// SaveArgs are the args of save_rows.
type SaveArgs struct {
	// Dir is where the head looks for the rows once their step is committed.
	Dir string
}

// SaveRows saves an evaluation's rows whole.
//
//callboard:method scope=batch
func (*Report) SaveRows(ctx context.Context, batch *batching.Batch, args SaveArgs) error {
	records, err := Records(batch)
	if err == nil {
		err = os.MkdirAll(args.Dir, 0o755)
	}
	if err != nil {
		return err
	}
	return files.Replace(files.Public, files.EvaluationPart(args.Dir, int64(actor.Current(ctx).WeightVersion)), args.Dir, func(w io.Writer) error {
		encoder := json.NewEncoder(w)
		encoder.SetEscapeHTML(false)
		for _, record := range records {
			if err := encoder.Encode(record); err != nil {
				return err
			}
		}
		return nil
	})
}
