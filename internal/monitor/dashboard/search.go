package dashboard

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/parquet-go/jsonlite"
	"github.com/sourcegraph/conc/iter"

	"github.com/callboard/callboard/internal/run/series"
)

const (
	maxPhraseBytes = 1 << 10
	maxHits        = 100
	// A search answers after searchTime with what it has, and the page asks it to go on. It looks at the clock once a batch.
	searchTime       = 600 * time.Millisecond
	searchBatchBytes = 8 << 20
	// searchers leaves a head its other cores.
	searchers = 4
)

// inquiry goes through the samples of all steps. It keeps only the best hits, and a count for each step.
type inquiry struct {
	sampleFile
	phrase phrase
	// by is a score or "step", and sign is 1 if the highest come first.
	by   string
	sign float64
}

type hit struct {
	Step int64 `json:"step"`
	// Row is its place among its step's, and Rank is higher the sooner it is listed. Rows without the score have the least.
	Row      int                        `json:"row"`
	Rank     float64                    `json:"rank"`
	Excerpts []excerpt                  `json:"excerpts"`
	Scores   map[string]json.RawMessage `json:"scores"`

	offset int64
	size   int
}

type excerpt struct {
	Column string `json:"column"`
	Text   string `json:"text"`
}

// findings are those in the steps that one answer has gone through.
type findings struct {
	Hits []hit `json:"hits"`
	// Counts has the step, its matches and its rows.
	Counts [][3]int64 `json:"counts"`
	// All answers together have covered the steps from place From up to To, of Steps. With another Edition they have begun again.
	From    int   `json:"from"`
	To      int   `json:"to"`
	Steps   int   `json:"steps"`
	Edition int32 `json:"edition"`
}

func (s sampleFile) search(query url.Values) (any, error) {
	began := time.Now()
	from, badFrom := integer(query, "from", 0)
	to, badTo := integer(query, "to", 0)
	if len(query.Get("q")) > maxPhraseBytes {
		return nil, fmt.Errorf("%w: the limit of a search is %d bytes; look for a part of that text", errBadRequest, maxPhraseBytes)
	}
	q := inquiry{sampleFile: s, phrase: newPhrase(query.Get("q")), by: cmp.Or(query.Get("sort"), "step"), sign: 1}
	if query.Has("rising") {
		q.sign = -1
	}
	f := findings{Hits: []hit{}, Counts: [][3]int64{}, From: int(from), To: int(to), Steps: len(s.spans), Edition: s.index.edition}
	if query.Get("edition") != fmt.Sprint(f.Edition) || f.From > f.To || f.To > f.Steps {
		// It begins at the end whose hits come first.
		if f.From, f.To = f.Steps, f.Steps; q.by == "step" && q.sign < 0 {
			f.From, f.To = 0, 0
		}
	}
	err := errors.Join(badFrom, badTo)
	for err == nil && f.To-f.From < f.Steps && (len(f.Counts) == 0 || time.Since(began) < searchTime) {
		err = q.extend(&f)
	}
	for i := 0; i < len(f.Hits) && err == nil; i++ {
		err = q.describe(&f.Hits[i])
	}
	return f, err
}

// extend covers a batch of later steps, or else of earlier ones.
func (q inquiry) extend(f *findings) error {
	var batch []sampleSpan
	for size := int64(0); size < searchBatchBytes && f.To-f.From < f.Steps; size += batch[len(batch)-1].to - batch[len(batch)-1].from {
		if f.To < f.Steps {
			batch, f.To = append(batch, q.spans[f.To]), f.To+1
		} else {
			batch, f.From = append(batch, q.spans[f.From-1]), f.From-1
		}
	}
	found, err := iter.Mapper[sampleSpan, []hit]{MaxGoroutines: searchers}.MapErr(batch, q.hitsIn)
	for i, hits := range found {
		f.Counts = append(f.Counts, [3]int64{batch[i].Step, int64(len(hits)), int64(batch[i].rows)})
		for _, h := range hits {
			if len(f.Hits) < maxHits || listedBefore(h, f.Hits[maxHits-1]) < 0 {
				at, _ := slices.BinarySearchFunc(f.Hits, h, listedBefore)
				f.Hits = slices.Insert(f.Hits[:min(len(f.Hits), maxHits-1)], at, h)
			}
		}
	}
	return err
}

func listedBefore(a, b hit) int {
	return cmp.Or(cmp.Compare(b.Rank, a.Rank), cmp.Compare(b.Step, a.Step), cmp.Compare(a.Row, b.Row))
}

type searchBuffers struct{ text, folded []byte }

var spareBuffers = sync.Pool{New: func() any { return new(searchBuffers) }}

func (q inquiry) hitsIn(span *sampleSpan) (hits []hit, err error) {
	b := spareBuffers.Get().(*searchBuffers)
	defer spareBuffers.Put(b)
	b.text, err = q.text(*span, b.text)
	if b.folded = fold(b.text, b.folded); !q.phrase.mayBeIn(b.folded) {
		return nil, err
	}
	place := -1
	for at, line := range span.rowsIn(b.text) {
		if place++; !q.phrase.mayBeIn(b.folded[at : at+len(line)]) {
			continue
		}
		row, damaged := jsonlite.Parse(string(line))
		if _, _, found := q.phrase.in(row); !found || damaged != nil {
			continue
		}
		h := hit{Step: span.Step, Row: place, Rank: -math.MaxFloat64, offset: span.from + int64(at), size: len(line)}
		if value, ok := score(series.Field(row, q.by)); ok {
			h.Rank = q.sign * value
		}
		hits = append(hits, h)
	}
	return hits, err
}

// score takes a boolean for 0 or 1.
func score(value *jsonlite.Value) (_ float64, ok bool) {
	if value == nil {
		return 0, false
	}
	switch value.Kind() {
	case jsonlite.True:
		return 1, true
	case jsonlite.False:
		return 0, true
	case jsonlite.Number:
		return series.Number(value) // which refuses what is too large to be finite
	}
	return 0, false
}

// describe reads a hit's row again, for what the page shows of it.
func (q inquiry) describe(h *hit) error {
	line, err := readRange(q.file, h.offset, h.offset+int64(h.size))
	row, _ := jsonlite.Parse(string(line)) // it has just been read
	h.Excerpts, h.Scores = []excerpt{}, map[string]json.RawMessage{}
	// The empty phrase finds the response, which tells apart the rows of a prompt that matches.
	for _, p := range []phrase{q.phrase, {}} {
		if column, text, _ := p.in(row); column != "" && (len(h.Excerpts) == 0 || !slices.Contains(likeliest, h.Excerpts[0].Column) && slices.Contains(likeliest, column)) {
			h.Excerpts = append(h.Excerpts, excerpt{column, p.excerpt(text)})
		}
	}
	for name, value := range series.Fields(row) {
		if _, ok := score(value); ok && name != "step" && name != "evaluation" {
			h.Scores[name] = json.RawMessage(value.JSON())
		}
	}
	return err
}
