package dashboard

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sourcegraph/conc/iter"

	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/run/runfolder"
)

const (
	// A search for run folders goes this deep, looks into this many folders, and holds for this long.
	searchDepth   = 3
	searchFolders = 10_000
	searchHolds   = 2 * time.Second
	// parallelReads hides the latency of shared storage.
	parallelReads = 8
)

// Run is a run as a list of them has it.
type Run struct {
	ID string `json:"id"`
	// Out is its folder. A driver's actors have none.
	Out string `json:"out"`
	// State is empty if no head knows the run. The folder then has to tell the rest.
	State  string `json:"state"`
	Name   string `json:"name"`
	Step   int64  `json:"step"`
	Steps  int64  `json:"steps"`
	Reason string `json:"reason,omitempty"`
	Detail string `json:"detail,omitempty"`
}

// ClusterRuns returns the runs that a head knows.
func ClusterRuns(known []*rpc.RunStatus) []Run {
	runs := make([]Run, len(known))
	for i, r := range known {
		runs[i] = Run{ID: r.Id, Out: r.Out, State: r.State, Name: r.Name, Step: r.Step, Steps: r.Steps, Reason: r.Reason, Detail: r.Detail}
	}
	return runs
}

// Folders returns a function that lists the runs in and below dirs, later ones too. It is an error if there are none yet.
func Folders(dirs []string) (func() []Run, error) {
	for _, dir := range dirs {
		if _, err := os.ReadDir(dir); err != nil {
			return nil, fmt.Errorf("%w; give a run's folder, as --out named it", err)
		} else if len(search(dir)) == 0 {
			return nil, fmt.Errorf("%s holds no run: neither it nor a folder up to %d levels down has a %s", dir, searchDepth, runfolder.MetricsName)
		}
	}
	var mu sync.Mutex
	var runs []Run
	var searched time.Time
	return func() []Run {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(searched) > searchHolds {
			runs, searched = list(dirs), time.Now()
		}
		return runs
	}, nil
}

// list names each run by its path, which stays the same as others come and go.
func list(dirs []string) (runs []Run) {
	seen := map[string]bool{}
	for _, dir := range dirs {
		for _, out := range search(dir) {
			id := out
			absolute, _ := filepath.Abs(out) // fails only without a working folder
			if below, _ := filepath.Rel(dir, out); len(dirs) == 1 && below != "." {
				id = below
			} else if len(dirs) == 1 {
				id = filepath.Base(absolute)
			}
			if !seen[absolute] {
				seen[absolute], runs = true, append(runs, Run{ID: strings.ToValidUTF8(id, "\uFFFD"), Out: cmp.Or(absolute, out)})
			}
		}
	}
	return runs
}

func search(root string) (outs []string) {
	level, visited := []string{filepath.Clean(root)}, 0
	for depth := 0; depth <= searchDepth; depth++ {
		var next []string
		for _, dir := range level[:min(len(level), searchFolders-visited)] {
			visited++
			if _, err := os.Stat(filepath.Join(dir, runfolder.MetricsName)); err == nil {
				outs = append(outs, dir)
				continue
			}
			entries, _ := os.ReadDir(dir) // a link may be to a file, and a folder may be somebody else's
			for _, entry := range entries {
				if !entry.Type().IsRegular() && !strings.HasPrefix(entry.Name(), ".") {
					next = append(next, filepath.Join(dir, entry.Name()))
				}
			}
		}
		level = next
	}
	slices.Sort(outs)
	return outs
}

// listedRun is a row of the list of runs.
type listedRun struct {
	Run
	// Updated is when a step was last written, and Last the line of that step.
	Updated time.Time                  `json:"updated,omitzero"`
	Last    map[string]json.RawMessage `json:"last,omitempty"`
}

func (d *dashboard) runs(*http.Request) (any, error) {
	return iter.Mapper[Run, listedRun]{MaxGoroutines: parallelReads}.Map(d.Runs(), func(run *Run) listedRun { return describe(*run) }), nil
}

// describe reads only small files and the end of the metrics, so that listing long runs is cheap.
func describe(run Run) listedRun {
	listed := listedRun{Run: run}
	if run.Out == "" {
		return listed
	}
	listed.Last, listed.Updated = lastLine(run.Out, runfolder.MetricsName)
	if run.State == "" {
		listed.readSummary()
	}
	if listed.State == "running" && runfolder.Abandoned(run.Out) {
		listed.State = "interrupted"
	}
	return listed
}

func (r *listedRun) readSummary() {
	var summary struct{ State, Name, Reason, Detail string }
	var plan struct{ Steps int64 }
	_, _ = readJSON(r.Out, runfolder.SummaryName, &summary), readJSON(r.Out, runfolder.PlanName, &plan) // the list shows what there is
	_ = json.Unmarshal(r.Last["step"], &r.Step)
	r.State, r.Name, r.Reason, r.Detail = cmp.Or(summary.State, "unknown"), summary.Name, summary.Reason, summary.Detail
	r.Steps = max(plan.Steps, r.Step)
}
