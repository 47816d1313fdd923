package headcmd

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/callboard/callboard/cluster"
	"github.com/callboard/callboard/internal/base/files"
	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/base/suggest"
	"github.com/callboard/callboard/internal/cli"
	"github.com/callboard/callboard/internal/run/runfolder"
)

// findSaved takes RUN[@STEP], where RUN is a folder or, if there is a cluster to ask, an id.
func findSaved(ctx context.Context, text string, heads *remote) (runfolder.Saved, error) {
	run, step := runfolder.CutStep(text)
	if _, none := heads.heads(); none == nil && !files.Exists(run) && !strings.Contains(run, "/") {
		status, err := probe(ctx, heads, 0, 0)
		if err != nil {
			return runfolder.Saved{}, err
		}
		if at := slices.IndexFunc(status.Runs, func(r cluster.RunStatus) bool { return r.ID == run }); at >= 0 {
			run = status.Runs[at].Out
		}
	}
	saved, err := runfolder.Find(run, step)
	if err == nil {
		saved.Out, err = filepath.Abs(saved.Out)
	}
	return saved, cli.Usage(err)
}

func exportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "export RUN[@STEP] DIR", Short: "Copy a trained model out of a run's checkpoint", Args: cobra.ExactArgs(2),
		Long: `Copy a trained model out of a run's checkpoint, without its training state, and
check it on the way. STEP is a number or best, and by default the newest.`,
		Example: example("export runs/first model", "export runs/ppo@best critic --model critic"),
	}
	heads := remoteFlags(cmd)
	model := cmd.Flags().String("model", "", "the training model's `NAME` (default: the only one, or the one that others take weights from)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		saved, err := findSaved(cmd.Context(), args[0], heads)
		if err != nil {
			return err
		}
		if *model, err = modelToExport(saved, *model); err != nil {
			return cli.Usage(err)
		}
		if err := saved.Export(*model, args[1]); err != nil {
			return cli.Usage(err)
		}
		fmt.Printf("exported %s of step %d to %s\n", *model, saved.Step, args[1])
		return nil
	}
	return cmd
}

func modelToExport(saved runfolder.Saved, given string) (string, error) {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(saved.Models)), func(name string) bool { return strings.HasPrefix(name, "_") })
	switch {
	case len(names) == 0:
		return "", fmt.Errorf("%s has no trained model at step %d", saved.Out, saved.Step)
	case given != "" && !slices.Contains(names, given):
		return "", fmt.Errorf("--model: the run has not trained %q; %s", given, suggest.Hint(given, names))
	case given != "":
		return given, nil
	}
	likely := names
	if file, err := pipefile.Load(runfolder.ConfigFile(saved.Dir())); err == nil && len(names) > 1 {
		likely = slices.DeleteFunc(slices.Clone(names), func(name string) bool {
			return !slices.ContainsFunc(file.Models, func(m pipefile.Model) bool { return m.WeightsFrom == name })
		})
	}
	if len(likely) != 1 {
		return "", fmt.Errorf("the run has trained %s; say which with --model", suggest.Some(names))
	}
	return likely[0], nil
}
