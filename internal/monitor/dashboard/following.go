package dashboard

import (
	"bytes"
	"encoding/json"
	"math"
	"net/url"

	"github.com/parquet-go/jsonlite"

	"github.com/callboard/callboard/internal/run/samples"
	"github.com/callboard/callboard/internal/run/series"
)

// shownVisits is how many of a prompt's evaluations come with their rows.
const shownVisits = 40

// visit is what one evaluation has saved of a prompt.
type visit struct {
	Step int64 `json:"step"`
	// Reward is its rows' mean, if any has one.
	Reward *float64          `json:"reward"`
	Rows   []json.RawMessage `json:"rows,omitempty"`
}

// follow returns all of a group's visits. The first, the last and some evenly between them have their rows.
func (s sampleFile) follow(query url.Values) (_ any, err error) {
	visits, group := []visit{}, query.Get("group")
	var spans []sampleSpan
	var text []byte
	for _, span := range s.spans {
		if text, err = s.text(span, text); err != nil {
			return nil, err
		}
		if v := visitOf(group, span, text); v.Rows != nil {
			visits, spans = append(visits, visit{Step: v.Step, Reward: v.Reward}), append(spans, span)
		}
	}
	shown := min(len(visits), shownVisits)
	for i := range shown {
		at, room := i*(len(visits)-1)/max(shown-1, 1), maxSampleBytes/shown
		if text, err = s.text(spans[at], text); err != nil {
			return nil, err
		}
		for _, row := range visitOf(group, spans[at], text).Rows {
			if room > 0 {
				visits[at].Rows, room = append(visits[at].Rows, bytes.Clone(row)), room-len(row)
			}
		}
	}
	return struct {
		Visits      []visit `json:"visits"`
		Evaluations int     `json:"evaluations"`
	}{visits, len(s.spans)}, nil
}

func visitOf(group string, span sampleSpan, text []byte) visit {
	v := visit{Step: span.Step}
	var mean, scored float64
	for _, line := range span.rowsIn(text) {
		if group == "" || !bytes.Contains(line, []byte(group)) || !json.Valid(line) {
			continue
		}
		row, _ := jsonlite.Parse(string(line)) // without which it has no group
		if groupOf(row) != group {
			continue
		}
		v.Rows = append(v.Rows, line)
		if reward, ok := series.Number(series.Field(row, "reward")); ok && math.Abs(reward) <= math.MaxFloat32 {
			scored++
			mean, v.Reward = mean+(reward-mean)/scored, &mean
		}
	}
	return v
}

func groupOf(row *jsonlite.Value) string {
	if group := series.Field(series.Field(row, samples.NoteKey), "group"); group != nil {
		return group.String()
	}
	return ""
}
