package pipefile

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/token"

	"github.com/callboard/callboard/internal/base/suggest"
)

// treeBuilder turns the parser's tree into nodes. An alias becomes a copy, so
// that an override changes only the place that it names.
type treeBuilder struct {
	origin        place
	anchors       map[string]*node
	values, bytes int
}

func (b *treeBuilder) build(from ast.Node, depth int) (*node, *Error) {
	if from == nil {
		return &node{at: b.origin}, nil
	}
	n := &node{at: b.origin.of(from)}
	switch from := from.(type) {
	case *ast.AnchorNode:
		n, err := b.build(from.Value, depth)
		b.anchors[from.Name.GetToken().Value] = n
		return n, err
	case *ast.AliasNode:
		return b.alias(from.Value.GetToken().Value, n.at, depth)
	case *ast.TagNode: // !!str, the one tag that checkTokens lets by
		n, err := b.build(from.Value, depth)
		if err == nil && n.kind == plainNode {
			n.kind = textNode
		}
		return n, err
	case *ast.MappingNode:
		return b.mapping(n, from.Values, depth)
	case *ast.SequenceNode:
		return b.list(n, from, depth)
	case *ast.LiteralNode:
		n.kind, n.text = textNode, from.Value.Value
	case ast.ScalarNode:
		switch tk := from.GetToken(); tk.Type {
		case token.ImplicitNullType:
		case token.SingleQuoteType, token.DoubleQuoteType:
			n.kind, n.text = textNode, tk.Value
		default:
			n.text = tk.Value
			if err := checkUnquoted(tk, n.at); err != nil {
				return nil, err
			}
		}
	default:
		return nil, n.at.errorf("a value is expected here; quote it if it is text")
	}
	return n, b.admit(n, n.at, depth)
}

// checkUnquoted refuses text that would be read as something other than what the user sees.
func checkUnquoted(tk *token.Token, at place) *Error {
	first, _ := utf8.DecodeRuneInString(tk.Value)
	last, _ := utf8.DecodeLastRuneInString(tk.Value)
	switch {
	case isFalseSpace(first) || isFalseSpace(last):
		return falseSpace(at, tk.Value)
	case strings.ContainsRune("“”„‘’", first):
		return at.errorf(`%c is no quotation mark to YAML; use " or '`, first)
	case strings.Contains(strings.TrimSpace(tk.Origin), "\t"):
		// The parser would drop it.
		return at.errorf("this text has a tab in it; quote the text, or use spaces")
	}
	return nil
}

// admit counts a node against the limits.
func (b *treeBuilder) admit(n *node, at place, depth int) *Error {
	b.values++
	b.bytes += len(n.text)
	switch {
	case depth > maxDepth:
		return tooDeep(at)
	case b.values > maxTokens:
		return tooManyValues(at)
	case b.bytes > maxFileBytes:
		return tooLarge(at, "the pipeline, with its aliases written out,")
	}
	return nil
}

func (b *treeBuilder) alias(name string, at place, depth int) (*node, *Error) {
	anchored := b.anchors[name]
	if anchored == nil {
		hint := suggest.Hint(name, slices.Sorted(maps.Keys(b.anchors)))
		return nil, at.errorf("no anchor &%.60s is complete before this alias; %s", name, cmp.Or(hint, "quote text that starts with *"))
	}
	n, err := b.copy(anchored, at, depth)
	if err == nil {
		n.at = at
	}
	return n, err
}

func (b *treeBuilder) copy(from *node, alias place, depth int) (*node, *Error) {
	n := &node{kind: from.kind, key: from.key, at: from.at, text: from.text, vars: from.vars}
	if err := b.admit(n, alias, depth); err != nil {
		return nil, err
	}
	for _, child := range from.children {
		c, err := b.copy(child, alias, depth+1)
		if err != nil {
			return nil, err
		}
		n.children = append(n.children, c)
	}
	return n, nil
}

func (b *treeBuilder) list(n *node, from *ast.SequenceNode, depth int) (*node, *Error) {
	n.kind = listNode
	for _, item := range from.Values {
		// Inside braces the parser also takes [host:80] for a mapping.
		if pair, ok := item.(*ast.MappingNode); ok && from.IsFlowStyle && !pair.IsFlowStyle {
			return nil, b.origin.of(item).errorf("this item has a colon; quote it if it is text, or put it in braces if it is a mapping")
		}
		child, err := b.build(item, depth+1)
		if err != nil {
			return nil, err
		}
		n.children = append(n.children, child)
	}
	return n, b.admit(n, n.at, depth)
}

func (b *treeBuilder) mapping(n *node, pairs []*ast.MappingValueNode, depth int) (*node, *Error) {
	n.kind = mappingNode
	seen := map[string]*node{}
	var merged []*node
	for _, pair := range pairs {
		if pair.Key.IsMergeKey() {
			entries, err := b.merged(pair, depth)
			if err != nil {
				return nil, err
			}
			merged = append(merged, entries...)
			continue
		}
		child, err := b.entry(pair, depth+1)
		if err != nil {
			return nil, err
		}
		if first := seen[child.key]; first != nil {
			if first.at.line == child.at.line {
				return nil, child.at.errorf("the key %q is given twice; keep one", child.key)
			}
			return nil, child.at.errorf("the key %q is already given on line %d; keep one", child.key, first.at.line)
		}
		seen[child.key] = child
		n.children = append(n.children, child)
	}
	for _, child := range merged {
		if seen[child.key] == nil {
			seen[child.key] = child
			n.children = append(n.children, child)
		}
	}
	return n, b.admit(n, n.at, depth)
}

func (b *treeBuilder) entry(pair *ast.MappingValueNode, depth int) (*node, *Error) {
	key, err := b.build(pair.Key, depth)
	switch {
	case err != nil:
		return nil, err
	case !key.isScalar():
		return nil, key.at.errorf("a key must be text, not %s", key.describe())
	case len(key.text) > maxKeyBytes:
		return nil, keyTooLong(key.at)
	case pair.Start.Type != token.MappingValueType:
		// YAML would read {rate: 0,5} as a rate of 0 and a key 5.
		return nil, key.at.errorf("%s stands in braces with no key; write key: value, quote text that has a comma, and write decimals with a point", key.describe())
	}
	value, err := b.build(pair.Value, depth)
	if err != nil {
		return nil, err
	}
	value.key, value.at = key.text, key.at
	return value, nil
}

// merged returns the entries that a << key brings in, the winners first.
func (b *treeBuilder) merged(pair *ast.MappingValueNode, depth int) ([]*node, *Error) {
	value, err := b.build(pair.Value, depth)
	if err != nil {
		return nil, err
	}
	sources := []*node{value}
	if value.kind == listNode {
		sources = value.children
	}
	var entries []*node
	for _, s := range sources {
		if s.kind != mappingNode {
			return nil, s.at.errorf("<< merges mappings, not %s; write <<: *anchor", s.describe())
		}
		for _, child := range s.children {
			c, err := b.copy(child, value.at, depth+1)
			if err != nil {
				return nil, err
			}
			entries = append(entries, c)
		}
	}
	return entries, nil
}
