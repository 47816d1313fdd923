package pipeline

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/callboard/callboard/batching"
)

// String returns the plan for people to read: the arithmetic of its sizes, and its stages.
func (p *Plan) String() string {
	var text strings.Builder
	data := p.Data
	prompts := p.Steps * data.PromptsPerStep
	if data.OnePass {
		prompts = data.Records
	}
	fmt.Fprintf(&text, "%s: %d steps of %d prompts × %d samples = %d rows\n", p.Name, p.Steps, data.PromptsPerStep, data.SamplesPerPrompt, data.PromptsPerStep*int64(data.SamplesPerPrompt))
	fmt.Fprintf(&text, "data: %s has %d records; the run draws %d, which is %.3g epochs\n", data.Path, data.Records, prompts, float64(prompts)/float64(data.Records))
	for _, model := range p.Models {
		if model.WeightsFrom != "" {
			fmt.Fprintf(&text, "weights: in step s, %s has those of %s after step s-%d\n", model.Name, model.WeightsFrom, 1+p.MaxStaleness)
		}
	}
	if p.MaxStaleness > 0 {
		fmt.Fprintf(&text, "staleness: stores keep up to %d versions of the weights, and a checkpoint %d beside the training state\n", p.MaxStaleness+2, p.MaxStaleness)
	}
	if !p.CanCheckpoint() {
		text.WriteString("checkpoints: none, since a training model cannot save; if it is lost, the run starts over\n")
	}

	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nSTAGE\tROUTE\tROWS PER REPLICA\tREADS\tWRITES\tAFTER")
	for _, stage := range p.Stages[1:] {
		var reads, after []string
		for _, edge := range stage.Inputs {
			reads = append(reads, edge.Column)
		}
		for _, before := range stage.After {
			if before > 0 {
				after = append(after, p.Stages[before].Name)
			}
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", stage.Name, cmp.Or(stage.Route.Kind, batching.Split), p.rowsPerReplica(&stage),
			listOrDash(reads), listOrDash(slices.Sorted(maps.Values(stage.Outputs))), listOrDash(after))
	}
	_ = table.Flush() // a strings.Builder cannot fail
	return text.String()
}

func listOrDash(names []string) string { return cmp.Or(strings.Join(names, ", "), "-") }

func (p *Plan) rowsPerReplica(stage *PlannedStage) string {
	parts := p.Parts(stage)
	if stage.RowsOf != 0 {
		return fmt.Sprintf("%d × a share of the rows from %s", parts, p.Stages[stage.RowsOf].Name)
	}
	units, size := int(p.Data.PromptsPerStep)*p.Data.SamplesPerPrompt, 1
	if stage.Route.WholeGroups {
		units, size = int(p.Data.PromptsPerStep), p.Data.SamplesPerPrompt
	}
	each, extra := units/parts, units%parts
	switch {
	case stage.Route.Kind == batching.Broadcast:
		return fmt.Sprintf("%d × %d", parts, units*size)
	case stage.Route.Kind == batching.Balanced && parts > 1:
		return fmt.Sprintf("%d × about %d", parts, max(each, 1)*size)
	case extra == 0:
		return fmt.Sprintf("%d × %d", parts, each*size)
	}
	return fmt.Sprintf("%d × %d + %d × %d", extra, (each+1)*size, parts-extra, each*size)
}
