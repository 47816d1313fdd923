package controller

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/wire"
	"github.com/callboard/callboard/internal/wire/rpc"
	"github.com/callboard/callboard/metricsreduce"
	"github.com/callboard/callboard/pipeline"
)

// stage is one stage of one step: it joins views into its input, deals that out
// as tasks, and gathers their results into its output.
type stage struct {
	*pipeline.PlannedStage
	index int
	step  *step

	opened, done bool
	input        *batching.View
	tasks        []*task
	// output is nil if the stage has no rows or no columns.
	output  *batching.View
	metrics *metricsreduce.Set
	// A stage that makes rows has them in born, and their parents' places in its input.
	born    batching.Rows
	parents []int
}

func (c *Controller) advanceStage(st *stage) error {
	if st.done || slices.ContainsFunc(st.After, func(before int) bool { return !st.step.stages[before].done }) {
		return nil
	}
	if !st.opened {
		st.opened = true
		if err := c.open(st); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(st.tasks, func(t *task) bool { return !t.finished }) {
		return nil
	}
	st.done = true
	if st.index == 0 {
		return st.gatherData(c.plan.Data.SamplesPerPrompt)
	}
	shards := st.answeredShards()
	return errors.Join(st.gather(shards), c.stampVersion(st), c.reduceMetrics(st, shards))
}

func (c *Controller) open(st *stage) (err error) {
	if st.index == 0 {
		st.tasks = []*task{newReadTask(st)}
		return nil
	}
	if st.input, err = st.join(); err != nil {
		return err
	}
	dealt, err := batching.Assign(st.input, st.Route, c.plan.Parts(st.PlannedStage))
	if err != nil {
		return err
	}
	model := c.plan.Model(st.Model)
	switch {
	case model.Collective && (st.input.Len() > 0 || st.Method.Mutates):
		st.tasks = []*task{newTask(st, 0, append(dealt, make([][]int, model.Replicas-len(dealt))...))}
	case !model.Collective:
		for replica, rows := range dealt {
			if len(rows) > 0 {
				st.tasks = append(st.tasks, newTask(st, replica, [][]int{rows}))
			}
		}
	}
	return nil
}

// join returns the stage's rows with the columns that it reads, matched by row id.
func (st *stage) join() (*batching.View, error) {
	rows := st.step.stages[st.RowsOf].born
	input, err := batching.NewView(batching.Segment{}, rows, nil)
	if err != nil || rows.Len() == 0 {
		return input, err
	}
	for _, before := range st.After {
		columns := make(map[string]string)
		for _, edge := range st.Inputs {
			if edge.From == before {
				columns[edge.Name] = edge.Stored
			}
		}
		if len(columns) == 0 {
			continue
		}
		source := st.step.stages[before]
		output, err := source.outputFor(st.RowsOf)
		if err == nil {
			input, err = input.Join(output, columns)
		}
		if err != nil {
			return nil, fmt.Errorf("reading the output of %s: %w", source.Name, err)
		}
	}
	return input, nil
}

// outputFor returns the stage's output for the rows that maker made, which inherit their ancestors' columns.
func (st *stage) outputFor(maker int) (*batching.View, error) {
	if st.output == nil {
		return nil, errors.New("it returned no columns")
	}
	if maker == st.index || maker == st.RowsOf && !st.Method.Expands {
		return st.output, nil
	}
	expander := st.step.stages[maker]
	ancestors, err := st.outputFor(expander.RowsOf)
	if err != nil {
		return nil, err
	}
	return ancestors.Inherit(expander.parents, expander.born)
}

func (st *stage) gatherData(samplesPerPrompt int) error {
	prompts, err := viewOf(st.tasks[0].shards[0].result, batching.NumberedRows(len(st.step.records)))
	if err != nil {
		return err
	}
	st.born, st.parents = st.step.samples(samplesPerPrompt)
	st.output, err = prompts.Inherit(st.parents, st.born)
	return err
}

func viewOf(result *rpc.Result, rows batching.Rows) (*batching.View, error) {
	if len(result.GetFrames()) != 1 {
		return nil, errors.New("it returned no batch")
	}
	frame := result.Frames[0]
	return frame.View(frame.Frame.GetSegment().Decode(), rows)
}

// answeredShards returns those whose results count: no filler, and one of a broadcast.
func (st *stage) answeredShards() (shards []*shard) {
	for _, t := range st.tasks {
		for _, s := range t.shards {
			if !s.filler && (st.Route.Kind != batching.Broadcast || len(shards) == 0) {
				shards = append(shards, s)
			}
		}
	}
	return shards
}

// gather puts the shards' outputs back in the order of the input, whatever the route.
func (st *stage) gather(shards []*shard) (err error) {
	if len(st.Method.Outputs) == 0 && !st.Method.Expands {
		return nil
	}
	var parts []*batching.View
	for _, s := range shards {
		rows := s.view.Rows()
		if st.Method.Expands {
			parents := wire.Ints(s.result.Parents)
			if slices.ContainsFunc(parents, func(parent int) bool { return parent >= rows.Len() }) {
				return fmt.Errorf("it named a parent outside its %d rows", rows.Len())
			}
			for _, parent := range parents {
				st.parents = append(st.parents, s.positions[parent])
			}
			rows = rows.Expand(parents)
		}
		if rows.Len() == 0 {
			continue
		}
		part, err := viewOf(s.result, rows)
		if err != nil {
			return err
		}
		parts = append(parts, part)
	}
	order := st.input.Rows()
	if st.Method.Expands {
		slices.SortStableFunc(st.parents, cmp.Compare)
		st.born = order.Expand(st.parents)
		order = st.born
	}
	if len(parts) > 0 {
		st.output, err = batching.Gather(order, parts...)
	}
	return err
}

// reduceMetrics merges in the order of the shards, so that timing cannot change a sum.
func (c *Controller) reduceMetrics(st *stage, shards []*shard) (err error) {
	parts := make([]*metricsreduce.Set, len(shards))
	for i, s := range shards {
		if parts[i] = new(metricsreduce.Set); len(s.result.GetMetrics()) > 0 {
			if err := parts[i].UnmarshalJSON(s.result.Metrics); err != nil {
				return err
			}
		}
	}
	var partial []string
	if st.metrics, partial, err = metricsreduce.Reduce(parts); len(partial) > 0 && !st.Method.Expands {
		c.warnOnce("partial "+st.Name, fmt.Sprintf("in step %d, only some replicas of %s reported %q; each is reduced over those that did", st.step.number, st.Name, partial))
	}
	return err
}
