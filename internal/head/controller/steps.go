package controller

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/wire/rpc"
	"github.com/callboard/callboard/metricsreduce"
)

// step is one that is in flight.
type step struct {
	number int64
	draw
	stages []*stage
}

func (s *step) done() bool {
	return !slices.ContainsFunc(s.stages, func(st *stage) bool { return !st.done })
}

// lastStep returns the step past which no work may begin.
func (c *Controller) lastStep() int64 {
	if c.pauseAt >= 0 {
		return c.pauseAt
	}
	return c.plan.Steps
}

// advanceSteps keeps the window of steps full, moves their stages along, and commits those that are done.
func (c *Controller) advanceSteps() {
	c.steps = slices.DeleteFunc(c.steps, func(s *step) bool { return s.number <= c.run.Step })
	c.announceCommit()
	// One step more than staleness needs lets a commit overlap the next step.
	for next := c.run.Step + int64(len(c.steps)) + 1; next <= min(c.run.Step+c.plan.MaxStaleness+2, c.lastStep()); next++ {
		cursor := c.run.Cursor
		if len(c.steps) > 0 {
			cursor = c.steps[len(c.steps)-1].cursor
		}
		s := &step{number: next, draw: drawPrompts(c.plan, cursor)}
		for i := range c.plan.Stages {
			s.stages = append(s.stages, &stage{PlannedStage: &c.plan.Stages[i], index: i, step: s})
		}
		c.steps = append(c.steps, s)
	}
	for _, s := range c.steps {
		for _, st := range s.stages {
			if err := c.advanceStage(st); err != nil {
				c.failRun(state.Cause{Message: fmt.Sprintf("%s of step %d: %v", st.Name, s.number, err)})
				return
			}
		}
		if s.number == c.proposed+1 && s.number <= c.lastStep() && s.done() && !c.owesCheckpoint(s.number-1) {
			c.commit(s)
		}
	}
}

// announceCommit lets workers free the results of committed steps.
func (c *Controller) announceCommit() {
	if c.announced == c.run.Step {
		return
	}
	c.announced = c.run.Step
	for _, node := range c.run.Nodes {
		if c.fenced[node] {
			c.send(node, &rpc.Request{Order: &rpc.Request_Committed{Committed: c.run.Step}}, nil)
		}
	}
}

func (c *Controller) commit(s *step) {
	var merged metricsreduce.Set
	for _, st := range s.stages {
		if err := merged.Merge("", st.metrics); err != nil {
			c.failRun(state.Cause{Message: fmt.Sprintf("the metrics of %s in step %d: %v", st.Name, s.number, err)})
			return
		}
	}
	values := merged.Values()
	values["data/prompts"] = float64(len(s.records))
	values["data/rows"] = float64(s.stages[0].born.Len())
	values["data/epochs"] = float64(s.cursor) / float64(c.plan.Data.Records)

	commit := &state.Commit{Step: s.number, Cursor: s.cursor, Metrics: c.metricsLine(s.number, values)}
	for _, g := range c.groups {
		if g.phase != ready {
			commit.Down = append(commit.Down, g.index)
		}
	}
	c.proposed = s.number
	c.propose(state.Command{Commit: commit})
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
