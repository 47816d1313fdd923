// Package dashboard is the read-only web view of runs and of a cluster. It reads
// a run from its folder alone, so a live run and a finished one are the same to it.
//
// The routes under /api/ serve the pages in static/, and change with them.
package dashboard

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/callboard/callboard/cluster"
	"github.com/callboard/callboard/internal/planner/disclose"
	"github.com/callboard/callboard/internal/run/runfolder"
)

// Source says what there is to show.
type Source struct {
	// Runs returns the runs, oldest first.
	Runs func() []Run
	// Cluster is nil if there are only folders.
	Cluster func(context.Context) (cluster.Status, error)
	// Ending is nil unless the dashboard ends with its runs.
	Ending *Ending
}

// reader answers a request about one run.
type reader func(*folder, Run, url.Values) (any, error)

type dashboard struct {
	Source
	folders folders
}

// New returns the dashboard's pages and their data. It checks no token.
func New(source Source) http.Handler {
	d := &dashboard{Source: source}
	mux := http.NewServeMux()
	mux.Handle("GET /", assets())
	mux.Handle("GET /api/runs", answer(d.runs))
	mux.Handle("GET /api/cluster", answer(d.cluster))
	mux.Handle("GET /api/differences", answer(d.differences))
	mux.Handle("GET /api/ending", answer(d.Ending.ask))
	for name, read := range map[string]reader{
		"run": (*folder).overview, "series": (*folder).curves, "events": (*folder).allEvents,
		"logs": (*folder).logList, "log": fromLog((*openLog).part), "log/matches": fromLog((*openLog).matches),
		"samples": fromSamples(sampleFile.page), "samples/search": fromSamples(sampleFile.search), "samples/follow": fromSamples(sampleFile.follow),
	} {
		mux.Handle("GET /api/"+name, answer(func(r *http.Request) (any, error) {
			run, err := d.find(r.URL.Query().Get("run"))
			if err != nil {
				return nil, err
			}
			return read(d.folders.get(run.Out), run, r.URL.Query())
		}))
	}
	mux.HandleFunc("GET /api/trace.json", d.trace)
	return mux
}

// answer serves what read returns as JSON. The value must share nothing that a later read changes.
func answer(read func(*http.Request) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		value, err := read(r)
		var text []byte
		if err == nil {
			text, err = json.Marshal(value)
		}
		if err != nil {
			fail(w, err)
			return
		}
		if !strings.HasPrefix(r.URL.Path, "/api/samples") { // which show exactly what a model has read and written
			text = disclose.Messages(text)
		}
		w.Header().Set("Content-Type", "application/json")
		// A page counts ages from this, since the browser's clock may differ.
		w.Header().Set("Callboard-Time", strconv.FormatInt(time.Now().UnixMilli(), 10))
		_, _ = w.Write(text)
	}
}

var errBadRequest, errNoRun = errors.New("bad request"), errors.New("there is no run")

func fail(w http.ResponseWriter, err error) {
	code := http.StatusInternalServerError
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, errNoRun) {
		code = http.StatusNotFound
	} else if errors.Is(err, errBadRequest) {
		code = http.StatusBadRequest
	}
	http.Error(w, err.Error(), code)
}

// integer returns a parameter of a request, or else fallback.
func integer(query url.Values, name string, fallback int64) (int64, error) {
	if query.Get(name) == "" {
		return fallback, nil
	}
	value, err := strconv.ParseInt(query.Get(name), 10, 64)
	if err != nil || value < 0 {
		return 0, fmt.Errorf("%w: %s is a whole number from 0, not %q", errBadRequest, name, query.Get(name))
	}
	return value, nil
}

// find looks a run up by its id, so that no request ever names a folder.
func (d *dashboard) find(id string) (Run, error) {
	runs := d.Runs()
	at := slices.IndexFunc(runs, func(run Run) bool { return run.ID == id && run.Out != "" })
	if at < 0 {
		return Run{}, fmt.Errorf("%w %q; its folder may have been moved or deleted", errNoRun, id)
	}
	return runs[at], nil
}

func (d *dashboard) cluster(r *http.Request) (any, error) {
	if d.Cluster == nil {
		return nil, nil
	}
	return d.Cluster(r.Context())
}

func (d *dashboard) trace(w http.ResponseWriter, r *http.Request) {
	run, err := d.find(r.URL.Query().Get("run"))
	if err != nil {
		fail(w, err)
		return
	}
	file, info, err := open(run.Out, runfolder.TraceName)
	if err != nil {
		fail(w, err)
		return
	}
	defer file.Close()
	w.Header().Set("Cache-Control", "private, no-cache")
	w.Header().Set("ETag", fmt.Sprintf(`"%d-%d"`, info.ModTime().UnixNano(), info.Size()))
	http.ServeContent(w, r, runfolder.TraceName, info.ModTime(), file)
}
