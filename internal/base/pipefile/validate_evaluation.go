package pipefile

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
