// Command worker runs a node's actors for a Callboard cluster.
package main

import (
	"os"

	"github.com/callboard/callboard/internal/cli"
	"github.com/callboard/callboard/internal/cli/workercmd"
)

func main() { os.Exit(cli.Execute(workercmd.Command())) }
