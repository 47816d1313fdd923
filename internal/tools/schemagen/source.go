package main

import (
	"errors"
	"go/ast"
	"go/constant"
	"go/types"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/tools/go/packages"

	"github.com/callboard/callboard/internal/base/pipefile"
)

// source is what package pipefile's text says of each TYPE.FIELD.
type source struct {
	// docs also has the comments of types, by their names.
	docs    map[string]string
	choices map[string][]any
	ranges  map[string][]any
}

func readSource() (*source, error) {
	config := &packages.Config{Mode: packages.NeedSyntax | packages.NeedTypes | packages.NeedTypesInfo}
	loaded, err := packages.Load(config, reflect.TypeFor[pipefile.File]().PkgPath())
	if err != nil {
		return nil, err
	}
	s := &source{docs: map[string]string{}, choices: map[string][]any{}, ranges: map[string][]any{}}
	for _, file := range loaded[0].Syntax {
		for node := range ast.Preorder(file) {
			switch node := node.(type) {
			case *ast.GenDecl:
				s.readDocs(node)
			case *ast.CallExpr:
				s.readCheck(node, loaded[0].TypesInfo)
			}
		}
	}
	if len(s.choices) == 0 || len(s.ranges) == 0 {
		return nil, errors.New("package pipefile no longer validates with oneOf and inRange; change readCheck to follow it")
	}
	return s, nil
}

func (s *source) readDocs(declaration *ast.GenDecl) {
	for _, spec := range declaration.Specs {
		named, ok := spec.(*ast.TypeSpec)
		if !ok {
			continue
		}
		s.docs[named.Name.Name] = declaration.Doc.Text()
		if section, ok := named.Type.(*ast.StructType); ok {
			var doc string
			for _, field := range section.Fields.List {
				// A comment goes on to the fields below it that it names.
				for _, name := range field.Names {
					if field.Doc != nil || !slices.Contains(goName.FindAllString(doc, -1), name.Name) {
						doc = field.Doc.Text()
					}
					s.docs[named.Name.Name+"."+name.Name] = doc
				}
			}
		}
	}
}

// readCheck notes oneOf(KEY, WHAT, FIELD, CHOICES...) and inRange(KEY, FIELD, LEAST, MOST), where all after the field is constant.
func (s *source) readCheck(call *ast.CallExpr, info *types.Info) {
	method, ok := call.Fun.(*ast.SelectorExpr)
	if !ok {
		return
	}
	into, args := s.ranges, call.Args
	switch method.Sel.Name {
	case "oneOf":
		into, args = s.choices, args[2:]
	case "inRange":
		args = args[1:]
	default:
		return
	}
	var constants []any
	for _, arg := range args[1:] {
		if info.Types[arg].Value == nil {
			return
		}
		constants = append(constants, constant.Val(info.Types[arg].Value))
	}
	for node := range ast.Preorder(args[0]) {
		if field, ok := node.(*ast.SelectorExpr); ok {
			owner := types.TypeString(info.TypeOf(field.X), func(*types.Package) string { return "" })
			into[strings.TrimPrefix(owner, "*")+"."+field.Sel.Name] = constants
			return
		}
	}
}

var goName = regexp.MustCompile(`\b[A-Z]\w*`)

// describe returns the first paragraph of a key's comment, or else of its type's, with Go's
// names turned into keys. What only a Go programmer needs belongs in a later paragraph.
func (s *source) describe(k pipefile.Field, siblings []pipefile.Field) string {
	t := k.Type
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	doc, subject := s.docs[k.ID], k.Name
	if doc == "" || strings.HasPrefix(doc, k.Name+" is nil") {
		doc, subject = s.docs[t.Name()], t.Name()
	}
	doc, _, _ = strings.Cut(doc, "\n\n")
	doc = strings.Join(strings.Fields(doc), " ")
	names := map[string]string{}
	for _, sibling := range siblings {
		names[sibling.Name] = sibling.Key
	}
	delete(names, "Python") // after the first word, it is the language
	if rest, ok := strings.CutPrefix(doc, subject+" "); ok {
		doc = "`" + k.Key + "` " + rest
	}
	return goName.ReplaceAllStringFunc(doc, func(word string) string {
		if name, ok := names[word]; ok {
			return "`" + name + "`"
		}
		return word
	})
}
