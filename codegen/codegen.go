// Package codegen is actorgen as a library. It reads the signatures of a
// package's actors, and writes their dispatchers, the descriptions of their
// columns and typed clients. docs/actors.md lists the directives and the types.
package codegen

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
)

// FileName is the file that [Generate] writes.
const FileName = "actors_gen.go"

// Options adjusts what is generated.
type Options struct {
	// NoClient leaves out the typed clients, and with them the import of package cluster.
	NoClient bool
}

// Generate writes [FileName] for the package in dir, whatever that file held
// before. It reports all mistakes at once, a line each, and then writes nothing.
func Generate(ctx context.Context, dir string, options Options) error {
	pkg, err := load(ctx, dir)
	if err != nil {
		return err
	}
	actors, err := readActors(pkg, options)
	if err != nil {
		return err
	}
	source, err := emit(pkg.Types, actors, options)
	if err != nil {
		return err
	}
	return writeIfChanged(filepath.Join(dir, FileName), source)
}

func writeIfChanged(path string, content []byte) error {
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, content) {
		return nil
	}
	return os.WriteFile(path, content, 0o666)
}
