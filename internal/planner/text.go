package planner

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
)

// String returns the plan for people to read: the arithmetic of its sizes, and its stages.
func (p *Plan) String() string {
	var text strings.Builder
	if p.OnlyEvaluates() {
		p.writeEvaluation(&text, "once")
		return text.String()
	}
	data := p.Data
	prompts := p.Steps * data.PromptsPerStep
	if data.Limit > 0 {
		prompts = min(prompts, data.Limit)
	}
	fmt.Fprintf(&text, "%s: %d steps of %d prompts × %d samples = %d rows\n", p.Name, p.Steps, data.PromptsPerStep, data.SamplesPerPrompt, data.PromptsPerStep*int64(data.SamplesPerPrompt))
	fmt.Fprintf(&text, "data: %s has %d records; the run draws %d (epochs: %.3g)\n", data.Path, data.Records, prompts, float64(prompts)/float64(data.Records))
	data.writeParts(&text, prompts)
	if refiller := p.Stages[p.Refiller()]; refiller.RefillRounds > 0 {
		fmt.Fprintf(&text, "refills: a step draws up to %d more times for the groups that %s drops, so the data may go faster\n", refiller.RefillRounds, refiller.Name)
	}
	for _, model := range p.Models {
		if model.WeightsFrom != "" {
			fmt.Fprintf(&text, "weights: in step s, %s has those of %s after step s-%d\n", model.Name, model.WeightsFrom, 1+p.MaxStaleness)
		}
	}
	for _, warning := range p.Warnings() {
		fmt.Fprintln(&text, "warning:", warning)
	}
	if p.MaxStaleness > 0 {
		fmt.Fprintf(&text, "staleness: stores keep at least %d versions of the weights, and a checkpoint %d beside the training state\n", p.WeightVersions(), p.MaxStaleness)
	}
	if !p.CanCheckpoint() {
		text.WriteString("checkpoints: none, since a training model cannot save; the run leaves its weights at the end, and starts over if it is lost before\n")
	}
	if p.Best.Metric != "" {
		fmt.Fprintf(&text, "best: the step with the %s %s is saved and kept\n", p.Best.Superlative(), p.Best.Metric)
	}
	if p.StopWhen != nil && p.StopWhen.Patience > 0 {
		fmt.Fprintf(&text, "patience: the run stops once %d values of %s have followed its %s\n", p.StopWhen.Patience, p.Stop.Metric, p.Stop.Superlative())
	}

	p.writeStages(&text, &p.Flow)
	if e := p.Evaluation; e != nil {
		when := "after the last step"
		if e.EverySteps > 0 {
			when = fmt.Sprintf("every %d steps and %s", e.EverySteps, when)
		}
		if e.AtStart {
			when = "at the start, " + when
		}
		p.writeEvaluation(&text, when)
	}
	return text.String()
}

func (p *Plan) writeEvaluation(text *strings.Builder, when string) {
	data := p.Evaluation.Data
	fmt.Fprintf(text, "\nevaluation: %d prompts of %s × %d samples, %s\n", data.PromptsPerStep, data.Path, data.SamplesPerPrompt, when)
	data.writeParts(text, 0)
	p.writeStages(text, &p.Evaluation.Flow)
}

// Headline is for a run's first event. It counts what maps have dropped, since no metric does.
func (p *Plan) Headline() string {
	line := fmt.Sprintf("%s, %d steps", p.Name, p.Steps)
	for _, flow := range p.flows() {
		var dropped int64
		for _, part := range flow.Data.Parts {
			dropped += part.Dropped
		}
		if whose := "the data's"; dropped > 0 {
			if flow != &p.Flow {
				whose = "the evaluation's"
			}
			line += fmt.Sprintf("; %s map drops %d of %d records", whose, dropped, dropped+flow.Data.Records)
		}
	}
	return line
}

