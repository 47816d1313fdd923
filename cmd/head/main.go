// Command head runs pipelines, serves as a cluster's head, and is the cluster's client.
package main

import (
	"os"

	"github.com/callboard/callboard/internal/cli"
	"github.com/callboard/callboard/internal/cli/headcmd"
)

func main() { os.Exit(cli.Execute(headcmd.Command())) }
