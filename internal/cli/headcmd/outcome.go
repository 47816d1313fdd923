package headcmd

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/cli"
	"github.com/callboard/callboard/internal/run/history"
	"github.com/callboard/callboard/internal/run/runfolder"
)

func outcome(run *rpc.RunStatus) error {
	if run.State != history.Succeeded {
		return failure(run, fmt.Sprintf("the run %s after step %d", pastTense(run.State), run.Step), whatIsSaved(run), cutShort(run), givenUp(run))
	}
	if run.Reason != "" {
		fmt.Printf("stop_when: %s\n", run.Reason)
	}
	if best := run.Best; best != nil {
		fmt.Printf("best: step %d, with %s %.4g, in %s\n", best.Step, best.Metric, best.Value, filepath.Join(run.Out, "best"))
	}
	fmt.Printf("succeeded: %d steps in %s\n", run.Step, run.Out)
	for _, model := range slices.Sorted(maps.Keys(run.WeightsSha256)) {
		fmt.Printf("weights_sha256 %s %s\n", model, run.WeightsSha256[model])
	}
	if lines := strings.TrimSpace(cutShort(run) + "\n" + givenUp(run)); lines != "" {
		fmt.Fprintln(os.Stderr, lines)
	}
	if values := runfolder.Scalars(run.Metrics); !run.Trains && values["data/rows"] > 0 {
		fmt.Printf("over all %.0f rows:%s\n", values["data/rows"], means(values))
	}
	return nil
}

func failure(run *rpc.RunStatus, what string, more ...string) error {
	lines := append([]string{what + ": " + cmp.Or(run.Reason, "as asked"), run.Detail}, more...)
	if runfolder.HasFailedCall(run.Out) {
		lines = append(lines, fmt.Sprintf("the call has left its inputs in %s; to make it again in the foreground:\n  %s", runfolder.FailedCallDir(run.Out), cli.Hint("debug", run.Out)))
	}
	err := errors.New(strings.Join(slices.DeleteFunc(lines, func(line string) bool { return line == "" }), "\n"))
	if run.Invalid {
		return cli.Usage(err)
	}
	return cli.ExitError{Code: cli.Failed, Err: err}
}

// means lists those of whole columns, and leaves those of each data source to the summary.
func means(values map[string]float64) (text string) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if column, ok := strings.CutSuffix(strings.TrimPrefix(name, pipefile.EvaluationMetrics), "/mean"); ok && !strings.Contains(column, "/") {
			text += fmt.Sprintf("  %s %.4g", name, values[name])
		}
	}
	return cmp.Or(text, " no column has a mean")
}

func whatIsSaved(run *rpc.RunStatus) string {
	switch {
	case run.Weights != "":
		return "its weights are in " + run.Weights
	case run.Step == 0 || run.State == history.Stopped && run.Reason != "": // which says so
		return ""
	case run.Checkpoint == 0:
		return "no step is saved"
	}
	return fmt.Sprintf("it is saved up to step %d; continue it with --resume", run.Checkpoint)
}

func cutShort(run *rpc.RunStatus) string {
	if run.CutShort == 0 {
		return ""
	}
	return fmt.Sprintf("step %d is trained, but lacks the results of its evaluation or of another stage after its update", run.CutShort)
}

func givenUp(run *rpc.RunStatus) string {
	switch rows := run.GivenUpRows; {
	case rows == nil, *rows == 0 && run.State != history.Succeeded: // the reason has those of a step that was not finished
		return ""
	case *rows == 0:
		return "no row was given up"
	case *rows == 1:
		return "1 row was given up; events.jsonl names it"
	default:
		return fmt.Sprintf("%d rows were given up; events.jsonl names them", *rows)
	}
}

func pastTense(outcome string) string {
	if outcome == history.Cancelled {
		return "was cancelled"
	}
	return outcome
}
