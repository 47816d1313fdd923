package cli

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// addCompletion has the shell offer what fits each flag's placeholder, such as folders for a DIR.
func addCompletion(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		complete := cobra.NoFileCompletions
		switch placeholder, _ := pflag.UnquoteUsage(flag); placeholder {
		case "FILE":
			return
		case "DIR":
			complete = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
		case "LEVEL":
			complete = cobra.FixedCompletions([]string{"debug", "info", "warn", "error"}, cobra.ShellCompDirectiveNoFileComp)
		}
		_ = cmd.RegisterFlagCompletionFunc(flag.Name, complete) // fails for one that has its own
	})
	if cmd.ValidArgsFunction == nil {
		switch _, usage, _ := strings.Cut(cmd.Use, " "); {
		case strings.HasPrefix(usage, "FILE"):
			cmd.ValidArgsFunction = cobra.FixedCompletions([]string{"yaml", "yml"}, cobra.ShellCompDirectiveFilterFileExt)
		case strings.HasPrefix(usage, "DIR"):
			cmd.ValidArgsFunction = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
		default:
			cmd.ValidArgsFunction = cobra.NoFileCompletions
		}
	}
	for _, child := range cmd.Commands() {
		addCompletion(child)
	}
}

// completionCommand takes the place of cobra's, which has no examples and exits with 0 for an unknown shell.
func completionCommand() *cobra.Command {
	shells := []string{"bash", "zsh", "fish"}
	return &cobra.Command{
		Use: "completion SHELL", Short: "Print the script that completes this command in bash, zsh or fish",
		Example: Examples(
			"completion bash > ~/.local/share/bash-completion/completions/"+Name(),
			`completion zsh > "${fpath[1]}/_`+Name()+`"`,
			"completion fish > ~/.config/fish/completions/"+Name()+".fish"),
		Args: cobra.ExactArgs(1), ValidArgsFunction: cobra.FixedCompletions(shells, cobra.ShellCompDirectiveNoFileComp),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch root, out := cmd.Root(), cmd.OutOrStdout(); {
			case root.Name() == "head":
				return Usagef("the script would also complete the system's own head; install this program as callboard-head, and ask that")
			case args[0] == "bash":
				return root.GenBashCompletionV2(out, true)
			case args[0] == "zsh":
				return root.GenZshCompletion(out)
			case args[0] == "fish":
				return root.GenFishCompletion(out, true)
			}
			return Usagef("there is no script for %q; the shells are %s", args[0], strings.Join(shells, ", "))
		},
	}
}
