package headcmd

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/callboard/callboard/internal/cli"
	"github.com/callboard/callboard/internal/cli/headcmd/recipes"
)

func initCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "init DIR", Short: "Write the quickstart or another recipe into a folder, with its data and code", Args: cobra.ExactArgs(1),
		Long: `Write a recipe into a folder, with its data, its code, the schema for editors,
and any recipes whose results it starts from. The recipes are:
` + recipeList(),
		Example: example("init demo", "init lookup --recipe hf/lookup"),
	}
	recipe := cmd.Flags().String("recipe", "quickstart", "the recipe's `NAME`")
	_ = cmd.RegisterFlagCompletionFunc("recipe", cobra.FixedCompletions(recipes.Names(), cobra.ShellCompDirectiveNoFileComp)) // fails only for an unknown flag
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		steps, err := recipes.Write(args[0], *recipe)
		if err != nil {
			return cli.Usage(err)
		}
		fmt.Printf("wrote %s and its data; run it with:\n", steps[len(steps)-1].File)
		for _, step := range steps {
			words := []string{"run", step.File}
			if step.Out != "" {
				words = append(words, "--out", step.Out)
			}
			fmt.Printf("  %s\n", cli.Hint(words...))
		}
		return nil
	}
	return cmd
}

func recipeList() (text string) {
	const width = 78
	line := "\n "
	for _, name := range recipes.Names() {
		if len(line)+len(name) > width {
			text, line = text+line, "\n "
		}
		line += " " + name
	}
	return text + line
}
