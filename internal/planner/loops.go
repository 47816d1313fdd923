package planner

import (
	"cmp"
	"slices"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/base/suggest"
)

func (c *flowCompiler) addLoop(key string, repeat pipefile.Stage) {
	loop := Loop{First: len(c.Stages), MaxTurns: repeat.MaxTurns}
	for i, stage := range repeat.Repeat {
		c.addCall(subKey(key+".repeat", i), stage)
	}
	if len(c.errs) > 0 {
		return
	}
	loop.Last = len(c.Stages) - 1
	c.Loops = append(c.Loops, loop)
	for i := loop.First; i <= loop.Last; i++ {
		switch stage := c.Stages[i]; {
		case stage.Method.Mutates:
			c.stageErrorf(i, "call", "%s updates %s, which a step does once; list it after the repeat", stage.Name, stage.Model)
		case stage.Method.Expands:
			c.stageErrorf(i, "call", "%s makes new rows, and a repeat follows each row through its turns; list it before or after the repeat", stage.Name)
		}
	}
	if repeat.Until != "" {
		c.planUntil(key+".until", loop, repeat.Until)
	}
	if !c.evaluates() { // an evaluation reports all of its columns at its end
		c.addReport(c.Stages[loop.Last].Name+" report", loop.First)
	}
}

func (c *flowCompiler) planUntil(key string, loop Loop, until string) {
	var written []string
	for i := loop.Last; i >= loop.First; i-- {
		stage := &c.Stages[i]
		for _, column := range stage.Method.Outputs {
			if written = append(written, stage.Outputs[column.Name]); stage.Outputs[column.Name] != until {
				continue
			}
			if flag := (spec.Column{Type: batching.Type{Kind: batching.Dense, DType: batching.F64}}); !flag.Accepts(column) {
				c.errorf(key, "until needs one boolean for each row, but %s gives %q as %s", stage.Name, until, column.Type)
			}
			stage.Until = column.Name
			return
		}
	}
	slices.Sort(written)
	c.errorf(key, "no stage in the repeat writes the column %q; %s", until, cmp.Or(suggest.Hint(until, slices.Compact(written)), "have the environment write it"))
}
