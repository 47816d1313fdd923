package flow

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/internal/run/summary"
	"github.com/callboard/callboard/metricsreduce"
)

// AddMetrics adds the pass's metrics to values. It merges in the order of stages and rows, so that timing cannot change a sum.
func (p *Pass) AddMetrics(values map[string]float64, warn func(topic, message string)) error {
	if p.reads == nil {
		return nil
	}
	var merged metricsreduce.Set
	for st := range p.stages {
		if !st.done || st.loop != nil && !st.loop.done { // in a step that was cut short
			continue
		}
		metrics, err := st.reduceMetrics(warn)
		if err == nil {
			st.reportMisses(metrics)
			err = merged.Merge("", metrics)
		}
		if err != nil {
			return fmt.Errorf("the metrics of %s: %w", st.Describe(), err)
		}
		if l := st.loop; l != nil && st == l.stages[0] {
			l.report(&merged)
		}
	}
	p.reportDraws(&merged)
	p.Metrics = &merged
	AddValues(values, p.prefix, &merged, warn)
	return nil
}

// AddValues adds the metrics of one or more passes to values, under the names that users see.
func AddValues(values map[string]float64, prefix string, metrics *metricsreduce.Set, warn func(topic, message string)) {
	all := metrics.Values()
	for name, value := range all {
		bare := strings.TrimPrefix(name, planner.ReportModel+"/")
		if _, taken := all[bare]; taken && bare != name {
			warn("taken "+bare, fmt.Sprintf("the metric %q is taken, so the column or data source of that name does not get it; rename that", bare))
			continue
		}
		values[prefix+bare] = value
	}
}

func (st *Stage) reduceMetrics(warn func(topic, message string)) (*metricsreduce.Set, error) {
	slices.SortFunc(st.answered, func(a, b *shard) int { return cmp.Compare(a.positions[0], b.positions[0]) })
	parts := make([]*metricsreduce.Set, len(st.answered))
	for i, s := range st.answered {
		if parts[i] = new(metricsreduce.Set); len(s.result.GetMetrics()) > 0 {
			if err := parts[i].UnmarshalJSON(s.result.Metrics); err != nil {
				return nil, err
			}
		}
	}
	metrics, partial, err := metricsreduce.Reduce(parts)
	if st.Uses != nil && err == nil && len(parts) > 0 && metrics.Values()["episodes/requests"] == 0 {
		warn("mute "+st.Name, fmt.Sprintf("in step %d, %s has answered no request of %s, so there is nothing to learn from; give the agent's client base_url and api_key, and look for errors that the agent swallows",
			st.Pass.Step, st.Uses.Model, st.Name))
	}
	// A reward function may apply to no row of a call, and its keys may differ, as those of episodes do.
	if len(partial) > 0 && !st.Method.Expands && st.Method.Function == nil && st.Uses == nil {
		warn("partial "+st.Name, fmt.Sprintf("in step %d, only some calls of %s reported %q; each is reduced over those that did", st.Pass.Step, st.Name, partial))
	}
	return metrics, err
}

// reportMisses counts even where nothing was missed, so that every step has the same keys.
func (st *Stage) reportMisses(metrics *metricsreduce.Set) {
	name := strings.TrimPrefix(st.Name, planner.EvaluationPrefix)
	if st.May(pipefile.DropGroup) {
		metrics.Sum(name+"/dropped_groups", float64(len(st.dropped)))
	}
	if st.misses.defaults > 0 {
		for stored, column := range st.Summarized {
			value, _ := planner.Constant(st.Defaults[stored], st.outputType(stored)) // Compile has checked it
			for range st.misses.defaults {
				summary.Add(metrics, column, value)
			}
		}
	}
	if planner.GivesUp(st.OnDeadline) {
		metrics.Sum(name+"/missed_deadlines", float64(st.misses.calls))
		metrics.Sum(name+"/timed_out_rows", float64(st.misses.timedOut))
	}
	if planner.GivesUp(st.OnError) {
		metrics.Sum(name+"/failed_rows", float64(st.misses.failed))
	}
}

func (p *Pass) reportDraws(metrics *metricsreduce.Set) {
	prompts := 0
	for _, d := range p.draws {
		prompts += len(d.records)
	}
	metrics.Sum("data/prompts", float64(prompts))
	metrics.Sum("data/rows", float64(prompts*p.Data.SamplesPerPrompt))
	if p.Evaluating {
		return
	}
	metrics.Last("data/epochs", float64(p.Cursor())/float64(p.Data.Records))
	if p.kept != nil {
		metrics.Sum("data/refills", float64(len(p.draws)-1))
	}
	if p.done && slices.ContainsFunc(p.Stages, func(st planner.Stage) bool { return st.Method.Expands || st.May(pipefile.DropGroup) }) {
		metrics.Sum("data/dropped_prompts", float64(prompts-p.groupsLeft()))
	}
}

// groupsLeft counts the prompts with a row that no stage has dropped.
func (p *Pass) groupsLeft() int {
	last := p.sets[len(p.sets)-1]
	left := make(map[batching.GroupID]bool)
	for position, group := range last.Groups {
		kept := true
		for index, st := range p.Stages {
			kept = kept && (!st.May(pipefile.DropGroup) || last.find(index, position).present())
		}
		if kept {
			left[group] = true
		}
	}
	return len(left)
}
