package pipeline

import (
	"cmp"
	"slices"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
)

// A worker sums up the columns of each call. That cannot tell a row's last turn
// or its data source, so a stage of the plan's own reports what depends on those.

const (
	defaultSourceColumn = "data_source"
	// sourceInput is what the built-in actor "report" calls that column.
	sourceInput = "__source__"
)

// addReport adds a stage that sums up the columns of the stages from first on.
func (c *flowCompiler) addReport(name string, first int) {
	method := spec.Method{Name: "report", Takes: spec.Columns}
	for _, stage := range c.Stages[first:] {
		for _, column := range stage.Method.Outputs {
			name := stage.Outputs[column.Name]
			if hasSummary(column) && !slices.Contains(columnNames(method.Inputs), name) {
				method.Inputs = append(method.Inputs, spec.Column{Name: name})
			}
		}
	}
	if c.plan.Model(ReportModel) == nil {
		c.plan.Models = append(c.plan.Models, builtinModel(ReportModel, "report", nil))
	}
	c.addBuiltin(name, ReportModel, method)
}

func hasSummary(column spec.Column) bool {
	return column.Kind == "" || column.Kind == batching.Dense && len(column.Shape) <= 1 || column.Kind == batching.Ragged && !column.DType.IsFloat()
}

func (c *flowCompiler) addEvaluationReport() {
	c.addReport("report", 1)
	last, by := len(c.Stages)-1, c.file.Evaluation.By
	report := &c.Stages[last]
	report.Args = objectJSON(map[string]any{"best": c.file.Evaluation.SamplesPerPrompt > 1})
	report.Method.Inputs = append(report.Method.Inputs, spec.Column{Name: sourceInput, Type: batching.Type{Kind: batching.String}, Optional: by == ""})
	c.origins[last] = origin{key: "evaluation.by", Stage: Stage{Inputs: map[string]string{sourceInput: cmp.Or(by, defaultSourceColumn)}}}
}

// chooseSummaries leaves to each call the columns that no report has.
func (c *flowCompiler) chooseSummaries() {
	for i := range c.Stages {
		stage := &c.Stages[i]
		for stored, name := range stage.Outputs {
			writers := c.columns.writers[name]
			if c.evaluates() || c.LoopOf(writers[len(writers)-1].stage) != nil {
				continue
			}
			if stage.Summarized == nil {
				stage.Summarized = make(map[string]string)
			}
			stage.Summarized[stored] = name
		}
	}
}
