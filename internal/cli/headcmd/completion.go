package headcmd

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/goccy/go-yaml"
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
	var resolved any
	if file, err := pipefile.Load(args[0]); err != nil || yaml.Unmarshal(file.YAML(), &resolved) != nil {
		return nil, directive
	}
	return slices.Sorted(slices.Values(nextKeys(resolved, "", typed))), directive
}

func nextKeys(value any, prefix, typed string) (keys []string) {
	for name, child := range childrenOf(value) {
		switch section := prefix + name + "."; {
		case strings.HasPrefix(typed, section):
			keys = append(keys, nextKeys(child, section, typed)...)
		case !strings.HasPrefix(section, typed):
		case len(childrenOf(child)) > 0:
			keys = append(keys, section)
		default:
			keys = append(keys, prefix+name+"=")
		}
	}
	return keys
}

func childrenOf(value any) map[string]any {
	list, isList := value.([]any)
	if !isList {
		section, _ := value.(map[string]any)
		return section
	}
	children := map[string]any{}
	for i, item := range list {
		children[strconv.Itoa(i)] = item
	}
	return children
}
