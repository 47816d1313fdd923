// Package samples is the format of samples.jsonl: a line for each row, with its step, a [Note] and its columns.
package samples

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/parquet-go/jsonlite"
)

// MaxStepBytes bounds the lines of one step, and those of one evaluation.
const MaxStepBytes = 2 << 20

// NoteKey is where a line has its [Note]. The first release wrote none.
const NoteKey = "_sample"

// Why a row is picked.
const (
	Highest = "highest reward"
	Lowest  = "lowest reward"
	Longest = "longest response"
	Random  = "random"
)

// Note is what a line says of its row, beside the columns.
type Note struct {
	// Group is the same for a held-out prompt in every evaluation. It has Size rows.
	Group string `json:"group"`
	Size  int    `json:"size"`
	// Why is empty for a row that is here for the sake of another in its group.
	Why []string `json:"why,omitempty"`
	// OfRows and OfGroups are what there was to pick from.
	OfRows   int `json:"of_rows"`
	OfGroups int `json:"of_groups"`
	// Sequences is there if the row has a loss_mask.
	Sequences []Sequence `json:"sequences,omitempty"`
	// Masked means that the trainer leaves the whole row out, since it is truncated.
	Masked bool `json:"masked,omitempty"`
	// Shortened means that some text has lost its middle.
	Shortened bool `json:"shortened,omitempty"`
}

// Sequence counts the tokens that follow a prompt: so many that are trained, so many that are masked, and so on in turn.
type Sequence []int

// Header says where a line belongs. The evaluation of the first weights is step 0's.
type Header struct {
	Step       int64
	Evaluation bool
}

const (
	opening      = `{"step":`
	ofEvaluation = `,"evaluation":true`
	beforeNote   = `,"` + NoteKey + `":`
)

// Append adds a row's line. Its header comes first, so that a long file is quick to go through.
func (h Header) Append(line []byte, note Note, columns map[string]json.RawMessage) []byte {
	if line = fmt.Append(line, opening, h.Step); h.Evaluation {
		line = append(line, ofEvaluation...)
	}
	noted, _ := json.Marshal(note) // cannot fail for plain fields
	line = append(append(line, beforeNote...), noted...)
	for _, name := range slices.Sorted(maps.Keys(columns)) {
		key := name
		if name == "step" || name == "evaluation" || name == NoteKey {
			key += " (column)"
		}
		line = append(append(jsonlite.AppendQuote(append(line, ','), key), ':'), columns[name]...)
	}
	return append(line, "}\n"...)
}

// ReadHeader returns that of a line. It may not notice that the rest is damaged.
func ReadHeader(line []byte) (Header, error) {
	if rest, ok := bytes.CutPrefix(line, []byte(opening)); ok {
		end := max(bytes.IndexByte(rest, ','), 0)
		step, err := strconv.ParseInt(string(rest[:end]), 10, 64)
		if rest, evaluation := bytes.CutPrefix(rest[end:], []byte(ofEvaluation)); err == nil && bytes.HasPrefix(rest, []byte(beforeNote)) {
			return Header{step, evaluation}, nil
		}
	}
	row, err := jsonlite.Parse(string(line))
	if err != nil {
		return Header{}, err
	}
	if row.Kind() != jsonlite.Object || row.Lookup("step") == nil {
		return Header{}, errors.New("it has no step")
	}
	step, err := strconv.ParseInt(row.Lookup("step").JSON(), 10, 64)
	evaluation := row.Lookup("evaluation")
	return Header{step, evaluation != nil && evaluation.Kind() == jsonlite.True}, err
}
