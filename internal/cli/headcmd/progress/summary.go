package progress

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/callboard/callboard/internal/run/timeline"
)

// slightShare is too little to get a line.
const slightShare = 0.005

// Summarize prints where a run's time has gone, given its totals as JSON. Without any it prints nothing.
func Summarize(out io.Writer, timing []byte) {
	var totals timeline.Totals
	if json.Unmarshal(timing, &totals) != nil {
		return
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\nwhere %s went:\n", duration(totals.Seconds))
	rest := 1.0
	for _, name := range totals.ByShare() {
		if share := totals.Stages[name]; share >= slightShare {
			rest -= share
			fmt.Fprintf(table, "  %s\t%3.0f%%\t%s\n", Printable(name), 100*share, strings.Repeat("#", int(40*share+0.5)))
		}
	}
	if rest >= slightShare {
		fmt.Fprintf(table, "  all else\t%3.0f%%\t\n", 100*rest)
	}
	_ = table.Flush() // nothing can be done about standard error
	var idle []string
	for _, model := range slices.Sorted(maps.Keys(totals.Idle)) {
		idle = append(idle, fmt.Sprintf("%s %.0f%%", model, 100*totals.Idle[model]))
	}
	fmt.Fprintf(out, "idle: %s\nbottleneck: %s\n\n", strings.Join(idle, ", "), Printable(totals.Bottleneck))
}
