package summary

import (
	"encoding/json"
	"strconv"
	"strings"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
)

// IsExtras reports whether a column stands for the others that a reward function has returned. See [spec.Extras].
func IsExtras(name string) bool { return strings.HasPrefix(name, spec.Extras) }

// Spread returns the columns that a column of extras stands for, as JSON. A row that lacks a key has nil there.
func Spread(extras batching.Column) map[string][]json.RawMessage {
	if len(extras.Data()) == 0 {
		return nil
	}
	rows, _ := batching.AsBytes(extras) // the SDK has written it
	columns := make(map[string][]json.RawMessage)
	for row, text := range rows {
		var object map[string]json.RawMessage
		_ = json.Unmarshal(text, &object) // a row with no keys is empty
		for name, value := range object {
			if columns[name] == nil {
				columns[name] = make([]json.RawMessage, len(rows))
			}
			columns[name][row] = value
		}
	}
	return columns
}

// numbersOf gives [batching.None] for each value that is no number or boolean. It returns nil if none is.
func numbersOf(values []json.RawMessage) []float64 {
	numbers, found := make([]float64, len(values)), false
	for i, value := range values {
		numbers[i] = batching.None()
		if len(value) == 0 || value[0] == '[' || value[0] == '{' {
			continue
		}
		text := string(value)
		if spelled, ok := spellings[text]; ok {
			text = spelled
		}
		if number, err := strconv.ParseFloat(text, 64); err == nil {
			numbers[i], found = number, true
		}
	}
	if !found {
		return nil
	}
	return numbers
}

var spellings = map[string]string{"true": "1", "false": "0", `"NaN"`: "NaN", `"+Inf"`: "+Inf", `"-Inf"`: "-Inf"}
