package pipefile

import (
	"slices"
	"strings"
)

// EvaluationMetrics starts the names of an evaluation's metrics, and BaselineMetrics those of one at the start.
const (
	EvaluationMetrics = "eval/"
	BaselineMetrics   = "baseline/"
)

// StopWhen ends a run early, as one that has succeeded. Whichever of its conditions holds first does so.
type StopWhen struct {
	// Metric is a name from metrics.jsonl, such as eval/reward/mean. For patience, lowest:NAME or highest:NAME says which way is better.
	Metric string `yaml:"metric,required" json:"metric"`
	// AtLeast ends the run once the metric is this or more.
	AtLeast *float64 `yaml:"at_least,omitempty" json:"at_least,omitempty"`
	// AtMost ends the run once the metric is this or less.
	AtMost *float64 `yaml:"at_most,omitempty" json:"at_most,omitempty"`
	// Patience ends the run once so many values in a row have been no better than the best before them.
	Patience int `yaml:"patience,omitempty" json:"patience,omitempty"`
}

// Goal is a metric, and which way is better. The zero value is none.
type Goal struct {
	Metric string `json:"metric"`
	Lowest bool   `json:"lowest,omitempty"`
}

// Evaluated reports whether the metric is an evaluation's, and so only in some steps.
func (g Goal) Evaluated() bool { return strings.HasPrefix(g.Metric, EvaluationMetrics) }

// Superlative returns the word for its best value.
func (g Goal) Superlative() string {
	if g.Lowest {
		return "lowest"
	}
	return "highest"
}

// Goals returns those of checkpoint.best and stop_when.
func (f *File) Goals() (best, stop Goal) {
	if f.StopWhen != nil {
		stop = f.goal(f.StopWhen.Metric)
	}
	return f.goal(f.Checkpoint.Best), stop
}

// goal takes its direction from the text, or else from a bound on the same metric, or else from the name.
func (f *File) goal(text string) Goal {
	metric, way := cutDirection(text)
	if s := f.StopWhen; way == "" && s != nil && (s.AtLeast != nil || s.AtMost != nil) {
		if bounded, _ := cutDirection(s.Metric); bounded == metric {
			return Goal{metric, s.AtMost != nil}
		}
	}
	words := strings.FieldsFunc(strings.ToLower(metric), func(r rune) bool { return r == '/' || r == '_' })
	return Goal{metric, way == "lowest" || way == "" && (slices.Contains(words, "loss") || slices.Contains(words, "perplexity"))}
}

func cutDirection(text string) (metric, way string) {
	if way, metric, ok := strings.Cut(text, ":"); ok && (way == "lowest" || way == "highest") {
		return strings.TrimSpace(metric), way
	}
	return text, ""
}

func (d *decoder) validateGoals() {
	f := d.file
	best, stop := f.Goals()
	if key := "checkpoint.best"; f.Checkpoint.Best != "" {
		if !slices.ContainsFunc(f.Models, func(m Model) bool { return m.Trains }) && d.sound("models") {
			d.fail(key, "no model trains, so all checkpoints are alike; remove %s", key)
		}
		d.validateGoal(key, best)
	}
	s := f.StopWhen
	if s == nil {
		return
	}
	d.validateGoal("stop_when.metric", stop)
	switch {
	case d.given["stop_when.patience"] && !d.inRange("stop_when.patience", s.Patience, 1, maxSteps):
	case s.AtLeast != nil && s.AtMost != nil:
		d.fail("stop_when.at_most", "stop_when has both at_least and at_most; keep the one that the run works towards")
	case s.AtLeast == nil && s.AtMost == nil && s.Patience == 0 && d.sound("stop_when"):
		d.fail("stop_when", "stop_when has no condition; add at_least, at_most or patience")
	}
}

func (d *decoder) validateGoal(key string, goal Goal) {
	switch e := d.file.Evaluation; {
	case !isPrintable(goal.Metric) || slices.Contains([]string{"true", "false", "yes", "no"}, strings.ToLower(goal.Metric)):
		d.fail(key, "%s takes the name of a metric, not %.60q; write eval/reward/mean, for one", key, goal.Metric)
	case strings.HasPrefix(goal.Metric, BaselineMetrics):
		d.fail(key, "%s is measured once, before training; write %s%s", goal.Metric, EvaluationMetrics, strings.TrimPrefix(goal.Metric, BaselineMetrics))
	case !goal.Evaluated():
	case e == nil:
		d.fail(key, "%s is an evaluation's metric, and the pipeline has none; add `evaluation`, or name a metric of each step", goal.Metric)
	case e.EverySteps == 0 && d.sound("evaluation.every_steps"):
		d.fail(key, "%s is measured only after the last step; set evaluation.every_steps", goal.Metric)
	}
}
