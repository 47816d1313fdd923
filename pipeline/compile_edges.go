package pipeline

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/suggest"
)

// producer is the stage that writes a pipeline column, and the column as it declares it.
type producer struct {
	stage  int
	column spec.Column
}

// connect finds where each stage's inputs come from: another stage, or else the data.
func (c *compiler) connect(facts Facts) {
	producers := c.findProducers()
	if len(c.errs) > 0 {
		return
	}
	data, err := c.inspectData(facts, producers)
	if err != nil {
		c.errs = append(c.errs, err)
		return
	}
	for _, column := range data.Columns {
		if _, computed := producers[column.Name]; !computed {
			producers[column.Name] = producer{column: column}
		}
	}
	for i := 1; i < len(c.plan.Stages); i++ {
		c.connectInputs(i, producers)
		c.planBalance(i)
	}
}

func (c *compiler) findProducers() map[string]producer {
	producers := make(map[string]producer)
	for i, stage := range c.plan.Stages {
		for _, column := range stage.Method.Outputs {
			name := stage.Outputs[column.Name]
			if first, taken := producers[name]; taken {
				c.errorf(stageKey(i, "call"), "%s writes the column %q, and so does %s; rename one, as in `outputs: {%s: %s_%s}`",
					stage.Name, name, c.plan.Stages[first.stage].Name, column.Name, stage.Model, column.Name)
			}
			producers[name] = producer{stage: i, column: column}
		}
	}
	sampler := slices.IndexFunc(c.plan.Stages[1:], func(s PlannedStage) bool { return c.plan.Model(s.Model).WeightsFrom != "" }) + 1
	if _, taken := producers[WeightVersionColumn]; sampler > 0 && !taken && c.plan.Stages[sampler].Outputs[WeightVersionColumn] == "" {
		c.plan.Stages[sampler].Versioned = true
		producers[WeightVersionColumn] = producer{stage: sampler, column: spec.Column{Name: WeightVersionColumn, Type: batching.Type{Kind: batching.Dense, DType: batching.I64}}}
	}
	return producers
}

func (c *compiler) inputRenames(stage int) map[string]string {
	if stage > len(c.file.Flow) {
		return nil
	}
	return c.file.Flow[stage-1].Inputs
}

// inspectData adds the reader. It delivers each column in the type that the first stage to read it declares.
func (c *compiler) inspectData(facts Facts, producers map[string]producer) (Dataset, error) {
	wanted, all := []spec.Column{}, false
	for i, stage := range c.plan.Stages {
		all = all || stage.Method.Takes == spec.AnyColumns
		for _, column := range stage.Method.Inputs {
			column.Name = renamed(c.inputRenames(i), column.Name)
			if _, computed := producers[column.Name]; !computed && !slices.Contains(columnNames(wanted), column.Name) {
				wanted = append(wanted, column)
			}
		}
	}
	reader := builtinModel(readerModel, "data-reader", map[string]any{"path": c.file.Data.Path, "columns": wanted, "all_columns": all})
	data, err := facts.Inspect(reader)
	if err != nil {
		return Dataset{}, err
	}
	c.plan.Models = append(c.plan.Models, reader)
	planned := &c.plan.Data
	if planned.Records = data.Records; planned.OnePass {
		c.plan.Steps = (data.Records + planned.PromptsPerStep - 1) / planned.PromptsPerStep
	}
	return data, nil
}

func (c *compiler) connectInputs(index int, producers map[string]producer) {
	stage := &c.plan.Stages[index]
	renames := c.inputRenames(index)
	for _, input := range stage.Method.Inputs {
		name := renamed(renames, input.Name)
		from, found := producers[name]
		switch key := stageKey(index, "call"); {
		case !found && input.Optional && renames[input.Name] == "":
		case !found:
			others := slices.DeleteFunc(slices.Sorted(maps.Keys(producers)), func(other string) bool { return producers[other].stage == index })
			c.errorf(key, "%s reads the column %q, which no stage writes and %s does not have; %s (to read it under another name, add `inputs: {%s: COLUMN}`)",
				stage.Name, name, c.file.Data.Path, cmp.Or(suggest.Hint(name, others), "add it to the data"), input.Name)
		case !input.Accepts(from.column):
			c.errorf(key, "%s reads the column %q as %s, but %s gives it as %s; change one of the two",
				stage.Name, name, input.Type, c.plan.Stages[from.stage].Name, from.column.Type)
		default:
			stage.Inputs = append(stage.Inputs, Edge{Name: input.Name, Column: name, From: from.stage, Stored: from.column.Name})
		}
	}
	if stage.Method.Takes != spec.AnyColumns {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(producers)) {
		from := producers[name]
		if from.stage < index && !slices.ContainsFunc(stage.Inputs, func(e Edge) bool { return e.Name == name || e.Column == name }) {
			stage.Inputs = append(stage.Inputs, Edge{Name: name, Column: name, From: from.stage, Stored: from.column.Name})
		}
	}
}

