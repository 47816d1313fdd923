package codegen

import (
	"fmt"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"unicode"
)

// marker is the line above which AddMethod inserts.
const marker = "// actorgen: new methods go above this line."

const actorTemplate = `// This program holds the actor %[1]s. In a pipeline: actor: "go:DIR:%[1]s"
package main

` + "//go:generate go run " + modulePath + `/cmd/actorgen%[3]s

import (
	"context"

	"` + actorPath + `"
)

// %[1]s is filled from its model's config, with keys in snake_case.
//
` + directivePrefix + `actor
type %[1]s struct{}

%[2]s
` + marker + `

func main() { actor.Main() }
`

const methodTemplate = `// %[2]sIn names the columns that %[2]s reads.
type %[2]sIn struct {
	Response []string
}

// %[2]sOut names the columns that %[2]s writes.
type %[2]sOut struct {
	Length []float32
}

// %[2]s returns one value for each row.
func (%[1]s) %[2]s(_ context.Context, in %[2]sIn) (%[2]sOut, error) {
	out := %[2]sOut{Length: make([]float32, len(in.Response))}
	for i, response := range in.Response {
		out.Length[i] = float32(len(response))
	}
	return out, nil
}
`

// NewActor starts a program in dir that holds an actor with the method Score,
// and returns its file. It overwrites nothing. Call [Generate] next.
func NewActor(dir, typeName string, options Options) (path string, err error) {
	if err := checkExported(typeName); err != nil {
		return "", err
	}
	if typeName == "ScoreIn" || typeName == "ScoreOut" {
		return "", fmt.Errorf("the first method needs the name %s; choose another for the actor", typeName)
	}
	path = filepath.Join(dir, "main.go")
	var flags string
	if options.NoClient {
		flags = " -client=false"
	}
	source := fmt.Sprintf(actorTemplate, typeName, fmt.Sprintf(methodTemplate, defaultReceiver(typeName), "Score"), flags)
	if old, err := os.ReadFile(path); err == nil && string(old) == source {
		return path, nil
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return "", err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return "", err
	}
	if slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return filepath.Ext(e.Name()) == ".go" }) {
		return "", fmt.Errorf("%s has Go files already; choose a new folder, or put %sactor above a struct there", dir, directivePrefix)
	}
	return path, os.WriteFile(path, []byte(source), 0o666)
}

func checkExported(name string) error {
	if !token.IsIdentifier(name) || !token.IsExported(name) {
		return fmt.Errorf("%q is not an exported Go name; write one such as Reward or LogProbs", name)
	}
	return nil
}

func defaultReceiver(typeName string) string {
	return string(unicode.ToLower([]rune(typeName)[0])) + " *" + typeName
}
