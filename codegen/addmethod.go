package codegen

import (
	"cmp"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"slices"
	"strings"
)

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