// planBalance turns balance_by, which has the pipeline's column names, into the method's.
func (c *compiler) planBalance(index int) {
	if index > len(c.file.Flow) {
		return
	}
	stage := &c.plan.Stages[index]
	var sized []string
	for _, edge := range stage.Inputs {
		at := slices.IndexFunc(stage.Method.Inputs, func(input spec.Column) bool { return input.Name == edge.Name })
		if at >= 0 && stage.Method.Inputs[at].Kind == batching.Dense {
			continue
		}
		if sized = append(sized, edge.Column); slices.Contains(c.file.Flow[index-1].BalanceBy, edge.Column) {
			stage.Route.By = append(stage.Route.By, edge.Name)
		}
	}
	for _, name := range c.file.Flow[index-1].BalanceBy {
		if !slices.Contains(sized, name) {
			c.errorf(stageKey(index, "balance_by"), "%q is not an input of %s whose rows differ in length; %s", name, stage.Name, cmp.Or(suggest.Hint(name, sized), "it has none"))
		}
	}
}

// sort adds the edges that no column shows, and puts every stage after all that it waits for.
func (c *compiler) sort(Facts) {
	stages := c.plan.Stages
	expander := 0
	for i := 1; i < len(stages); i++ {
		// Whatever is listed after a stage that expands works on the new rows.
		stages[i].After = append(stages[i].After, expander)
		for _, edge := range stages[i].Inputs {
			stages[i].After = append(stages[i].After, edge.From)
		}
		if stages[i].Method.Expands {
			expander = i
		}
	}
	if c.topologicalOrder() == nil {
		return
	}
	c.orderAroundUpdates()
	order := c.topologicalOrder()
	c.plan.Stages = nil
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
			if stage.RowsOf = max(stage.RowsOf, c.plan.Stages[before].RowsOf); c.plan.Stages[before].Method.Expands {
				stage.RowsOf = max(stage.RowsOf, before)
			}
		}
		c.plan.Stages = append(c.plan.Stages, stage)
	}
}

// orderAroundUpdates settles which version of a training model each stage
// sees. Those listed after the update see its result, unless it needs theirs.
func (c *compiler) orderAroundUpdates() {
	stages := c.plan.Stages
	for i := range stages {
		model := c.plan.Model(stages[i].Model)
		if model.OwnChannel {
			// Those weights exist only in the trainer, so they must be used before it moves on.
			update := c.updatesOf(model.WeightsFrom)[0]
			stages[update].After = append(stages[update].After, i)
		}
		if !model.Trains || stages[i].Method.Mutates {
			continue
		}
		update := c.updatesOf(model.Name)[0]
		if c.waitsFor(i, update, map[int]bool{}) || i > update && !c.waitsFor(update, i, map[int]bool{}) {
			stages[i].Updated, stages[i].After = true, append(stages[i].After, update)
		} else {
			stages[update].After = append(stages[update].After, i)
		}
	}
}

func (c *compiler) waitsFor(stage, other int, seen map[int]bool) bool {
	if seen[stage] {
		return false
	}
	seen[stage] = true
	return slices.ContainsFunc(c.plan.Stages[stage].After, func(before int) bool { return before == other || c.waitsFor(before, other, seen) })
}

// topologicalOrder keeps to the file's order where it can. It returns nil after reporting a cycle.
func (c *compiler) topologicalOrder() []int {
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
		for _, before := range c.plan.Stages[stage].After {
			if !visit(before) {
				return false
			}
		}
		path, order = path[:len(path)-1], append(order, stage)
		return true
	}
	for stage := range c.plan.Stages {
		if !visit(stage) {
			return nil
		}
	}
	return order
}

func (c *compiler) reportCycle(cycle []int) {
	var links []string
	for i, index := range cycle[:len(cycle)-1] {
		stage, before := c.plan.Stages[index], c.plan.Stages[cycle[i+1]]
		link := fmt.Sprintf("%s must follow %s", stage.Name, before.Name)
		if at := slices.IndexFunc(stage.Inputs, func(e Edge) bool { return e.From == cycle[i+1] }); at >= 0 {
			link = fmt.Sprintf("%s reads %q from %s", stage.Name, stage.Inputs[at].Column, before.Name)
		}
		links = append(links, link)
	}
	c.errorf(stageKey(cycle[0], "call"), "the flow has a cycle: %s; rename a column with `inputs` or `outputs` to break it", strings.Join(links, ", and "))
}
