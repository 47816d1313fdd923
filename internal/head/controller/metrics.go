package controller

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/internal/summary"
	"github.com/callboard/callboard/metricsreduce"
	"github.com/callboard/callboard/pipeline"
)

// addMetrics adds a pass's metrics to values. It merges in the order of stages and rows, so that timing cannot change a sum.
func (c *Controller) addMetrics(values map[string]float64, p *pass) error {
	var merged metricsreduce.Set
	for st := range p.stages {
		if !st.done || st.loop != nil && !st.loop.done { // in a step that was cut short
			continue
		}
		metrics, err := c.reduceMetrics(st)
		if err == nil {
			st.reportMisses(metrics)
			err = merged.Merge("", metrics)
		}
		if err != nil {
			return fmt.Errorf("the metrics of %s: %w", st.describe(), err)
		}
		if l := st.loop; l != nil && st == l.stages[0] {
			l.report(&merged)
		}
	}
	p.reportDraws(&merged)
	all := merged.Values()
	for name, value := range all {
		bare := strings.TrimPrefix(name, planner.ReportModel+"/")
		if _, taken := all[bare]; taken && bare != name {
			c.warnOnce("taken "+bare, fmt.Sprintf("the metric %q is taken, so the column or data source of that name does not get it; rename that", bare))
			continue
		}
		values[p.prefix+bare] = value
	}
	return nil
}

func (c *Controller) reduceMetrics(st *stage) (*metricsreduce.Set, error) {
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
	// A reward function may apply to no row of a call, and its keys may differ.
	if len(partial) > 0 && !st.Method.Expands && st.Method.Function == nil {
		c.warnOnce("partial "+st.Name, fmt.Sprintf("in step %d, only some calls of %s reported %q; each is reduced over those that did", st.pass.step, st.Name, partial))
	}
	return metrics, err
}

// reportMisses counts even where nothing was missed, so that every step has the same keys.
func (st *stage) reportMisses(metrics *metricsreduce.Set) {
	name := strings.TrimPrefix(st.Name, planner.EvaluationPrefix)
	if st.May(pipeline.DropGroup) {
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

func (p *pass) reportDraws(metrics *metricsreduce.Set) {
	prompts := 0
	for _, d := range p.draws {
		prompts += len(d.records)
	}
	metrics.Sum("data/prompts", float64(prompts))
	metrics.Sum("data/rows", float64(prompts*p.Data.SamplesPerPrompt))
	if p.evaluating {
		return
	}
	metrics.Last("data/epochs", float64(p.cursor())/float64(p.Data.Records))
	if p.kept != nil {
		metrics.Sum("data/refills", float64(len(p.draws)-1))
	}
	if p.done && slices.ContainsFunc(p.Stages, func(st planner.Stage) bool { return st.Method.Expands || st.May(pipeline.DropGroup) }) {
		metrics.Sum("data/dropped_prompts", float64(prompts-p.groupsLeft()))
	}
}

// groupsLeft counts the prompts with a row that no stage has dropped.
func (p *pass) groupsLeft() int {
	last := p.sets[len(p.sets)-1]
	left := make(map[batching.GroupID]bool)
	for position, group := range last.Groups {
		kept := true
		for index, st := range p.Stages {
			kept = kept && (!st.May(pipeline.DropGroup) || last.find(index, position).present())
		}
		if kept {
			left[group] = true
		}
	}
	return len(left)
}

// metricsLine returns a line of metrics.jsonl. JSON has no NaN, so that is written as a string.
func (c *Controller) metricsLine(step int64, values map[string]float64) json.RawMessage {
	line := fmt.Appendf(nil, `{"step":%d`, step)
	for _, name := range slices.Sorted(maps.Keys(values)) {
		quoted, _ := json.Marshal(name) // cannot fail for a string
		line = append(append(append(line, ','), quoted...), ':')
		if value := values[name]; math.IsNaN(value) || math.IsInf(value, 0) {
			line = fmt.Appendf(line, `"%v"`, value)
			c.warnOnce("not finite "+name, fmt.Sprintf("the metric %s is %v in step %d", quoted, value, step))
		} else {
			line = strconv.AppendFloat(line, value, 'g', -1, 64)
		}
	}
	return append(line, '}')
}
