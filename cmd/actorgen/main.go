// Command actorgen writes the dispatchers and typed clients of a package's
// actors, and starts new actors and methods.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"

	"github.com/callboard/callboard/codegen"
)

const usage = `Usage:
  %[1]s [-client=false] [DIR]         write actors_gen.go for the package in DIR (default .)
  %[1]s new [-client=false] DIR TYPE  start a program that holds the actor TYPE
  %[1]s new -method NAME FILE         add a method at FILE's marker; then run go generate

-client=false leaves out the typed clients, which only a Go driver needs.

Examples:
  %[1]s new judge Judge
  %[1]s new -method LogProbs judge/main.go
  %[1]s judge
`

var errUsage = errors.New("wrong arguments")

func main() {
	switch err := run(context.Background(), os.Args[1:]); {
	case err == nil:
	case errors.Is(err, flag.ErrHelp):
		fmt.Printf(usage, filepath.Base(os.Args[0]))
	case errors.Is(err, errUsage):
		fmt.Fprintf(os.Stderr, usage, filepath.Base(os.Args[0]))
		os.Exit(2)
	default:
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("actorgen", flag.ContinueOnError)
	flags.Usage = func() {}
	client := flags.Bool("client", true, "")
	var method string
	isNew := len(args) > 0 && args[0] == "new"
	if isNew {
		args = args[1:]
		flags.StringVar(&method, "method", "", "")
	}
	if err := flags.Parse(args); err != nil {
		return errors.Join(errUsage, err)
	}
	options := codegen.Options{NoClient: !*client}
	switch {
	case !isNew && flags.NArg() <= 1:
		return codegen.Generate(ctx, filepath.Clean(flags.Arg(0)), options)
	case isNew && method != "" && flags.NArg() == 1:
		return codegen.AddMethod(flags.Arg(0), method)
	case isNew && method == "" && flags.NArg() == 2:
		path, err := codegen.NewActor(flags.Arg(0), flags.Arg(1), options)
		if err != nil {
			return err
		}
		fmt.Println(path)
		return codegen.Generate(ctx, flags.Arg(0), options)
	}
	return errUsage
}
