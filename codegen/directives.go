package codegen

import (
	"go/ast"
	"go/token"
	"regexp"
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/base/suggest"
)

const directivePrefix = "//callboard:"

// directiveOptions lists what each directive takes. An option that ends in = needs a value.
var directiveOptions = map[string][]string{
	"actor":  {"name=", "concurrency=", "loads_any_layout", "takes_adapters", "takes_files"},
	"method": {"scope=", "mutates", "compares", "drops", "agent", "overlaps", "values", "inputs_from="},
	"ignore": nil,
}

// spacedDirective matches a directive that the space has made a plain comment.
var spacedDirective = regexp.MustCompile(`^// +callboard:(actor|method|ignore)( +[a-z_]+(=\S+)?)* *$`)

type directive struct {
	pos     token.Pos
	verb    string
	options map[string]string
	used    bool
}

func (d *directive) has(option string) bool {
	_, ok := d.options[option]
	return ok
}

// readDirectives files each directive under the name that its declaration declares.
func (r *reader) readDirectives(file *ast.File) {
	owners := make(map[*ast.CommentGroup]token.Pos)
	for _, decl := range file.Decls {
		switch decl := decl.(type) {
		case *ast.FuncDecl:
			owners[decl.Doc] = decl.Name.Pos()
		case *ast.GenDecl:
			for _, s := range decl.Specs {
				if s, ok := s.(*ast.TypeSpec); ok {
					owners[s.Doc] = s.Name.Pos()
					if len(decl.Specs) == 1 {
						owners[decl.Doc] = s.Name.Pos()
					}
				}
			}
		}
	}
	for _, group := range file.Comments {
		for _, comment := range group.List {
			d := r.parseDirective(comment)
			if d == nil {
				continue
			}
			owner, attached := owners[group]
			if !attached {
				owner = d.pos
			}
			if r.directives[owner] != nil {
				r.errorf(d.pos, "this declaration has a directive already; put all options on one line")
				continue
			}
			r.directives[owner] = d
		}
	}
}

func (r *reader) parseDirective(comment *ast.Comment) *directive {
	if spacedDirective.MatchString(comment.Text) {
		r.errorf(comment.Pos(), "a directive has no space after the slashes; write //%s", strings.TrimSpace(comment.Text[2:]))
	}
	text, ok := strings.CutPrefix(comment.Text, directivePrefix)
	text, _, _ = strings.Cut(text, "//")
	words := strings.Fields(text)
	if !ok || len(words) == 0 {
		return nil
	}
	d := &directive{pos: comment.Pos(), verb: words[0], options: make(map[string]string)}
	known, ok := directiveOptions[d.verb]
	if !ok {
		r.errorf(d.pos, "unknown directive %q; %s", d.verb, suggest.Hint(d.verb, []string{"actor", "method", "ignore"}))
		return nil
	}
	for _, word := range words[1:] {
		key, value, hasValue := strings.Cut(word, "=")
		switch flag, valued := slices.Contains(known, key), slices.Contains(known, key+"="); {
		case len(known) == 0:
			r.errorf(d.pos, "%s%s takes no options; remove %q", directivePrefix, d.verb, word)
		case !flag && !valued:
			r.errorf(d.pos, "unknown option %q; %s", key, suggest.Hint(key, known))
		case flag && hasValue:
			r.errorf(d.pos, "%s takes no value; write it alone, or leave it out", key)
		case valued && value == "":
			r.errorf(d.pos, "%s needs a value; write %[1]s=VALUE with no spaces", key)
		case d.has(key):
			r.errorf(d.pos, "%s is given twice; keep one", key)
		default:
			d.options[key] = value
		}
	}
	return d
}

// take returns the directive of the name declared at pos, if it has this verb.
func (r *reader) take(pos token.Pos, verb string) *directive {
	d := r.directives[pos]
	if d == nil || d.verb != verb {
		return nil
	}
	d.used = true
	return d
}

func (r *reader) reportUnusedDirectives() {
	for _, d := range r.directives {
		switch {
		case d.used:
		case d.verb == "actor":
			r.errorf(d.pos, "%sactor marks nothing here; put it directly above a top-level struct type", directivePrefix)
		default:
			r.errorf(d.pos, "%s%s marks nothing here; put it directly above a method of a type marked %[1]sactor", directivePrefix, d.verb)
		}
	}
}