// Warnings returns what is allowed, but more likely a mistake.
func (p *Plan) Warnings() (warnings []string) {
	for _, flow := range p.flows() {
		warnings = append(warnings, flow.Data.Warnings...)
	}
	trainer := slices.IndexFunc(p.Models, func(m Model) bool { return m.Trains && m.Actor.Has(spec.ExportsWeights) })
	if trainer < 0 || slices.ContainsFunc(p.Models, func(m Model) bool { return m.WeightsFrom != "" }) {
		return warnings
	}
	for _, stage := range p.Stages {
		if model := p.Model(stage.Sampler()); stage.Outputs["response"] != "" && !model.Trains && model.Actor.Has(spec.ImportsWeights) {
			warnings = append(warnings, fmt.Sprintf("%s samples from its first weights for the whole run; to have it learn, give %s `weights_from: %s`", stage.Name, model.Name, p.Models[trainer].Name))
		}
	}
	return warnings
}

func (p *Plan) writeStages(text *strings.Builder, flow *Flow) {
	table := tabwriter.NewWriter(text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nSTAGE\tROUTE\tROWS PER REPLICA\tREADS\tWRITES\tAFTER")
	for _, stage := range flow.Stages[1:] {
		if stage.Model == ReportModel {
			continue
		}
		var reads, after []string
		for _, edge := range stage.Inputs {
			if edge.Stored != spec.Extras {
				reads = append(reads, edge.Column)
			}
		}
		for _, before := range stage.After {
			if before > 0 {
				after = append(after, flow.Stages[before].Name)
			}
		}
		route := cmp.Or(stage.Route.Kind, batching.Split)
		if stage.Queued {
			route = "queue"
		}
		fmt.Fprintf(table, "%s\t%s\t%s%s\t%s\t%s\t%s\n", stage.Name, route, p.rowsPerReplica(flow, &stage), microBatches(&stage),
			listOrDash(slices.Compact(reads)), listOrDash(slices.Sorted(maps.Values(stage.Outputs))), listOrDash(after))
	}
	_ = table.Flush() // a strings.Builder cannot fail
	for _, loop := range flow.Loops {
		until := ""
		for _, stage := range flow.Stages[loop.First : loop.Last+1] {
			if stage.Until != "" {
				until = ", until " + stage.Outputs[stage.Until]
			}
		}
		fmt.Fprintf(text, "repeat: %s to %s, up to %d turns for each row%s\n", flow.Stages[loop.First].Name, flow.Stages[loop.Last].Name, loop.MaxTurns, until)
	}
}

func listOrDash(names []string) string { return cmp.Or(strings.Join(names, ", "), "-") }

func microBatches(stage *Stage) string {
	if stage.Uses != nil {
		return ", each an episode with " + stage.Uses.Model
	}
	var bounds []string
	if stage.MicroBatchRows > 0 {
		bounds = append(bounds, fmt.Sprint(stage.MicroBatchRows, " rows"))
	}
	if stage.MicroBatchTokens > 0 {
		bounds = append(bounds, fmt.Sprint(stage.MicroBatchTokens, " tokens"))
	}
	if len(bounds) == 0 {
		return ""
	}
	return ", in calls of up to " + strings.Join(bounds, " and ")
}

func (p *Plan) rowsPerReplica(flow *Flow, stage *Stage) string {
	parts := p.Parts(stage)
	if stage.RowsOf != 0 {
		return fmt.Sprintf("%d × a share of the rows from %s", parts, flow.Stages[stage.RowsOf].Name)
	}
	units, size := int(flow.Data.PromptsPerStep)*flow.Data.SamplesPerPrompt, 1
	if stage.Route.WholeGroups {
		units, size = int(flow.Data.PromptsPerStep), flow.Data.SamplesPerPrompt
	}
	each, extra := units/parts, units%parts
	switch {
	case stage.Route.Kind == batching.Broadcast:
		return fmt.Sprintf("%d × %d", parts, units*size)
	case (stage.Route.Kind == batching.Balance || stage.Queued) && parts > 1:
		return fmt.Sprintf("%d × about %d", parts, max(each, 1)*size)
	case extra == 0:
		return fmt.Sprintf("%d × %d", parts, each*size)
	}
	return fmt.Sprintf("%d × %d + %d × %d", extra, (each+1)*size, parts-extra, each*size)
}
