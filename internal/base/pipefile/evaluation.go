package pipefile

import "slices"

func (d *decoder) validateEvaluation(e *Evaluation) {
	d.validateFiles("evaluation.data", e.Data)
	d.inRange("evaluation.every_steps", e.EverySteps, 0, maxSteps)
	d.inRange("evaluation.prompts", e.Prompts, 0, MaxRows)
	d.inRange("evaluation.samples_per_prompt", e.SamplesPerPrompt, 1, MaxRows)
	d.validateFlow("evaluation.flow", e.Flow)
	for key, stage := range d.file.Calls() {
		if within(key, "evaluation") && stage.RefillRounds > 0 {
			d.fail(key+".refill_rounds", "an evaluation reads its prompts once, so nothing can refill it; remove refill_rounds")
		}
	}
}

// KeepEvaluation takes out the flow of a step, and all that the evaluation does not need.
func (f *File) KeepEvaluation() {
	f.Flow, f.Checkpoint, f.StopWhen, f.Profile, f.Report.WandB, f.SaveRows, f.MaxStaleness = nil, Checkpoint{}, nil, nil, nil, false, 0
	needed := map[string]bool{}
	for _, stage := range f.Calls() {
		model, _ := stage.Target()
		needed[model], needed[stage.Uses] = true, true
	}
	delete(needed, "")
	for _, m := range f.Models { // rewards follow the model that they are part of
		needed[m.Name] = needed[m.Name] || needed[m.PartOf]
		if m.WeightsFrom != "" && needed[m.Name] {
			needed[m.WeightsFrom] = true
		}
	}
	f.Models = slices.DeleteFunc(f.Models, func(m Model) bool { return !needed[m.Name] })
}
