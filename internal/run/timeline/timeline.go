// Package timeline works out where a run's time goes, from when its calls begin and end. It does no I/O.
package timeline

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"
)

// Kind is what a call does.
type Kind string

// The kinds. Calls of all but Compute are reported together, under the kind's name.
const (
	Compute    Kind = "compute"
	WeightSync Kind = "weight sync"
	Offload    Kind = "offload"
	Checkpoint Kind = "checkpoint"
	StartUp    Kind = "start-up"
)

// Step is a line of timings.jsonl. It covers the time since the commit before.
type Step struct {
	Step        int64     `json:"step"`
	Time        time.Time `json:"time"`
	Seconds     float64   `json:"seconds"`
	DataSeconds float64   `json:"data_seconds"`
	Rows        int64     `json:"rows"`
	Tokens      int64     `json:"tokens"`
	// GPUMemory is the most that is in use on one of the run's GPUs.
	GPUMemory int64            `json:"gpu_memory,omitempty"`
	Stages    map[string]Stage `json:"stages"`
	Models    map[string]Model `json:"models"`
}

// Stage is one stage's part in a step.
type Stage struct {
	// Seconds is how long any call of it ran.
	Seconds float64 `json:"seconds"`
	// Share is its part of the step, where each moment is divided equally among the stages that ran in it.
	Share float64 `json:"share"`
}

// Model is one model's part in a step.
type Model struct {
	// Idle is the mean share of the step in which a replica ran no method.
	Idle float64 `json:"idle"`
}

// Clock adds up the time of the step that is under way.
type Clock struct {
	since, now time.Time
	stages     map[string]*stageClock
	models     map[string]*modelClock
	// active counts the stages with a call running. Portion is the time that one which was always active would have been given.
	active  int
	portion float64
}

type stageClock struct {
	calls          int
	since          time.Time
	portionThen    float64
	seconds, given float64
}

type modelClock struct {
	groups int
	// calls counts by group, and has only those that are busy.
	calls   map[int]int
	since   time.Time
	seconds float64
}

// NewClock starts a clock for models that have so many groups of processes each.
func NewClock(now time.Time, groups map[string]int) *Clock {
	c := &Clock{since: now, now: now, stages: map[string]*stageClock{}, models: map[string]*modelClock{}}
	for name, n := range groups {
		c.models[name] = &modelClock{groups: n, calls: map[int]int{}, since: now}
	}
	return c
}

func (c *Clock) tick(now time.Time) {
	if c.active > 0 {
		c.portion += now.Sub(c.now).Seconds() / float64(c.active)
	}
	c.now = now
}

func (c *Clock) settle(s *stageClock) {
	if s.calls > 0 {
		s.seconds, s.given = s.seconds+c.now.Sub(s.since).Seconds(), s.given+c.portion-s.portionThen
	}
	s.since, s.portionThen = c.now, c.portion
}

func (m *modelClock) settle(now time.Time) {
	m.seconds, m.since = m.seconds+now.Sub(m.since).Seconds()*float64(len(m.calls))/float64(m.groups), now
}

// Count notes that a call has begun, for a change of 1, or ended, for -1. The model is "" unless the call is a method.
func (c *Clock) Count(now time.Time, stage, model string, group, change int) {
	c.tick(now)
	s := c.stages[stage]
	if s == nil {
		s = &stageClock{}
		c.stages[stage] = s
	}
	c.settle(s)
	c.active += min(s.calls+change, 1) - min(s.calls, 1)
	s.calls += change
	if m := c.models[model]; m != nil {
		m.settle(now)
		if m.calls[group] += change; m.calls[group] == 0 {
			delete(m.calls, group)
		}
	}
}

// Lap ends a step, and begins the next.
func (c *Clock) Lap(now time.Time, number int64) *Step {
	c.tick(now)
	seconds := max(now.Sub(c.since).Seconds(), 1e-6)
	step := &Step{Step: number, Time: now.UTC(), Seconds: round(seconds), Stages: map[string]Stage{}, Models: map[string]Model{}}
	for name, s := range c.stages {
		if c.settle(s); s.seconds > 0 {
			step.Stages[name] = Stage{Seconds: round(s.seconds), Share: round(s.given / seconds)}
		}
		s.seconds, s.given = 0, 0
	}
	for name, m := range c.models {
		m.settle(now)
		step.Models[name], m.seconds = Model{Idle: round(max(1-m.seconds/seconds, 0))}, 0
	}
	c.since = now
	return step
}

func round(value float64) float64 { return math.Round(value*1e6) / 1e6 }

// Totals is where the time of many steps has gone. Those that were done again count again.
type Totals struct {
	Seconds float64 `json:"seconds"`
	// Stages and Idle are shares of Seconds.
	Stages map[string]float64 `json:"stages"`
	Idle   map[string]float64 `json:"idle"`
	// Bottleneck is the stage with the largest share, start-up aside.
	Bottleneck string `json:"bottleneck,omitempty"`
}

// With returns the totals with one more step. The receiver may be nil.
func (t *Totals) With(step *Step) *Totals {
	t = cmp.Or(t, &Totals{})
	next := &Totals{Seconds: t.Seconds + step.Seconds, Stages: make(map[string]float64, len(t.Stages)), Idle: make(map[string]float64, len(t.Idle))}
	weight := step.Seconds / next.Seconds
	for name, share := range t.Stages {
		next.Stages[name] = share * (1 - weight)
	}
	for name, stage := range step.Stages {
		next.Stages[name] += stage.Share * weight
	}
	for name, model := range step.Models {
		next.Idle[name] = t.Idle[name]*(1-weight) + model.Idle*weight
	}
	for _, name := range next.ByShare() {
		if name != string(StartUp) {
			next.Bottleneck = name
			break
		}
	}
	return next
}

// ByShare returns the stages' names, the largest share first.
func (t *Totals) ByShare() []string {
	return slices.SortedFunc(maps.Keys(t.Stages), func(a, b string) int { return cmp.Or(cmp.Compare(t.Stages[b], t.Stages[a]), cmp.Compare(a, b)) })
}
