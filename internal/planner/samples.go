package planner

import (
	"slices"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
)

// byToken are the columns of lists that a sample sums up.
var byToken = []string{"advantage", "loss_mask", spec.SequenceLengths}

// addSamples adds a stage that picks a few rows, and one that saves their texts and scores. It follows connect, so it has the reader deliver no more.
func (c *flowCompiler) addSamples() {
	if c.file.Report.SampleEverySteps == 0 {
		return
	}
	used, reward, masks := map[string]bool{}, "reward", false
	for i, stage := range c.Stages {
		for _, edge := range stage.Inputs {
			if used[edge.Column] = true; edge.Name == "reward" && stage.Model != ReportModel {
				reward = edge.Column
			}
		}
		masks = masks || stage.Method.Mutates && isOn(c.origins[i].Args["mask_truncated"])
	}
	picker, saver := len(c.Stages), len(c.Stages)+1
	c.addReportStage("pick samples", spec.Method{Name: "pick", Takes: spec.Columns, Outputs: []spec.Column{{Name: "pick"}}})
	c.addReportStage("samples", spec.Method{Name: "sample", Takes: spec.Columns})
	pick, save := &c.Stages[picker], &c.Stages[saver]
	pick.Args, pick.SampleRows, pick.Until = objectJSON(map[string]any{"random": c.file.Report.SampleRows}), c.file.Report.SampleRows, "picked"
	save.Args, save.SampleRows = objectJSON(map[string]any{"dir": c.SamplesDir, "mask_truncated": masks}), c.file.Report.SampleRows

	var length []Edge
	for _, name := range c.columns.names() {
		from := c.producersOf(name, picker)[0]
		if !used[name] && from.stage == 0 {
			continue
		}
		if kind := from.column.Kind; kind != batching.Ragged && kind != batching.Bytes && len(from.column.Shape) == 0 || slices.Contains(byToken, name) {
			save.Inputs = append(save.Inputs, from.edge(name, name))
		}
		switch {
		case name == reward:
			pick.Inputs = append(pick.Inputs, from.edge("reward", name))
		case name == "response_tokens":
			length, save.Inputs = []Edge{from.lengths("length", name)}, append(save.Inputs, from.lengths(name+"/length", name))
		case name == "response" && length == nil:
			length = []Edge{from.lengths("length", name)}
		}
	}
	pick.Inputs = append(pick.Inputs, length...)
	c.connectExtras(saver, 1)
	// So it picks no row that is dropped on the way.
	for _, edge := range save.Inputs {
		c.follow(picker, edge.From)
	}
	save.Inputs = append(save.Inputs, Edge{Name: "__pick__", Column: "pick", From: picker, Stored: "pick"})
}

func (p producer) lengths(name, column string) Edge {
	edge := p.edge(name, column)
	edge.Lengths = true
	return edge
}
