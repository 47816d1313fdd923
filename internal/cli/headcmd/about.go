package headcmd

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/callboard/callboard/internal/cli"
)

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print the release, and the protocol that it speaks", Args: cobra.NoArgs,
		Long:    "Print the release, and the protocol that it speaks. Releases with the same protocol work together.",
		Example: example("version"),
		Run:     func(*cobra.Command, []string) { fmt.Println(cli.Version()) },
	}
}
