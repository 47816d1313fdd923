// Apilist prints all that programs outside this repository may rely on, one
// thing to a line. `make generate` keeps its output in api.txt.
package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"go/types"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/tools/go/packages"
)

//go:embed list_python.py
var listPython string

func main() {
	python := flag.String("python", "python3", "an `interpreter`, which only parses the package")
	bin := flag.String("bin", "bin", "the `folder` with the built commands")
	flag.Parse()
	var lines []string
	add := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	err := errors.Join(listGo(add), listKeys(add), listCommand(add, *bin, "head"), listCommand(add, *bin, "worker"))
	pythonAPI, pythonErr := output(*python, "-c", listPython)
	if err = errors.Join(err, pythonErr); err != nil {
		fmt.Fprintln(os.Stderr, "apilist:", err)
		os.Exit(1)
	}
	lines = append(lines, pythonAPI...)
	slices.Sort(lines)
	fmt.Println(strings.Join(slices.Compact(lines), "\n"))
}

type adder func(format string, args ...any)

func output(program string, args ...string) ([]string, error) {
	text, err := exec.CommandContext(context.Background(), program, args...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%s: %s", program, exit.Stderr)
	}
	return strings.Split(strings.TrimSpace(string(text)), "\n"), err
}

// The packages python and configs only embed those folders in the programs.
var notAPI = regexp.MustCompile(`/(internal|bench|examples|python|configs)(/|$)`)

func listGo(add adder) error {
	all, err := packages.Load(&packages.Config{Mode: packages.NeedName}, "./...")
	if err != nil {
		return err
	}
	var public []string
	for _, pkg := range all {
		if pkg.Name != "main" && !notAPI.MatchString(pkg.PkgPath) {
			public = append(public, pkg.PkgPath)
		}
	}
	loaded, err := packages.Load(&packages.Config{Mode: packages.NeedName | packages.NeedTypes | packages.NeedModule}, public...)
	if err != nil || packages.PrintErrors(loaded) > 0 {
		return errors.Join(err, errors.New("the public packages do not load"))
	}
	for _, pkg := range loaded {
		path := strings.TrimPrefix(pkg.PkgPath, pkg.Module.Path+"/")
		for _, name := range pkg.Types.Scope().Names() {
			if object := pkg.Types.Scope().Lookup(name); object.Exported() {
				listObject(func(format string, args ...any) { add("go "+path+": "+format, args...) }, object)
			}
		}
	}
	return nil
}

func listObject(add adder, object types.Object) {
	short := func(other *types.Package) string {
		if other == object.Pkg() {
			return ""
		}
		return other.Name()
	}
	if constant, ok := object.(*types.Const); ok {
		add("%s = %s", types.ObjectString(object, short), constant.Val())
		return
	}
	fields, isStruct := object.Type().Underlying().(*types.Struct)
	if _, isType := object.(*types.TypeName); !isType || !isStruct {
		add("%s", types.ObjectString(object, short))
		if !isType {
			return
		}
	} else {
		add("type %s struct", types.TypeString(object.Type(), short))
		for i := range fields.NumFields() {
			if field := fields.Field(i); field.Exported() {
				add("%s", strings.TrimSpace(fmt.Sprintf("field %s.%s %s %s", object.Name(), field.Name(), types.TypeString(field.Type(), short), fields.Tag(i))))
			}
		}
	}
	for method := range types.NewMethodSet(types.NewPointer(object.Type())).Methods() {
		if method.Obj().Exported() {
			add("method %s.%s%s", object.Name(), method.Obj().Name(), strings.TrimPrefix(types.TypeString(method.Type(), short), "func"))
		}
	}
}

var flagInHelp = regexp.MustCompile(`^ +(?:-\w, )?(--[\w-]+)`)

// listCommand takes flags from the help, since a command completes only its required ones while it lacks any.
func listCommand(add adder, bin string, command ...string) error {
	name, program := strings.Join(command, " "), bin+"/"+command[0]
	add("command %s", name)
	help, err := output(program, append(slices.Clone(command[1:]), "--help")...)
	for _, line := range help {
		if match := flagInHelp.FindStringSubmatch(line); match != nil {
			add("command %s %s", name, match[1])
		}
	}
	if err != nil || len(command) > 1 {
		return err
	}
	completions, err := output(program, "__complete", "")
	for _, completion := range completions {
		if word, _, _ := strings.Cut(completion, "\t"); err == nil && !strings.HasPrefix(word, ":") && !strings.HasPrefix(word, "-") {
			err = listCommand(add, bin, command[0], word)
		}
	}
	return err
}

// schema is as much of JSON Schema as the pipeline's uses.
type schema struct {
	Ref                  string `json:"$ref"`
	Properties           map[string]*schema
	AdditionalProperties json.RawMessage
	Items                *schema
	Enum                 []any
	AnyOf                []*schema
	Definitions          map[string]*schema
}

func listKeys(add adder) error {
	text, err := os.ReadFile("configs/pipeline.schema.json")
	if err != nil {
		return err
	}
	var root schema
	if err := json.Unmarshal(text, &root); err != nil {
		return err
	}
	var walk func(key string, s *schema, within []string)
	walk = func(key string, s *schema, within []string) {
		if s == nil {
			return
		}
		if name := s.Ref[strings.LastIndex(s.Ref, "/")+1:]; name != "" && !slices.Contains(within, name) {
			walk(key, root.Definitions[name], append(slices.Clip(within), name))
		}
		for name, property := range s.Properties {
			add("key %s", (key + "." + name)[1:])
			walk(key+"."+name, property, within)
		}
		for _, value := range s.Enum {
			if value != nil {
				add("key %s: %v", key[1:], value)
			}
		}
		for _, choice := range s.AnyOf {
			walk(key, choice, within)
		}
		var values *schema
		if json.Unmarshal(s.AdditionalProperties, &values) == nil { // or else it is a boolean
			walk(key+".NAME", values, within)
		}
		walk(key+".INDEX", s.Items, within)
	}
	walk("", &root, nil)
	return nil
}
