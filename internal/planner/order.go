package planner

import (
	"fmt"
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/base/pipefile"
)

// sort adds the edges that no column shows, and puts every stage after all that it waits for.
func (c *flowCompiler) sort() {
	expander := 0
	for i := 1; i < len(c.Stages); i++ {
		// Whatever is listed after a stage that expands works on the new rows.
		c.follow(i, expander)
		for _, edge := range c.Stages[i].Inputs {
			c.follow(i, edge.From)
		}
		if loop := c.LoopOf(i); loop != nil && i > loop.First {
			c.Stages[i].After = []int{i - 1}
		}
		if c.Stages[i].Method.Expands {
			expander = i
		}
	}
	if c.topologicalOrder() == nil {
		return
	}
	c.honourDrops()
	if !c.evaluates() {
		c.orderAroundUpdates()
	}
	if order := c.topologicalOrder(); order != nil {
		c.renumber(order)
	}
}

// honourDrops keeps a dropped group from the updates and filters listed later, even if they read nothing of the stage that drops it.
func (c *flowCompiler) honourDrops() {
	for i := range c.Stages {
		for later := i + 1; later < len(c.Stages) && c.Stages[i].May(pipefile.DropGroup); later++ {
			if stage := c.Stages[later]; (stage.Method.Mutates || stage.Method.Expands || stage.Model == ReportModel && c.evaluates()) && !c.waitsFor(i, later, map[int]bool{}) {
				c.follow(later, i)
			}
		}
	}
}

// follow puts a stage after another. From outside, a loop counts as one stage, which keeps its stages together.
func (c *flowCompiler) follow(stage, before int) {
	ours, theirs := c.LoopOf(stage), c.LoopOf(before)
	if ours != nil && ours == theirs {
		return
	}
	if ours != nil {
		stage = ours.First
	}
	if theirs != nil {
		before = theirs.Last
	}
	c.Stages[stage].After = append(c.Stages[stage].After, before)
}

func (c *flowCompiler) renumber(order []int) {
	stages, origins := c.Stages, c.origins
	c.Stages, c.origins = nil, nil
	for _, old := range order {
		stage := stages[old]
		for i, before := range stage.After {
			stage.After[i] = slices.Index(order, before)
		}
		stage.After = slices.Compact(slices.Sorted(slices.Values(stage.After)))
		for i, edge := range stage.Inputs {
			stage.Inputs[i].From = slices.Index(order, edge.From)
		}
		for _, before := range stage.After {
			if stage.RowsOf = max(stage.RowsOf, c.Stages[before].RowsOf); c.Stages[before].Method.Expands {
				stage.RowsOf = max(stage.RowsOf, before)
			}
		}
		c.Stages, c.origins = append(c.Stages, stage), append(c.origins, origins[old])
	}
	for i, loop := range c.Loops {
		c.Loops[i].First, c.Loops[i].Last = slices.Index(order, loop.First), slices.Index(order, loop.Last)
	}
}

// orderAroundUpdates settles which version of a training model each stage
// sees. Those listed after the update see its result, unless it needs theirs.
func (c *flowCompiler) orderAroundUpdates() {
	for i := range c.Stages {
		model := c.plan.Model(c.Stages[i].Model)
		if sampler := c.plan.Model(c.Stages[i].Sampler()); sampler.OwnChannel {
			// Those weights exist only in the trainer, so they must be used before it moves on.
			c.follow(c.updatesOf(sampler.WeightsFrom)[0], i)
		}
		if !model.Trains || c.Stages[i].Method.Mutates {
			continue
		}
		update := c.updatesOf(model.Name)[0]
		if c.waitsFor(i, update, map[int]bool{}) || i > update && !c.waitsFor(update, i, map[int]bool{}) {
			c.Stages[i].Updated = true
			c.follow(i, update)
		} else {
			c.follow(update, i)
		}
	}
}

func (c *flowCompiler) waitsFor(stage, other int, seen map[int]bool) bool {
	if seen[stage] {
		return false
	}
	seen[stage] = true
	return slices.ContainsFunc(c.Stages[stage].After, func(before int) bool { return before == other || c.waitsFor(before, other, seen) })
}

// topologicalOrder keeps to the file's order where it can. It returns nil after reporting a cycle.
func (c *flowCompiler) topologicalOrder() []int {
	var order, path []int
	var visit func(stage int) bool
	visit = func(stage int) bool {
		if at := slices.Index(path, stage); at >= 0 {
			c.reportCycle(append(path[at:], stage))
			return false
		}
		if slices.Contains(order, stage) {
			return true
		}
		path = append(path, stage)
		for _, before := range c.Stages[stage].After {
			if !visit(before) {
				return false
			}
		}
		path, order = path[:len(path)-1], append(order, stage)
		return true
	}
	for stage := range c.Stages {
		if !visit(stage) {
			return nil
		}
	}
	return order
}

func (c *flowCompiler) reportCycle(cycle []int) {
	var links []string
	for i, index := range cycle[:len(cycle)-1] {
		stage, before := c.Stages[index], c.Stages[cycle[i+1]]
		link := fmt.Sprintf("%s must follow %s", stage.Name, before.Name)
		if at := slices.IndexFunc(stage.Inputs, func(e Edge) bool { return e.From == cycle[i+1] }); at >= 0 {
			link = fmt.Sprintf("%s reads %q from %s", stage.Name, stage.Inputs[at].Column, before.Name)
		}
		links = append(links, link)
	}
	c.stageErrorf(cycle[0], "call", "the flow has a cycle: %s; rename a column with `inputs` or `outputs` to break it", strings.Join(links, ", and "))
}
