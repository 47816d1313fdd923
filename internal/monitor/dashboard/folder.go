package dashboard

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/internal/run/runfolder"
	"github.com/callboard/callboard/internal/run/symptoms"
)

// forgetAfter frees the memory of a run that nobody looks at any more.
const forgetAfter = 10 * time.Minute

// folder is what has been read of one run folder.
type folder struct {
	out    string
	expiry *time.Timer

	mu      sync.Mutex
	metrics tail[metrics, *metrics]
	timings tail[timings, *timings]
	events  tail[events, *events]

	// A search holds up no other page.
	samplesMu sync.Mutex
	samples   tail[sampleIndex, *sampleIndex]
}

type folders struct {
	mu    sync.Mutex
	byOut map[string]*folder
}

func (c *folders) get(out string) *folder {
	c.mu.Lock()
	defer c.mu.Unlock()
	if f := c.byOut[out]; f != nil {
		f.expiry.Reset(forgetAfter)
		return f
	}
	if c.byOut == nil {
		c.byOut = map[string]*folder{}
	}
	c.byOut[out] = &folder{out: out, expiry: time.AfterFunc(forgetAfter, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.byOut, out)
	})}
	return c.byOut[out]
}

// overview is all that a run's pages share.
type overview struct {
	listedRun
	// Keys are those that have a series.
	Keys   []string `json:"keys"`
	Plan   *plan    `json:"plan"`
	Timing *timing  `json:"timing"`
	// Notable are the last events that are not routine, and Checkpoint the last of that kind.
	Notable    []event        `json:"notable"`
	Checkpoint *event         `json:"checkpoint"`
	Counts     map[string]int `json:"counts"`
	// FailedAt are the steps of the failures, for the charts to mark.
	FailedAt []int64 `json:"failed_at"`
	// Logs are those of the actors that Reason names.
	Logs     []string           `json:"logs"`
	Symptoms []symptoms.Symptom `json:"symptoms"`
	// Samples changes when their file does, and is empty if there are none.
	Samples string `json:"samples"`
	// Problems say what could not be read.
	Problems []string `json:"problems"`
}

// plan is the part of a [planner.Plan] that is shown. The rest has the models' environments, and so their secrets.
type plan struct {
	flow
	Evaluation *flow `json:"evaluation"`
	Models     []struct {
		Name        string `json:"name"`
		Replicas    int    `json:"replicas"`
		Ranks       int    `json:"ranks"`
		Trains      bool   `json:"trains"`
		WeightsFrom string `json:"weights_from"`
	} `json:"models"`
}

type flow struct {
	Stages []struct {
		Name  string `json:"name"`
		Model string `json:"model"`
		After []int  `json:"after"`
	} `json:"stages"`
	Loops []planner.Loop `json:"loops"`
}

func (f *folder) overview(run Run, _ url.Values) (any, error) {
	const shownOfAKind = 3
	o := overview{listedRun: describe(run), Problems: []string{}}
	_, unseen := os.Stat(f.out)
	if info, err := os.Stat(filepath.Join(f.out, runfolder.SamplesName)); err == nil && info.Size() > 0 {
		o.Samples = fmt.Sprint(info.ModTime().UnixNano(), "-", info.Size())
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	problems := []error{unseen, f.metrics.update(f.out, runfolder.MetricsName), f.timings.update(f.out, runfolder.TimingsName), f.events.update(f.out, runfolder.EventsName)}
	if err := readJSON(f.out, runfolder.PlanName, &o.Plan); !errors.Is(err, fs.ErrNotExist) {
		problems = append(problems, err)
	}
	for _, problem := range append(problems, f.metrics.skipped, f.timings.skipped, f.events.skipped) {
		if problem != nil {
			o.Problems = append(o.Problems, problem.Error())
		}
	}
	o.Keys = append(append([]string{}, f.timings.digest.Keys()...), f.metrics.digest.Keys()...)
	o.Symptoms, o.Logs = symptoms.Find(&f.metrics.digest.Table), logsNamed(o.Reason)
	o.Timing = f.timings.digest.summary(slices.Contains([]string{"waiting", "running", "stopping"}, o.State))
	e := &f.events.digest
	o.Notable, o.Checkpoint, o.Counts, o.FailedAt = e.latest(shownOfAKind, routineEvents...), e.checkpoint(), maps.Clone(e.counts), e.failedAt()
	return o, nil
}

func last[T any](all []T, n int) []T { return all[max(len(all)-n, 0):] }
