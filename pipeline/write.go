package pipeline

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// YAML returns the pipeline with its overrides and defaults written out and
// its paths absolute. [Parse] gives the same File for it, from any folder.
func (f *File) YAML() []byte { return []byte(f.tree().document()) }

// Values returns what [File.YAML] writes, as JSON values.
func (f *File) Values() map[string]any { return f.tree().plain().(map[string]any) }

func (f *File) tree() *node { return encode(reflect.ValueOf(f).Elem(), field{}) }

func encode(v reflect.Value, f field) *node {
	if v.Kind() == reflect.Interface || v.Kind() == reflect.Pointer {
		v = v.Elem()
	}
	if !v.IsValid() {
		return &node{text: "null"}
	}
	switch value := v.Interface().(type) {
	case string:
		return &node{kind: textNode, text: value}
	case ActorRef:
		return &node{kind: textNode, text: value.String()}
	case time.Duration:
		return &node{text: formatDuration(value)}
	case []Model:
		n := &node{kind: mappingNode}
		for _, m := range value {
			n.add(m.Name, encode(reflect.ValueOf(m), field{}))
		}
		return n
	}
	switch {
	case f.bytes:
		return &node{text: formatSize(v.Int())}
	case v.Kind() == reflect.Struct:
		return encodeSection(v)
	case v.Kind() == reflect.Map:
		n := &node{kind: mappingNode}
		for key, value := range v.Seq2() {
			n.add(key.String(), encode(value, field{}))
		}
		slices.SortFunc(n.children, func(a, b *node) int { return strings.Compare(a.key, b.key) })
		return n
	case v.Kind() == reflect.Slice && f.path && v.Len() == 1:
		return encode(v.Index(0), f)
	case v.Kind() == reflect.Slice:
		n := &node{kind: listNode}
		for i := range v.Len() {
			n.add(strconv.Itoa(i), encode(v.Index(i), field{}))
		}
		return n
	}
	return &node{text: fmt.Sprint(v.Interface())}
}

// encodeSection spells out numbers and booleans even at their defaults, which a
// later release may change.
func encodeSection(v reflect.Value) *node {
	n := &node{kind: mappingNode}
	for _, f := range fieldsOf(v.Type()) {
		value := v.FieldByIndex(f.index)
		kind := value.Kind()
		mayBeEmpty := f.omitEmpty || kind == reflect.String || kind == reflect.Map || kind == reflect.Slice
		if !mayBeEmpty || !value.IsZero() {
			n.add(f.key, encode(value, f))
		}
	}
	return n
}

func (n *node) add(key string, child *node) {
	child.key = key
	n.children = append(n.children, child)
}

// plain returns what the node stands for, as JSON holds it.
func (n *node) plain() any {
	switch n.kind {
	case mappingNode:
		entries := make(map[string]any, len(n.children))
		for _, child := range n.children {
			entries[child.key] = child.plain()
		}
		return entries
	case listNode:
		items := make([]any, len(n.children))
		for i, child := range n.children {
			items[i] = child.plain()
		}
		return items
	default:
		value, _ := n.scalar()
		return value
	}
}

func formatDuration(d time.Duration) string {
	text := d.String()
	if d >= time.Minute && d%time.Minute == 0 {
		text = strings.TrimSuffix(text, "0s")
	}
	if d >= time.Hour && d%time.Hour == 0 {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// formatSize is exact: it uses the largest unit that divides the size.
func formatSize(size int64) string {
	for _, unit := range []struct {
		name string
		size int64
	}{{"PiB", 1 << 50}, {"TiB", 1 << 40}, {"TB", 1e12}, {"GiB", 1 << 30}, {"GB", 1e9}, {"MiB", 1 << 20}, {"MB", 1e6}, {"KiB", 1 << 10}} {
		if size%unit.size == 0 {
			return fmt.Sprint(size/unit.size, unit.name)
		}
	}
	return fmt.Sprint(size, "B")
}

func (n *node) document() string {
	var out strings.Builder
	n.writeBlock(&out, "", "")
	return out.String()
}

// writeBlock writes one child to a line. The first line starts with lead, and the others with indent.
func (n *node) writeBlock(out *strings.Builder, lead, indent string) {
	for _, child := range n.children {
		switch {
		case n.kind == listNode && child.isLeaf():
			fmt.Fprintf(out, "%s- %s\n", lead, child.inline())
		case n.kind == listNode:
			child.writeBlock(out, lead+"- ", indent+"  ")
		case child.isLeaf():
			fmt.Fprintf(out, "%s%s: %s\n", lead, quote(child.key), child.inline())
		default:
			fmt.Fprintf(out, "%s%s:\n", lead, quote(child.key))
			child.writeBlock(out, indent+"  ", indent+"  ")
		}
		lead = indent
	}
}

// isLeaf reports a value that fits one line: a scalar, a list of scalars or an empty mapping.
func (n *node) isLeaf() bool {
	if n.kind == mappingNode {
		return len(n.children) == 0
	}
	return !slices.ContainsFunc(n.children, func(child *node) bool { return !child.isScalar() })
}

// inline writes a leaf.
func (n *node) inline() string {
	switch n.kind {
	case textNode:
		return quote(n.text)
	case mappingNode:
		return "{}"
	case listNode:
		items := make([]string, len(n.children))
		for i, child := range n.children {
			items[i] = child.inline()
		}
		return "[" + strings.Join(items, ", ") + "]"
	default:
		return n.text
	}
}

var (
	plainText = regexp.MustCompile(`^[A-Za-z_/][A-Za-z0-9_./-]*$`)
	// reservedWord includes what YAML 1.1 readers, such as PyYAML, take for booleans.
	reservedWord = regexp.MustCompile(`(?i)^(null|true|false|yes|no|on|off|y|n)$`)
)

// quote leaves text bare only where every YAML reader takes it for text. Go's escapes are all YAML's too.
func quote(text string) string {
	if plainText.MatchString(text) && !reservedWord.MatchString(text) {
		return text
	}
	return strconv.Quote(text)
}
