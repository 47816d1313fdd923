package planner

import (
	"encoding/json"
	"slices"
	"strings"
)

// checkNeeds refuses a stage or an arg that would have no effect in this flow.
func (c *flowCompiler) checkNeeds() {
	samples, samplesKey := c.file.Data.SamplesPerPrompt, "data.samples_per_prompt"
	if c.evaluates() {
		samples, samplesKey = c.file.Evaluation.SamplesPerPrompt, "evaluation.samples_per_prompt"
	}
	alone := samples == 1
	for i, stage := range c.Stages {
		if stage.Method.Compares && alone {
			c.stageErrorf(i, "call", "%s measures each row against the rest of its group, and with one sample for each prompt there is none; set %s to 8 or so", stage.Name, samplesKey)
		}
		alone = alone && !stage.Method.Expands
		isFed := func(input string) bool {
			return slices.ContainsFunc(stage.Inputs, func(e Edge) bool { return e.Name == input })
		}
		for _, input := range stage.Method.Inputs {
			fed := isFed(input.Name)
			if !fed && input.Unless != "" && !isFed(input.Unless) {
				c.stageErrorf(i, "call", "%s needs the column %q or else %q, and the data and the stages give neither; say which key holds one, as with `columns: {%[2]s: KEY}` under %[4]sdata",
					stage.Name, input.Name, input.Unless, c.section)
			}
			if !fed && input.NeededBy != "" && isOn(c.origins[i].Args[input.NeededBy]) {
				c.stageErrorf(i, "args."+input.NeededBy, "%s has no effect without the column %q, which no stage writes; add a stage that does, as with `outputs: {%s: %[2]s}`, or remove %[1]s",
					input.NeededBy, input.Name, input.Name[strings.Index(input.Name, "_")+1:])
			}
		}
	}
}

func isOn(arg any) bool {
	var number float64
	encoded, _ := json.Marshal(arg) // Parse admits only what JSON can hold
	return arg != false && (json.Unmarshal(encoded, &number) != nil || number != 0)
}
