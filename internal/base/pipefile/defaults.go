package pipefile

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// setDefaults gives a section its fixed defaults, before its keys are read.
func setDefaults(section any) {
	switch s := section.(type) {
	case *File:
		s.Checkpoint = Checkpoint{Interval: 30 * time.Minute, Keep: 2}
		s.Retries = Retries{Infrastructure: 10, User: 2}
		s.Report.SampleRows = 8
	case *Profile:
		*s = Profile{SkipSteps: 1, WarmUpSteps: 1, ActiveSteps: 2, Repeat: 1}
	case *Data:
		s.PromptsPerStep, s.SamplesPerPrompt = 64, 1
	case *Model:
		s.Replicas, s.Ranks, s.StartTimeout = 1, 1, 10*time.Minute
	case *Reward:
		setDefaults(&s.Model)
		s.Weight, s.Method = 1, ScoreMethod
	case *Evaluation:
		s.SamplesPerPrompt = 1
	case *Command:
		s.Timeout = 10 * time.Minute
	}
}

// deriveDefaults fills in the defaults that depend on other keys.
func (d *decoder) deriveDefaults(path string) {
	f := d.file
	if !d.given["name"] {
		f.Name = strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))
		if !isRunName(f.Name) {
			f.Name = "pipeline"
		}
	}
	if !d.given["workdir"] {
		f.WorkDir = d.resolve(".", f.start, "workdir")
	}
	onlyTrains := !f.SaveRows && slices.ContainsFunc(f.Models, func(m Model) bool { return m.Trains })
	if !d.given["data.shuffle"] {
		f.Data.Shuffle = onlyTrains
	}
	if !d.given["report.sample_every_steps"] && onlyTrains {
		f.Report.SampleEverySteps = 10
	}
	for i := range f.Models {
		d.completeModel(&f.Models[i])
	}
	completeStages(f.Flow)
	if f.Evaluation != nil {
		completeStages(f.Evaluation.Flow)
	}
}

func (d *decoder) completeModel(m *Model) {
	if !d.given[m.key()+".collective"] {
		m.Collective = m.Trains
	}
	if m.WeightsFrom != "" && m.Sync == "" {
		m.Sync = "store"
	}
	for i := range m.Rewards {
		d.completeModel(&m.Rewards[i].Model)
	}
}

func completeStages(flow []Stage) {
	var calls []*Stage
	for i := range flow {
		if flow[i].Repeat == nil {
			calls = append(calls, &flow[i])
		}
		for j := range flow[i].Repeat {
			calls = append(calls, &flow[i].Repeat[j])
		}
	}
	taken := map[string]bool{}
	for _, s := range calls {
		if taken[s.Name] = true; s.Uses != "" {
			s.Route = cmp.Or(s.Route, "queue")
		}
		s.Route, s.Deadline, s.OnDeadline = cmp.Or(s.Route, "split"), cmp.Or(s.Deadline, time.Hour), cmp.Or(s.OnDeadline, Retry)
		s.OnError = cmp.Or(s.OnError, Fail)
	}
	for _, s := range calls[:min(len(calls), maxStages)] {
		if s.Name != "" || s.Call == "" {
			continue
		}
		s.Name = s.Call
		for n := 2; taken[s.Name]; n++ {
			s.Name = fmt.Sprintf("%s#%d", s.Call, n)
		}
		taken[s.Name] = true
	}
}
