package dashboard

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"iter"
	"math"
	"math/rand/v2"
	"net/url"
	"os"
	"slices"

	"github.com/callboard/callboard/internal/run/runfolder"
	"github.com/callboard/callboard/internal/run/samples"
)

// maxSampleBytes bounds what is read of one step, which the first release did not.
const maxSampleBytes = 4 * samples.MaxStepBytes

// sampleIndex says where each step's samples are, so that they need not be kept.
type sampleIndex struct {
	training, evaluation []sampleSpan
	// edition differs once the file has been replaced.
	edition int32
}

type sampleSpan struct {
	samples.Header
	from, to int64
	rows     int
}

func (s *sampleIndex) spans(evaluation bool) *[]sampleSpan {
	if evaluation {
		return &s.evaluation
	}
	return &s.training
}

func (s *sampleIndex) add(text []byte, offset int64) error {
	header, err := samples.ReadHeader(text)
	if err != nil {
		return err
	}
	if s.edition == 0 {
		s.edition = 1 + rand.Int32N(math.MaxInt32)
	}
	spans := s.spans(header.Evaluation)
	if n := len(*spans); n == 0 || (*spans)[n-1].Step != header.Step {
		*spans = append(*spans, sampleSpan{Header: header, from: offset})
	}
	span := &(*spans)[len(*spans)-1]
	span.to, span.rows = offset+int64(len(text)), span.rows+1
	return nil
}

// sampleFile is the samples of training, or those of evaluations.
type sampleFile struct {
	file  *os.File
	index *sampleIndex
	spans []sampleSpan
	// problem is the first line that was left out.
	problem error
}

// fromSamples gives read the index and the rows of one open file, which a rollback may replace meanwhile.
func fromSamples(read func(sampleFile, url.Values) (any, error)) reader {
	return func(f *folder, _ Run, query url.Values) (any, error) {
		file, info, err := open(f.out, runfolder.SamplesName)
		if errors.Is(err, fs.ErrNotExist) {
			return read(sampleFile{index: &sampleIndex{}}, query)
		} else if err != nil {
			return nil, err
		}
		defer file.Close()
		f.samplesMu.Lock()
		defer f.samplesMu.Unlock()
		if err := f.samples.read(file, info); err != nil {
			return nil, err
		}
		index := &f.samples.digest
		return read(sampleFile{file, index, *index.spans(query.Has("evaluation")), f.samples.skipped}, query)
	}
}

// text reads a span into a buffer, if that is large enough.
func (s sampleFile) text(span sampleSpan, buffer []byte) ([]byte, error) {
	size := int(min(span.to-span.from, maxSampleBytes))
	buffer = slices.Grow(buffer[:0], size)[:size]
	n, err := s.file.ReadAt(buffer, span.from)
	if errors.Is(err, io.EOF) { // the next request finds that the file has changed
		err = nil
	}
	return buffer[:n], err
}

// rowsIn yields the lines of a span's text that are its own, each with its offset there.
func (s sampleSpan) rowsIn(text []byte) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		at := 0
		for line := range bytes.Lines(text) {
			if header, err := samples.ReadHeader(line); err == nil && header == s.Header && !yield(at, line) {
				return
			}
			at += len(line)
		}
	}
}

// samplePage is the samples of one step.
type samplePage struct {
	Step int64 `json:"step"`
	// These are the steps that have any at either end, and on either side of it. There are none without rows.
	First *int64 `json:"first"`
	Older *int64 `json:"older"`
	Newer *int64 `json:"newer"`
	Last  *int64 `json:"last"`

	Rows []json.RawMessage `json:"rows"`
	// Unread counts the rows that are damaged, or past the limit.
	Unread        int    `json:"unread"`
	Problem       string `json:"problem,omitempty"`
	HasTraining   bool   `json:"has_training"`
	HasEvaluation bool   `json:"has_evaluation"`
}

// page returns those of the step that is nearest to the one asked for, or else the newest.
func (s sampleFile) page(query url.Values) (any, error) {
	page := samplePage{Rows: []json.RawMessage{}, HasTraining: len(s.index.training) > 0, HasEvaluation: len(s.index.evaluation) > 0}
	if s.problem != nil {
		page.Problem = s.problem.Error()
	}
	step, err := integer(query, "step", math.MaxInt32)
	if err != nil || len(s.spans) == 0 {
		return page, err
	}
	at, _ := slices.BinarySearchFunc(s.spans, step, func(span sampleSpan, step int64) int { return cmp.Compare(span.Step, step) })
	if at == len(s.spans) || at > 0 && step-s.spans[at-1].Step < s.spans[at].Step-step {
		at--
	}
	stepAt := func(at int) *int64 {
		if at < 0 || at >= len(s.spans) {
			return nil
		}
		return new(s.spans[at].Step)
	}
	span := s.spans[at]
	page.Step, page.First, page.Older, page.Newer, page.Last = span.Step, stepAt(0), stepAt(at-1), stepAt(at+1), stepAt(len(s.spans)-1)
	text, err := s.text(span, nil)
	for _, row := range span.rowsIn(text) {
		if json.Valid(row) {
			page.Rows = append(page.Rows, row)
		}
	}
	page.Unread = span.rows - len(page.Rows)
	return page, err
}
