package planner

import (
	"cmp"
	"slices"
	"strings"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/planner/disclose"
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
	c.addReportStage(name, method)
	c.origins[len(c.origins)-1].showsFrom = first
}

func (c *flowCompiler) addReportStage(name string, method spec.Method) {
	if c.plan.Model(ReportModel) == nil {
		c.plan.Models = append(c.plan.Models, builtinModel(ReportModel, "report", nil))
	}
	c.addBuiltin(name, ReportModel, method)
}

func hasSummary(column spec.Column) bool {
	if column.Name == spec.SequenceLengths {
		return false
	}
	return column.Kind == "" || column.Kind == batching.Dense && len(column.Shape) <= 1 || column.Kind == batching.Ragged && !column.DType.IsFloat()
}

func (c *flowCompiler) addEvaluationReport() {
	c.addReport("report", 1)
	last, by := len(c.Stages)-1, c.file.Evaluation.By
	report := &c.Stages[last]
	report.Args = objectJSON(map[string]any{"best": c.file.Evaluation.SamplesPerPrompt > 1})
	report.Method.Inputs = append(report.Method.Inputs, spec.Column{Name: sourceInput, Type: batching.Type{Kind: batching.String}, Optional: by == ""})
	c.origins[last].key, c.origins[last].Inputs = "evaluation.by", map[string]string{sourceInput: cmp.Or(by, defaultSourceColumn)}
}

// addEvaluationWriter leaves the rows beside the samples, so that they too are kept only once their step is committed.
func (c *flowCompiler) addEvaluationWriter() {
	if c.file.Evaluation.SaveRows {
		c.addReportStage("save_rows", spec.Method{Name: "save_rows", Takes: spec.AnyColumns})
		last := len(c.Stages) - 1
		c.Stages[last].Args, c.origins[last].showsFrom = objectJSON(map[string]any{"dir": c.SamplesDir}), 1
	}
}

// checkGoals catches a column in the place of a metric. Any other name may be one that an actor reports.
func (c *flowCompiler) checkGoals() {
	for key, goal := range []pipefile.Goal{c.plan.Best, c.plan.Stop} {
		if column := strings.TrimPrefix(goal.Metric, pipefile.EvaluationMetrics); goal.Evaluated() == c.evaluates() && c.columns.writers[column] != nil {
			c.errorf([]string{"checkpoint.best", "stop_when.metric"}[key], "%s is a column, and has several metrics; name one, such as %s/mean", column, goal.Metric)
		}
	}
}

// chooseSummaries leaves to each call the columns that no report has.
func (c *flowCompiler) chooseSummaries() {
	for i := range c.Stages {
		stage := &c.Stages[i]
		for stored, name := range stage.Outputs {
			writers := c.columns.writers[name]
			if c.evaluates() || stored == spec.SequenceLengths || c.LoopOf(writers[len(writers)-1].stage) != nil {
				continue
			}
			if stage.Summarized == nil {
				stage.Summarized = make(map[string]string)
			}
			stage.Summarized[stored] = name
		}
		if stage.Method.Function != nil && stage.Summarized != nil {
			stage.Summarized[spec.Extras] = spec.Extras
		}
	}
}

func (c *compiler) addSink() {
	if c.file.Report.WandB != nil {
		c.plan.Models = append(c.plan.Models, Sink(c.file, c.Out))
	}
}

// Sink returns the model that passes a run's metrics on to Weights & Biases. The file must have report.wandb.
func Sink(f *pipefile.File, out string) Model {
	given := f.Report.WandB
	init := map[string]any{"project": given.Project, "name": f.Name, "tags": given.Tags}
	for key, value := range map[string]string{"entity": given.Entity, "mode": given.Mode} {
		if value != "" {
			init[key] = value
		}
	}
	sink := builtinModel(SinkModel, "Sink", map[string]any{"out": out, "init": init, "settings": disclose.Settings(f.Values())})
	sink.Kind, sink.Path, sink.Python = "python", "callboard._wandb", given.Python
	return sink
}
