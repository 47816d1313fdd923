package headcmd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/files"
	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/builtin/report"
	"github.com/callboard/callboard/internal/cli"
	"github.com/callboard/callboard/internal/cli/headcmd/debugger"
	"github.com/callboard/callboard/internal/embedded"
	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/internal/run/runfolder"
)

func debugCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "debug RUN", Short: "Make the call that has failed a run again, in the foreground", Args: cobra.ExactArgs(1),
		Long: `Make the call that has failed a run again, on this machine and in the foreground,
with its rows, settings and seed, and with the code as it is now. On a terminal,
an exception in a Python actor opens pdb. If it succeeds, its output is printed.`,
		Example: example("debug runs/first", "debug runs/first --set models.reward.config.timeout=5"),
	}
	sets := setFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		out, err := filepath.Abs(args[0])
		if err != nil {
			return err
		}
		rerun := &embedded.Rerun{Notes: os.Stderr}
		if rerun.Call, rerun.Input, err = runfolder.ReadFailedCall(out); err == nil {
			err = files.ReadJSON(filepath.Join(out, runfolder.PlanName), &rerun.Plan)
		}
		if err != nil {
			return cli.Usage(err)
		}
		rerun.Saved, _ = runfolder.Find(out, "") // it says so if a model goes without
		return withSubmission(cmd, runfolder.ConfigFile(out), *sets, func(ctx context.Context, s *submission) error { return debug(ctx, s, rerun) })
	}
	return cmd
}

// takeSettings gives a call the overrides, and its Go actors their new builds.
func takeSettings(s *submission, rerun *embedded.Rerun) {
	for _, model := range s.file.Models {
		if planned, now := rerun.Plan.Model(model.Name), planner.ModelOf(model); planned != nil {
			planned.Kind, planned.Path, planned.Actor.Name = strings.Replace(now.Kind, "go", "exec", 1), s.program(model.Actor), now.Actor.Name
			planned.Config, planned.Env, planned.Python = now.Config, now.Env, now.Python
		}
	}
	for key, stage := range s.file.Calls() {
		if strings.HasPrefix(key, "evaluation") {
			stage.Name = planner.EvaluationPrefix + stage.Name
		}
		if call := rerun.Call; len(s.request.Sets) > 0 && stage.Name == call.Id.Stage && stage.Uses == "" && stage.Args != nil {
			call.Invocation.Args = planner.ArgsOf(stage)
		}
	}
}

// noteScriptCopies says which actors do not follow the edits of the script that they came from.
func noteScriptCopies(file *pipefile.File) {
	for _, model := range file.Models {
		if strings.Contains(model.Actor.Path, "/.callboard-files/") {
			fmt.Fprintf(os.Stderr, "%s is as its script had it when the run began; to try an edit, run the script again with resume=True\n", model.Name)
		}
	}
}

func debug(ctx context.Context, s *submission, rerun *embedded.Rerun) error {
	takeSettings(s, rerun)
	noteScriptCopies(s.file)
	desk, err := debugger.Open()
	if err != nil {
		return err
	}
	defer desk.Close()
	desk.Serve(func() func() { return func() {} }, func() {})
	name, value, _ := strings.Cut(desk.Env(), "=")
	rerun.Env = map[string]string{name: value, "CALLBOARD_POST_MORTEM": "1"}

	call := rerun.Call
	fmt.Fprintf(os.Stderr, "calling %s of step %d again, with the run's settings and any --set; rows: %d\n", call.Id.Stage, call.Id.Step, len(call.Invocation.Input.GetRowIds()))
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetEscapeHTML(false)
	err = rerun.Do(ctx, func(output *batching.Batch) error {
		records, err := report.Records(output)
		for _, record := range records {
			err = errors.Join(err, encoder.Encode(record))
		}
		return err
	})
	if failure, ok := errors.AsType[*wire.Failure](err); ok { // the actor has printed its traceback
		err = fmt.Errorf("it has failed again: %s", failure.Message)
	}
	if err != nil {
		return cli.ExitError{Code: cli.Failed, Err: err}
	}
	fmt.Fprintln(os.Stderr, "the call has succeeded")
	return nil
}
