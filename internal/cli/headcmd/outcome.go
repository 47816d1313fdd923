package headcmd

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/cli"
	"github.com/callboard/callboard/internal/run/history"
)

func report(run *rpc.RunStatus) error {
	if run.State != history.Succeeded {
		lines := []string{fmt.Sprintf("the run %s after step %d: %s", pastTense(run.State), run.Step, cmp.Or(run.Reason, "as asked")), run.Detail, whatIsSaved(run), cutShort(run), givenUp(run)}
		err := errors.New(strings.Join(slices.DeleteFunc(lines, func(line string) bool { return line == "" }), "\n"))
		if run.Invalid {
			return cli.Usage(err)
		}
		return cli.ExitError{Code: cli.Failed, Err: err}
	}
	fmt.Printf("succeeded: %d steps in %s\n", run.Step, run.Out)
	for _, model := range slices.Sorted(maps.Keys(run.WeightsSha256)) {
		fmt.Printf("weights_sha256 %s %s\n", model, run.WeightsSha256[model])
	}
	if lines := strings.TrimSpace(cutShort(run) + "\n" + givenUp(run)); lines != "" {
		fmt.Fprintln(os.Stderr, lines)
	}
	return nil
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
