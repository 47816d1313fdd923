package headcmd

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/cli/headcmd/progress"
	"github.com/callboard/callboard/internal/run/runfolder"
)

// lastSteps is how many steps' metrics the table averages, since one step's are mostly noise.
const lastSteps = 10

// figures returns the metrics of a run's summary, and for the others their means over its last steps.
func (v *variant) figures() map[string]float64 {
	figures, counts := map[string]float64{}, map[string]float64{}
	_ = runfolder.ScanMetrics(v.out, func(step int64, line []byte) { // the folder need not be mounted here
		if v.last != nil && step > v.last.Step-lastSteps {
			for name, value := range runfolder.Scalars(line) {
				figures[name] += value
				counts[name]++
			}
		}
	})
	for name := range figures {
		if figures[name] /= counts[name]; strings.HasPrefix(name, pipefile.EvaluationMetrics) {
			delete(figures, name)
		}
	}
	maps.Copy(figures, runfolder.Scalars(v.last.GetMetrics()))
	return figures
}

// printSweep prints a line for each run, with the main metrics of its end.
func printSweep(out io.Writer, variants []*variant) {
	figures, all, hasBest := make([]map[string]float64, len(variants)), map[string]float64{}, false
	for i, v := range variants {
		figures[i] = v.figures()
		maps.Copy(all, figures[i])
		hasBest = hasBest || v.last.GetBest() != nil
	}
	names := progress.Headlines(slices.Sorted(maps.Keys(all)))
	heading := append([]string{"run", "state", "steps"}, names...)
	if hasBest {
		heading = append(heading, "best")
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\n%s\n", progress.Printable(strings.Join(heading, "\t")))
	for i, v := range variants {
		cells := []string{v.Label, cmp.Or(v.last.GetState(), "-"), fmt.Sprint(v.last.GetStep())}
		for _, name := range names {
			if value, ok := figures[i][name]; ok {
				cells = append(cells, fmt.Sprintf("%.4g", value))
			} else {
				cells = append(cells, "-")
			}
		}
		if best := v.last.GetBest(); best != nil {
			cells = append(cells, fmt.Sprintf("%.4g at step %d", best.Value, best.Step))
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	_ = table.Flush() // nothing can be done about standard output
}
