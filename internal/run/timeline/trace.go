package timeline

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"
)

// A trace keeps the calls of so many steps, and so many calls at most.
const (
	tracedSteps = 50
	tracedCalls = 30_000
)

// Call is one rank's part in a call, as the head has seen it.
type Call struct {
	Name          string
	Kind          Kind
	Model         string
	Replica, Rank int
	Step          int64
	Rows          int
	Sent, Ended   time.Time
	// Fetch and Work are as the worker measured them. The rest of the time was spent on the way or waiting.
	Fetch, Work time.Duration
}

// Trace is the last calls of a run. The zero value is empty.
type Trace struct{ calls []Call }

// Add forgets what has grown too old for this call.
func (t *Trace) Add(call Call) {
	t.calls = append(t.calls, call)
	for len(t.calls) > tracedCalls || t.calls[0].Step < call.Step-tracedSteps {
		t.calls = t.calls[1:]
	}
}

// Snapshot returns a trace that later calls leave alone.
func (t *Trace) Snapshot() Trace { return Trace{slices.Clip(t.calls)} }

// JSON returns the trace in the format of Chrome and Perfetto: a process for each model, and a thread for each rank.
func (t Trace) JSON() []byte {
	calls := slices.Clone(t.calls)
	slices.SortStableFunc(calls, func(a, b Call) int {
		return cmp.Or(cmp.Compare(a.Model, b.Model), cmp.Compare(a.Replica, b.Replica), cmp.Compare(a.Rank, b.Rank), a.Sent.Compare(b.Sent))
	})
	w := traceWriter{text: []byte(`{"displayTimeUnit":"ms","traceEvents":[`)}
	for i, call := range calls {
		if i == 0 || call.Model != calls[i-1].Model {
			w.pid++
			w.name("process_name", 0, call.Model)
		}
		if i == 0 || call.Model != calls[i-1].Model || call.Replica != calls[i-1].Replica || call.Rank != calls[i-1].Rank {
			w.lanes = nil
		}
		w.call(call)
	}
	return append(w.text, "\n]}\n"...)
}

type traceWriter struct {
	text         []byte
	events       int
	pid, lastTID int
	// lanes are the current rank's threads. Slices on one may not overlap, so calls that run at once take several.
	lanes []lane
}

type lane struct {
	tid       int
	busyUntil int64
}

func (w *traceWriter) event(format string, args ...any) {
	if w.events++; w.events > 1 {
		w.text = append(w.text, ',')
	}
	w.text = fmt.Appendf(append(w.text, '\n'), format, args...)
}

func quote(text string) []byte {
	quoted, _ := json.Marshal(text) // cannot fail for a string
	return quoted
}

func (w *traceWriter) name(of string, tid int, name string) {
	w.event(`{"ph":"M","name":%q,"pid":%d,"tid":%d,"args":{"name":%s}}`, of, w.pid, tid, quote(name))
}

func (w *traceWriter) call(call Call) {
	sent, ended := call.Sent.UnixMicro(), call.Ended.UnixMicro()
	at := slices.IndexFunc(w.lanes, func(l lane) bool { return l.busyUntil <= sent })
	if at < 0 {
		at, w.lastTID = len(w.lanes), w.lastTID+1
		w.lanes = append(w.lanes, lane{tid: w.lastTID})
		name := fmt.Sprintf("replica %d rank %d", call.Replica, call.Rank)
		if at > 0 {
			name += fmt.Sprintf(" (call %d)", at+1)
		}
		w.name("thread_name", w.lastTID, name)
	}
	w.lanes[at].busyUntil = ended
	// A result that was held from before has taken longer than the head waited for it.
	working := max(ended-call.Work.Microseconds(), sent)
	if call.Work == 0 {
		working = sent
	}
	fetching := max(working-call.Fetch.Microseconds(), sent)
	for _, part := range []struct {
		category, name string
		from, to       int64
	}{{"wait", "wait", sent, fetching}, {"fetch", "fetch", fetching, working}, {string(call.Kind), call.Name, working, ended}} {
		if part.to > part.from {
			w.event(`{"ph":"X","name":%s,"cat":%s,"pid":%d,"tid":%d,"ts":%d,"dur":%d,"args":{"step":%d,"rows":%d}}`,
				quote(part.name), quote(part.category), w.pid, w.lanes[at].tid, part.from, part.to-part.from, call.Step, call.Rows)
		}
	}
}
