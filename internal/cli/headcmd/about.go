package headcmd

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/callboard/callboard/internal/base/pipefile"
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

func schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use: "schema", Short: "Print the JSON Schema of a pipeline file, for editors", Args: cobra.NoArgs,
		Long: `Print the JSON Schema of a pipeline file, for editors. Those that use the YAML
language server find it by this first line in the pipeline:

  # yaml-language-server: $schema=` + pipefile.SchemaFile,
		Example: example("schema > " + pipefile.SchemaFile),
		RunE: func(*cobra.Command, []string) error {
			_, err := os.Stdout.Write(pipefile.Schema)
			return err
		},
	}
}
