package pipefile

import (
	"errors"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

// parseFile returns the mapping at the top of a pipeline file.
func parseFile(data []byte, start place) (*node, error) {
	text, err := decodeText(data, start)
	if err != nil {
		return nil, err
	}
	root, err := parseYAML(text, start, 0)
	switch {
	case err != nil:
		return nil, err
	case root.isBlank():
		return nil, start.errorf("the file is empty; the head's `init DIR` command writes a pipeline to start from")
	case root.kind != mappingNode:
		return nil, root.at.errorf("a pipeline is a mapping with the keys version, data, models and flow, not %s", root.describe())
	}
	root.at = start
	return root, nil
}

// parseYAML reads one document, which is to stand at the given depth.
func parseYAML(text string, origin place, depth int) (root *node, failure *Error) {
	defer func() {
		// The head parses what clients send, so a fault in the library must not end it.
		if recover() != nil {
			root, failure = nil, origin.errorf("this is not valid YAML; look for a bracket, quote or key that is left open")
		}
	}()
	if !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	for line := range strings.Lines(text) {
		if strings.Count(line, "\t") > maxTabsPerLine {
			return nil, origin.errorf(`a line has more than the limit of %d tabs; write them as \t in double quotes`, maxTabsPerLine)
		}
	}
	tokens := lexer.Tokenize(text)
	if err := checkTokens(tokens, origin); err != nil {
		return nil, err
	}
	// Duplicates are found in the tree, where a key that overrides a merged one is none.
	file, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if err != nil {
		return nil, syntaxError(err, text, origin)
	}
	var body ast.Node
	for _, doc := range file.Docs {
		if doc.Body == nil || doc.Body.Type() == ast.DirectiveType {
			continue
		}
		if body != nil {
			return nil, origin.of(doc.Body).errorf("a second YAML document starts here; a pipeline is one document, so remove the --- above")
		}
		body = doc.Body
	}
	b := treeBuilder{origin: origin, anchors: map[string]*node{}}
	return b.build(body, depth)
}

// checkTokens refuses what would cost the parser quadratic time.
func checkTokens(tokens token.Tokens, origin place) *Error {
	if len(tokens) > maxTokens {
		return tooManyValues(origin)
	}
	var brackets, dashes, keys, line int
	for _, tk := range tokens {
		if tk.Position.Line != line {
			line, dashes = tk.Position.Line, 0
		}
		switch tk.Type {
		case token.MappingStartType, token.SequenceStartType:
			brackets++
		case token.MappingEndType, token.SequenceEndType:
			brackets = max(brackets-1, 0)
		case token.SequenceEntryType:
			dashes++
		case token.MappingKeyType:
			return origin.at(tk).errorf("a value that starts with \"? \" must be quoted")
		case token.MappingValueType:
			if keys++; keys > maxValues {
				return tooManyValues(origin)
			}
			if tk.Prev != nil && len(tk.Prev.Value) > maxKeyBytes {
				return keyTooLong(origin.at(tk.Prev))
			}
		case token.TagType:
			if tk.Value != string(token.StringTag) {
				return origin.at(tk).errorf("the tag %.60s is not supported; remove it, or quote the value if it is text", tk.Value)
			}
		default:
		}
		if brackets+dashes > maxDepth {
			return tooDeep(origin.at(tk))
		}
	}
	return nil
}

func keyTooLong(at place) *Error {
	return at.errorf("a key is longer than the limit of %d bytes", maxKeyBytes)
}

func syntaxError(err error, text string, origin place) *Error {
	located, ok := errors.AsType[yaml.Error](err)
	if !ok || located.GetToken() == nil {
		return origin.errorf("this is not valid YAML: %v", err)
	}
	tk, message := located.GetToken(), located.GetMessage()
	at := origin.at(tk)
	if origin.set != "" {
		return at.errorf("the value is not valid YAML: %s; to give it as text, quote it inside the shell's quotes, as in 'key=\"text\"'", message)
	}
	line := ""
	if lines := strings.Split(text, "\n"); at.line >= 1 && at.line <= len(lines) {
		line = lines[at.line-1]
	}
	fix := `check the indentation here and above, put a space after a key's colon, and quote text that has ": " in it`
	switch {
	case strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
		at.column = strings.IndexByte(line, '\t') + 1
		return at.errorf("this line is indented with a tab; YAML takes only spaces")
	case strings.HasPrefix(line, "```"):
		return at.errorf("this is a Markdown code fence; remove it, and the one that goes with it")
	case strings.ContainsFunc(line, isFalseSpace):
		return falseSpace(at, line)
	case strings.Contains(line, "${") && strings.Contains(line, ": {"):
		fix = `inside braces, put a var in quotes, as in {model: "${model}"}`
	case strings.Contains(message, "quoted text"):
		fix = "close the quote"
	case strings.Contains(message, "escape"):
		fix = "put text with backslashes in single quotes"
	case strings.ContainsAny(message, "[]{}") || strings.Contains(message, "flow"):
		fix = "look for a missing comma or bracket, and quote text that has one in it"
	}
	return at.errorf("this is not valid YAML: %s; %s", message, fix)
}

// at returns the place of a token. All of an override is one place.
func (p place) at(tk *token.Token) place {
	if p.set == "" && tk != nil && tk.Position != nil {
		p.line, p.column = tk.Position.Line, max(tk.Position.Column, 1)
	}
	return p
}

// of returns the place where a value starts.
func (p place) of(n ast.Node) place {
	if m, ok := n.(*ast.MappingNode); ok && !m.IsFlowStyle && len(m.Values) > 0 {
		n = m.Values[0].Key
	}
	return p.at(n.GetToken())
}
