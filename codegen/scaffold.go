package codegen

import (
	"cmp"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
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

// AddMethod adds a method and its two structs of columns to a file, above the
// marker that [NewActor] leaves and with the marker's indentation. The method
// goes to the nearest actor before the marker. If that has it already, nothing changes.
func AddMethod(path, name string) error {
	if err := checkExported(name); err != nil {
		return err
	}
	if _, isHook := hookSignatures[name]; isHook {
		return fmt.Errorf("%s is the name of a hook; choose another", name)
	}
	source, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, path, source, parser.ParseComments)
	if err != nil {
		return err
	}
	at, err := findMarker(files, file)
	if err != nil {
		return err
	}
	position := files.Position(at)
	actor := actorBefore(file, at)
	if actor == "" {
		return fmt.Errorf("%s:%d: no actor comes before the marker; move it below a type marked %sactor", path, position.Line, directivePrefix)
	}
	receiver, exists := receiverOf(file, actor, name)
	if exists {
		return nil
	}
	if taken := declared(file, name+"In", name+"Out"); taken != nil {
		return fmt.Errorf("%s:%d: the new method needs the name %s; rename that, or choose another method name", path, files.Position(taken.Pos()).Line, taken.Name)
	}
	text := insertAbove(string(source), position, fmt.Sprintf(methodTemplate, receiver, name)+"\n")
	if !slices.ContainsFunc(file.Imports, func(s *ast.ImportSpec) bool { return s.Path.Value == `"context"` && s.Name == nil }) {
		end := files.Position(file.Name.End()).Offset
		end += strings.IndexByte(text[end:], '\n') + 1
		text = text[:end] + withLineEnds("\nimport \"context\"\n", text) + text[end:]
	}
	return os.WriteFile(path, []byte(text), 0o666)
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

func findMarker(files *token.FileSet, file *ast.File) (token.Pos, error) {
	var found token.Pos
	for _, group := range file.Comments {
		for _, comment := range group.List {
			if strings.TrimSpace(comment.Text) != marker {
				continue
			}
			at := files.Position(comment.Pos())
			if found.IsValid() {
				return 0, fmt.Errorf("%s:%d: this is a second marker; keep one", at.Filename, at.Line)
			}
			if slices.ContainsFunc(file.Decls, func(d ast.Decl) bool { return d.Pos() < comment.Pos() && files.Position(d.End()).Line >= at.Line }) {
				return 0, fmt.Errorf("%s:%d: the marker is inside a declaration; put it on a line of its own between two", at.Filename, at.Line)
			}
			found = comment.Pos()
		}
	}
	if !found.IsValid() {
		return 0, errors.New(files.Position(file.Package).Filename + " has no marker; add this line where methods should go: " + marker)
	}
	return found, nil
}

func actorBefore(file *ast.File, end token.Pos) (name string) {
	var doc *ast.CommentGroup
	for node := range ast.Preorder(file) {
		switch node := node.(type) {
		case *ast.GenDecl:
			doc = node.Doc
		case *ast.TypeSpec:
			if doc := cmp.Or(node.Doc, doc); doc != nil && node.Pos() < end &&
				slices.ContainsFunc(doc.List, func(c *ast.Comment) bool { return strings.HasPrefix(c.Text, directivePrefix+"actor") }) {
				name = node.Name.Name
			}
		}
	}
	return name
}

// receiverOf returns the receiver that the actor's methods use, and whether one of them has this name.
func receiverOf(file *ast.File, actor, method string) (receiver string, exists bool) {
	receiver = defaultReceiver(actor)
	for _, decl := range file.Decls {
		fn, ok := decl.(*ast.FuncDecl)
		if !ok || fn.Recv.NumFields() != 1 {
			continue
		}
		field := fn.Recv.List[0]
		typ := field.Type
		if star, ok := typ.(*ast.StarExpr); ok {
			typ = star.X
		}
		if ident, ok := typ.(*ast.Ident); ok && ident.Name == actor {
			exists = exists || fn.Name.Name == method
			if len(field.Names) == 1 {
				receiver = field.Names[0].Name + " *" + actor
			}
		}
	}
	return receiver, exists
}

func declared(file *ast.File, names ...string) *ast.Ident {
	for node := range ast.Preorder(file) {
		if s, ok := node.(*ast.TypeSpec); ok && slices.Contains(names, s.Name.Name) {
			return s.Name
		}
	}
	return nil
}

// insertAbove puts lines before the line of a position, indented as far as that position.
func insertAbove(text string, at token.Position, lines string) string {
	start := at.Offset - (at.Column - 1)
	var inserted strings.Builder
	for line := range strings.Lines(lines) {
		if line != "\n" {
			inserted.WriteString(text[start:at.Offset])
		}
		inserted.WriteString(line)
	}
	return text[:start] + withLineEnds(inserted.String(), text) + text[start:]
}

// withLineEnds gives lines the line ends that a file has.
func withLineEnds(lines, file string) string {
	if strings.Contains(file, "\r\n") {
		return strings.ReplaceAll(lines, "\n", "\r\n")
	}
	return lines
}
