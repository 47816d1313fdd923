package headcmd

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/callboard/callboard/cluster"
	"github.com/callboard/callboard/internal/base/pipefile"
)

// completeFromCluster offers a command's one argument from the cluster's status, if that comes at once.
func completeFromCluster(r *remote, choices func(cluster.Status) []cobra.Completion) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), time.Second)
		defer cancel()
		status, _ := probe(ctx, r, 0, 0) // a failure leaves nothing to offer
		return choices(status), cobra.ShellCompDirectiveNoFileComp
	}
}

func runChoices(status cluster.Status) (choices []cobra.Completion) {
	for _, run := range status.Runs {
		choices = append(choices, cobra.CompletionWithDesc(run.ID, run.Name+", "+run.State))
	}
	return choices
}

func workerChoices(status cluster.Status) (choices []cobra.Completion) {
	for _, worker := range status.Workers {
		choices = append(choices, cobra.CompletionWithDesc(worker.Addr, worker.State))
	}
	return choices
}

func headChoices(status cluster.Status) (choices []cobra.Completion) {
	for _, head := range status.Heads {
		choices = append(choices, head.Addr)
	}
	return choices
}

// completeKeys offers --set the keys that the pipeline has once its defaults are applied, a level at a time.
func completeKeys(_ *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	const directive = cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
	if len(args) == 0 {
		return nil, directive
	}
	file, err := pipefile.Load(args[0])
	if err != nil {
		return nil, directive
	}
	next := map[string]bool{}
	for _, key := range file.Keys() {
		if rest, fits := strings.CutPrefix(key+"=", typed); fits {
			next[typed+strings.SplitAfter(rest, ".")[0]] = true
		}
	}
	return slices.Sorted(maps.Keys(next)), directive
}
