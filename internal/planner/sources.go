package planner

import (
	"fmt"
	"maps"
	"slices"

	"github.com/callboard/callboard/actor/spec"
)

// maxSourceMetrics keeps those of all sources well within what a step's metrics may hold.
const maxSourceMetrics = 4096

// addSourceReports has a step's columns summed up for each data source, where the data names a few. It follows sort.
//
// A column is reported on the rows that it was computed for, as its overall metrics are. So there is a
// stage for each set of rows: the rewards before a filter, for one, include those that it drops.
func (c *flowCompiler) addSourceReports() {
	if c.sources == 0 {
		return
	}
	edges := c.summarizedEdges()
	order := make([]int, len(c.Stages))
	for i := range order {
		order[i] = i
	}
	for _, rowsOf := range slices.Sorted(maps.Keys(edges)) {
		index, name := len(c.Stages), "sources"
		for n := 2; slices.ContainsFunc(c.Stages, func(s Stage) bool { return s.Name == name }); n++ {
			name = fmt.Sprintf("sources#%d", n)
		}
		c.addReportStage(name, spec.Method{Name: "by_source", Takes: spec.Columns})
		stage := &c.Stages[index]
		stage.Args = objectJSON(map[string]any{"most": maxSourceMetrics / c.sources / len(edges)})
		stage.Inputs = slices.Concat(edges[rowsOf], []Edge{{Name: sourceInput, Column: defaultSourceColumn, Stored: defaultSourceColumn}})
		for _, edge := range stage.Inputs {
			c.follow(index, edge.From)
		}
		order = slices.Insert(order, slices.Index(order, slices.Max(stage.After))+1, index)
	}
	c.renumber(order)
}

// summarizedEdges returns each column that has a summary, from its last writer, by the stage that made its rows.
func (c *flowCompiler) summarizedEdges() map[int][]Edge {
	last := map[string]Edge{}
	for i, stage := range c.Stages {
		if stage.Model == ReportModel {
			continue
		}
		for _, column := range stage.Method.Outputs {
			if name := stage.Outputs[column.Name]; hasSummary(column) || stage.Method.Function != nil && !stage.records(column.Name) {
				last[name] = Edge{Name: name, Column: name, From: i, Stored: column.Name}
			}
		}
		if name := spec.Extras + stage.Name; stage.Method.Function != nil {
			last[name] = Edge{Name: name, Column: name, From: i, Stored: spec.Extras}
		}
	}
	edges := map[int][]Edge{}
	for _, name := range slices.Sorted(maps.Keys(last)) {
		rowsOf := last[name].From
		if !c.Stages[rowsOf].Method.Expands {
			rowsOf = c.Stages[rowsOf].RowsOf
		}
		edges[rowsOf] = append(edges[rowsOf], last[name])
	}
	return edges
}
