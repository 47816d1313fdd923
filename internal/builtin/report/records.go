package report

import (
	"encoding/json"

	"github.com/callboard/callboard/batching"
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
