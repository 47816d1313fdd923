package controller

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/base/suggest"
	"github.com/callboard/callboard/internal/head/controller/flow"
	"github.com/callboard/callboard/internal/run/history"
	"github.com/callboard/callboard/internal/run/runfolder"
	"github.com/callboard/callboard/metricsreduce"
)

// maxMisses is how many steps may lack a goal's metric before its name is taken for a mistake. A step may have no rows left.
const maxMisses = 10

const bestKey, stopKey = "checkpoint.best", "stop_when.metric"

// awaitsVerdict reports whether a step's metrics may yet have it saved, or end the run. Trainers stay at that step until then.
func (c *Controller) awaitsVerdict(step int64) bool {
	return step > c.run.Step && slices.ContainsFunc([]pipefile.Goal{c.plan.Best, c.plan.Stop}, func(goal pipefile.Goal) bool {
		return goal.Metric != "" && (!goal.Evaluated() || c.plan.Evaluation.Follows(step))
	})
}

func (c *Controller) stand(standing history.Standing) {
	c.standing, c.stopsFor = standing, standing.Stops(c.plan.StopWhen)
}

// standingAfter takes in the metrics of the step that is committed next.
func (c *Controller) standingAfter(s *step, values map[string]float64) history.Standing {
	next := c.standing
	next.Best, next.Stop, next.Unevaluated = next.Best.After(s.number, values), next.Stop.After(s.number, values), nil
	return next
}

// expect returns a message once it is clear that a goal's metric does not exist. Only the actors know what they will report.
func (c *Controller) expect(key string, t *history.Track, s *step, values map[string]float64) (mistake string) {
	if t.Metric == "" || t.Seen() || t.Evaluated() && !s.evaluates() || !t.Evaluated() && s.before != nil {
		return ""
	}
	if t.Missed++; t.Evaluated() || t.Missed >= maxMisses || s.number == c.finalStep() {
		return noSuchMetric(key, *t, values)
	}
	return ""
}

func noSuchMetric(key string, t history.Track, values map[string]float64) string {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(values)), func(name string) bool { return strings.HasPrefix(name, pipefile.BaselineMetrics) })
	return fmt.Sprintf("%s: no step has had the metric %q, so change that key; %s", key, t.Metric, suggest.Hint(t.Metric, names))
}

// failForUnseenGoal keeps a run that is resumed after its last step from succeeding with such a mistake.
func (c *Controller) failForUnseenGoal() {
	for i, t := range []history.Track{c.standing.Best, c.standing.Stop} {
		if t.Missed > 0 && !t.Seen() {
			c.failForGoal(noSuchMetric([]string{bestKey, stopKey}[i], t, runfolder.LastScalars(c.run.Metrics)))
		}
	}
}

func (c *Controller) failForGoal(mistake string) {
	c.windUp(history.Outcome{State: history.Failed, Invalid: true, Cause: history.Cause{Message: mistake}})
}

// addToTotals returns the totals of all steps, with one more. There are none if an earlier step was left out.
func (c *Controller) addToTotals(s *step) json.RawMessage {
	if c.plan.Trains() || s.before != nil || s.number > 1 && c.standing.Totals == nil || !c.cluster.WindsUp(c.run) {
		return c.standing.Totals
	}
	if c.totals == nil {
		c.totals = readTotals(c.standing)
	}
	_ = c.totals.Merge("", s.own.Metrics) // it takes all but a metric that has changed its reducer
	text, _ := c.totals.MarshalJSON()     // which cannot fail
	return text
}

func readTotals(standing history.Standing) *metricsreduce.Set {
	var totals metricsreduce.Set
	_ = totals.UnmarshalJSON(standing.Totals) // it stays empty if there are none
	return &totals
}

// results returns a finished run's figures: those over all of its rows if it trains nothing, and those of its last evaluation.
func (c *Controller) results() json.RawMessage {
	values := map[string]float64{}
	flow.AddValues(values, "", readTotals(c.run.Standing), c.warnOnce)
	for name, value := range runfolder.LastScalars(c.run.Metrics) {
		if strings.HasPrefix(name, pipefile.EvaluationMetrics) || c.plan.OnlyEvaluates() {
			values[name] = value
		}
	}
	if len(values) == 0 || !c.cluster.WindsUp(c.run) {
		return nil
	}
	return c.appendMetrics([]byte("{"), c.run.Step, values)
}
