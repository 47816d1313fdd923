package dashboard

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"math"
	"net/url"

	"github.com/callboard/callboard/internal/run/runfolder"
)

// maxSampleBytes bounds what is shown of one step.
const maxSampleBytes = maxLineBytes

// sampleIndex says where each step's samples are, so that they need not be kept.
type sampleIndex struct {
	training, evaluation []sampleSpan
}

type sampleSpan struct {
	step, from, to int64
}

type sampleHeader struct {
	Step       int64
	Evaluation bool
}

// UnmarshalJSON minds case, as encoding/json does not: a column may be named Step.
func (h *sampleHeader) UnmarshalJSON(text []byte) error {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(text, &fields); err != nil {
		return err
	}
	h.Evaluation = string(fields["evaluation"]) == "true"
	return json.Unmarshal(fields["step"], &h.Step)
}

func (s *sampleIndex) spans(evaluation bool) *[]sampleSpan {
	if evaluation {
		return &s.evaluation
	}
	return &s.training
}

func (s *sampleIndex) add(text []byte, offset int64) error {
	var header sampleHeader
	if err := json.Unmarshal(text, &header); err != nil {
		return err
	}
	spans := s.spans(header.Evaluation)
	if n := len(*spans); n == 0 || (*spans)[n-1].step != header.Step {
		*spans = append(*spans, sampleSpan{step: header.Step, from: offset})
	}
	(*spans)[len(*spans)-1].to = offset + int64(len(text))
	return nil
}

// samplePage is the samples of one step, which is number At of Count that have any.
type samplePage struct {
	Step          int64             `json:"step"`
	At            int               `json:"at"`
	Count         int               `json:"count"`
	Rows          []json.RawMessage `json:"rows"`
	Cut           bool              `json:"cut"`
	HasEvaluation bool              `json:"has_evaluation"`
}

func (f *folder) samplesAt(_ Run, query url.Values) (any, error) {
	page, evaluation := samplePage{Rows: []json.RawMessage{}}, query.Has("evaluation")
	at, err := integer(query, "at", math.MaxInt32)
	if err != nil {
		return nil, err
	}
	// The index and the rows come from one open file, which a rollback may replace meanwhile.
	file, info, err := open(f.out, runfolder.SamplesName)
	if errors.Is(err, fs.ErrNotExist) {
		return page, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	err = f.samples.read(file, info)
	spans := *f.samples.digest.spans(evaluation)
	if page.Count, page.HasEvaluation = len(spans), len(f.samples.digest.evaluation) > 0; err != nil || len(spans) == 0 {
		return page, err
	}
	page.At = int(min(at, int64(len(spans)-1)))
	span := spans[page.At]
	page.Step, page.Cut = span.step, span.to-span.from > maxSampleBytes
	text, err := readRange(file, span.from, min(span.to, span.from+maxSampleBytes))
	for row := range bytes.Lines(text) {
		var header sampleHeader
		if json.Unmarshal(row, &header) == nil && header == (sampleHeader{span.step, evaluation}) {
			page.Rows = append(page.Rows, row)
		}
	}
	return page, err
}
