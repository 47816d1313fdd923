package planner

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/suggest"
)

// producer is a stage that writes a pipeline column, and the column as it declares it.
type producer struct {
	stage  int
	column spec.Column
	turns  Turns
}

// columns knows where each of a flow's columns can come from.
type columns struct {
	// writers are in the file's order. All but a column's first are in loops.
	writers map[string][]producer
	data    map[string]spec.Column
}

func (c columns) names() []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(c.writers)), maps.Keys(c.data))
	slices.Sort(names)
	return slices.Compact(names)
}

// connect finds where each stage's inputs come from: another stage, or else the data.
func (c *flowCompiler) connect() {
	if c.findWriters(); len(c.errs) > 0 {
		return
	}
	if err := c.inspectData(); err != nil {
		c.errs = append(c.errs, err)
		return
	}
	for i := 1; i < len(c.Stages); i++ {
		c.settlePreferences(i)
	}
	c.planExtras()
	for i := 1; i < len(c.Stages); i++ {
		c.connectInputs(i)
		c.planBalance(i)
		c.planDefaults(i)
		if first := c.origins[i].showsFrom; first > 0 {
			c.connectExtras(i, first)
		}
	}
	c.chooseSummaries()
}

func (c *flowCompiler) findWriters() {
	writers := make(map[string][]producer)
	for i, stage := range c.Stages {
		for _, column := range stage.Method.Outputs {
			name := stage.Outputs[column.Name]
			if earlier := writers[name]; len(earlier) > 0 && c.LoopOf(i) == nil {
				own := column.Name
				if own == rewardColumn {
					own = cmp.Or(c.origins[i].part, own)
				}
				c.stageErrorf(i, "call", "%s writes the column %q, and so does %s; rename one, as in `outputs: {%s: %s_%s}`",
					stage.Name, name, c.Stages[earlier[0].stage].Name, own, stage.Model, column.Name)
			}
			writers[name] = append(writers[name], producer{stage: i, column: column})
		}
	}
	sampler := slices.IndexFunc(c.Stages[1:], func(s Stage) bool { return c.plan.Model(s.Sampler()).WeightsFrom != "" }) + 1
	if sampler > 0 && writers[WeightVersionColumn] == nil && c.Stages[sampler].Outputs[WeightVersionColumn] == "" {
		c.Stages[sampler].Versioned = true
		writers[WeightVersionColumn] = []producer{{stage: sampler, column: spec.Column{Name: WeightVersionColumn, Type: batching.Type{Kind: batching.Dense, DType: batching.I64}}}}
	}
	c.columns = columns{writers: writers, data: map[string]spec.Column{}}
}

// producersOf returns whom a stage reads a column from, where stage 0 is the data, whether or not that has
// it. There are two if a loop carries the column: the first turn's producer, and then the later turns'.
func (c *flowCompiler) producersOf(name string, reader int) []producer {
	writers := slices.DeleteFunc(slices.Clone(c.columns.writers[name]), func(writer producer) bool {
		return c.isBeside(writer.stage, reader) || writer.stage == reader && c.Stages[reader].Uses != nil // an agent may begin from the data's messages
	})
	latestBefore := func(stage int) producer {
		for _, writer := range slices.Backward(writers) {
			if writer.stage < stage {
				return writer
			}
		}
		if len(writers) > 0 && c.LoopOf(writers[0].stage) == nil {
			return writers[0]
		}
		return producer{column: c.columns.data[name]}
	}
	from := latestBefore(reader)
	if loop := c.LoopOf(reader); loop != nil && c.LoopOf(from.stage) != loop {
		if carried := latestBefore(loop.Last + 1); c.LoopOf(carried.stage) == loop {
			from.turns, carried.turns = FirstTurn, LaterTurns
			return []producer{from, carried}
		}
	}
	return []producer{from}
}

func (p producer) exists() bool { return p.column.Name != "" }

// inspectData adds the reader. It delivers each column in the type that the first stage to read it declares.
func (c *flowCompiler) inspectData() error {
	wanted, all := []spec.Column{}, false
	for i, stage := range c.Stages {
		all = all || stage.Method.Takes == spec.AnyColumns
		for _, input := range stage.Method.Inputs {
			column, fromData := c.wantedFor(i, input)
			isWanted := slices.ContainsFunc(wanted, func(other spec.Column) bool { return other.Name == column.Name && other.Prefers == column.Prefers })
			if fromData && (column.Holds != "" || !isWanted) {
				wanted = append(wanted, column)
			}
		}
	}
	config := c.readerConfig()
	config["columns"], config["all_columns"] = wanted, all
	reader := builtinModel(c.Stages[0].Model, "data-reader", config)
	data, err := c.Inspect(reader)
	c.pinData(data, config)
	reader.Config = objectJSON(config)
	c.plan.Models = append(c.plan.Models, reader)
	for _, column := range data.Columns {
		c.columns.data[column.Name] = column
	}
	return err
}

