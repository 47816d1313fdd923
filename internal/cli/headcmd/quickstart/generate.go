//go:build ignore

// This program replaces the quickstart's files in the folder that it is given.
package main

import (
	"log"
	"os"
	"path/filepath"

	"github.com/callboard/callboard/internal/cli/headcmd/quickstart"
)

func main() {
	for _, name := range []string{"quickstart.yaml", "pipeline.schema.json", "data/sort.jsonl"} {
		if err := os.RemoveAll(filepath.Join(os.Args[1], name)); err != nil {
			log.Fatal(err)
		}
	}
	if err := quickstart.Write(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}
