package codegen

import (
	"context"
	"errors"
	"fmt"
	"go/build"
	"os"
	"strings"

	"golang.org/x/tools/go/packages"
)

const (
	modulePath   = "github.com/callboard/callboard"
	actorPath    = modulePath + "/actor"
	batchingPath = modulePath + "/batching"
)

// load type-checks the package without its generated file. Type errors are
// left in the result, since code that uses generated names must have some.
func load(ctx context.Context, dir string) (*packages.Package, error) {
	files, err := sourceFiles(dir)
	if err != nil {
		return nil, err
	}
	if err := checkSDK(ctx, dir); err != nil {
		return nil, err
	}
	mode := packages.NeedName | packages.NeedImports | packages.NeedSyntax | packages.NeedTypes | packages.NeedTypesInfo
	loaded, err := packages.Load(&packages.Config{Context: ctx, Dir: dir, Mode: mode}, files...)
	if err != nil {
		return nil, fmt.Errorf("loading %s: %w", dir, err)
	}
	if len(loaded) != 1 {
		return nil, fmt.Errorf("%s must hold one package; run go vet there", dir)
	}
	var fatal []error
	for _, problem := range loaded[0].Errors {
		if problem.Kind == packages.ParseError || len(loaded[0].Syntax) == 0 {
			fatal = append(fatal, problem)
		}
	}
	return loaded[0], errors.Join(fatal...)
}

// checkSDK makes sure that code generated in dir could import this module.
func checkSDK(ctx context.Context, dir string) error {
	loaded, err := packages.Load(&packages.Config{Context: ctx, Dir: dir, Mode: packages.NeedName}, actorPath)
	if err == nil && len(loaded) == 1 && len(loaded[0].Errors) > 0 {
		err = errors.New(loaded[0].Errors[0].Msg)
	}
	if err == nil {
		return nil
	}
	reason, _, _ := strings.Cut(err.Error(), "\n")
	return fmt.Errorf("%s cannot import Callboard (%s)\nIf it is in no module, run: go mod init NAME\nThen run: go get -tool %s/cmd/actorgen", dir, reason, modulePath)
}

func sourceFiles(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var files []string
	for _, entry := range entries {
		name := entry.Name()
		if entry.IsDir() || name == FileName || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			continue
		}
		// A file that cannot be matched is broken, and the parser says where.
		if built, err := build.Default.MatchFile(dir, name); built || err != nil {
			files = append(files, "./"+name)
		}
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("%s has no Go files; start an actor with: actorgen new %[1]s TYPE", dir)
	}
	return files, nil
}