func (c *flowCompiler) connectInputs(index int) {
	stage := &c.Stages[index]
	for _, input := range stage.Method.Inputs {
		name := renamed(c.origins[index].Inputs, input.Name)
		producers := c.producersOf(name, index)
		// An optional input that the file renames is meant to be there.
		mayLack := input.Optional && (name == input.Name || name == c.origins[index].fallbacks[input.Name] || len(producers) > 1 || stage.Model == ReportModel)
		for _, from := range producers {
			switch {
			case !from.exists() && mayLack:
			case !from.exists():
				c.reportMissing(index, input, name, from.turns)
			case !input.Accepts(from.column):
				c.stageErrorf(index, "call", "%s reads the column %q as %s, but %s gives it as %s; change one of the two",
					stage.Name, name, input.Type, c.Stages[from.stage].Name, from.column.Type)
			default:
				stage.Inputs = append(stage.Inputs, from.edge(input.Name, name))
			}
		}
	}
	if stage.Method.Takes != spec.AnyColumns {
		return
	}
	offered := c.offeredTo(index)
	for _, name := range c.columns.names() {
		isRead := stage.Method.Function != nil && slices.Contains(stage.Method.Function.Reads, name)
		if slices.ContainsFunc(stage.Inputs, func(e Edge) bool { return e.Name == name || e.Column == name && !isRead }) {
			continue
		}
		for _, from := range c.producersOf(name, index) {
			if from.exists() && offered(from.stage) && (from.stage < index || from.turns == LaterTurns) {
				stage.Inputs = append(stage.Inputs, from.edge(name, name))
			}
		}
	}
}

func (p producer) edge(name, column string) Edge {
	return Edge{Name: name, Column: column, From: p.stage, Stored: p.column.Name, Turns: p.turns}
}

func (c *flowCompiler) reportMissing(index int, input spec.Column, name string, turns Turns) {
	stage := c.Stages[index]
	others := slices.DeleteFunc(c.columns.names(), func(other string) bool { return other == name || c.producersOf(other, index)[0].stage == index })
	hint := cmp.Or(suggest.Hint(name, others), "add it to the data")
	if len(c.functions(1, index)) > 0 {
		hint += fmt.Sprintf("; if a reward function returns it, give that stage `outputs: {%s: %[1]s}`", name)
	}
	switch {
	case stage.Model == ReportModel:
		c.stageErrorf(index, "call", "metrics are to be reported by the column %q, which %s does not have; %s", name, c.Data.Path, hint)
	case turns == FirstTurn:
		c.stageErrorf(index, "call", "%s reads the column %q, which does not exist in its first turn; give it a first value in %s or in an earlier stage, or make the input optional",
			stage.Name, name, c.Data.Path)
	case len(c.columns.writers[name]) > 0 && c.isBeside(c.columns.writers[name][0].stage, index):
		c.stageErrorf(index, "call", "%s reads the column %q, which %s does not have, and one model's rewards do not see each other's; make the one that writes it a model and stage of its own",
			stage.Name, name, c.Data.Path)
	case len(c.columns.writers[name]) > 0:
		c.stageErrorf(index, "call", "%s reads the column %q, which only a repeat below it writes; list it after that", stage.Name, name)
	default:
		c.stageErrorf(index, "call", "%s reads the column %q, which no stage writes and %s does not have; %s (to read it under another name, add `inputs: {%s: COLUMN}`)",
			stage.Name, name, c.Data.Path, hint, input.Name)
	}
}

// planBalance turns balance_by, which has the pipeline's column names, into the method's.
func (c *flowCompiler) planBalance(index int) {
	stage, by := &c.Stages[index], c.origins[index].BalanceBy
	var sized []string
	for _, edge := range stage.Inputs {
		at := slices.IndexFunc(stage.Method.Inputs, func(input spec.Column) bool { return input.Name == edge.Name })
		if at >= 0 && stage.Method.Inputs[at].Kind == batching.Dense || slices.Contains(sized, edge.Column) {
			continue
		}
		if sized = append(sized, edge.Column); slices.Contains(by, edge.Column) {
			stage.Route.By = append(stage.Route.By, edge.Name)
		}
	}
	for _, name := range by {
		if !slices.Contains(sized, name) {
			c.stageErrorf(index, "balance_by", "%q is not an input of %s whose rows differ in length; %s", name, stage.Name, cmp.Or(suggest.Hint(name, sized), "it has none"))
		}
	}
	if stage.MicroBatchTokens > 0 && len(sized) == 0 {
		c.stageErrorf(index, "micro_batch_tokens", "%s reads no column whose rows differ in length; use micro_batch_rows", stage.Name)
	}
}
