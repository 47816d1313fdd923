package pipefile

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
)

// YAML returns the pipeline with its overrides and defaults written out and
// its paths absolute. [Parse] gives the same File for it, from any folder.
func (f *File) YAML() []byte { return f.tree().document() }

// Values returns what [File.YAML] writes, as JSON values.
func (f *File) Values() map[string]any {
	d := decoder{file: &File{source: source{places: map[string]place{}}}}
	return d.freeForm(f.tree(), "").(map[string]any)
}

func (f *File) tree() *node { return encode(reflect.ValueOf(f).Elem(), Field{}) }

func encode(v reflect.Value, f Field) *node {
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
	case DataPath:
		if value.isBare() {
			return &node{kind: textNode, text: value.Path}
		}
	case []DataPath:
		if len(value) == 1 && value[0].isBare() {
			return encode(v.Index(0), f)
		}
	case time.Duration:
		return &node{text: FormatDuration(value)}
	case []Model:
		return encodeModels(value)
	}
	switch {
	case f.Bytes:
		return &node{text: formatSize(v.Int())}
	case v.Kind() == reflect.Struct:
		return encodeSection(v)
	case v.Kind() == reflect.Map:
		n := &node{kind: mappingNode}
		for key, value := range v.Seq2() {
			n.add(key.String(), encode(value, Field{}))
		}
		slices.SortFunc(n.children, func(a, b *node) int { return strings.Compare(a.key, b.key) })
		return n
	case v.Kind() == reflect.Slice:
		n := &node{kind: listNode}
		for i := range v.Len() {
			n.add(strconv.Itoa(i), encode(v.Index(i), Field{}))
		}
		return n
	}
	return &node{text: fmt.Sprint(v.Interface())}
}

// encodeSection spells out numbers and booleans even at their defaults, which a
// later release may change.
func encodeSection(v reflect.Value) *node {
	n := &node{kind: mappingNode}
	for _, f := range FieldsOf(v.Type()) {
		value := v.FieldByIndex(f.Index)
		kind := value.Kind()
		mayBeEmpty := f.omitEmpty || kind == reflect.String || kind == reflect.Map || kind == reflect.Slice
		if !mayBeEmpty || !value.IsZero() {
			n.add(f.Key, encode(value, f))
		}
	}
	return n
}

func (n *node) add(key string, child *node) {
	child.key = key
	n.children = append(n.children, child)
}

// FormatDuration leaves out minutes and seconds that are zero.
func FormatDuration(d time.Duration) string { return zeroUnits.Replace(d.String()) }

var zeroUnits = strings.NewReplacer("h0m0s", "h", "m0s", "m")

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

func (n *node) document() []byte { return []byte(n.yaml(false) + "\n") }

// isLeaf reports a value that fits one line: a scalar, a list of scalars or an empty mapping.
func (n *node) isLeaf() bool {
	return !slices.ContainsFunc(n.children, func(child *node) bool { return n.kind == mappingNode || !child.isScalar() })
}

// plainText is what the encoder may leave bare. By itself it would also leave 1e5, <<, and text with tabs.
var plainText = regexp.MustCompile(`^[A-Za-z_/][A-Za-z0-9_./-]*$`)

func (n *node) yaml(oneLine bool) string {
	root, _ := yaml.ValueToNode(n.encodable(oneLine), yaml.IndentSequence(true), yaml.Flow(oneLine)) // it holds nothing that can fail
	for _, entry := range ast.Filter(ast.MappingValueType, root) {
		if key := entry.(*ast.MappingValueNode).Key.(*ast.StringNode); key.Value[0] != '"' && !plainText.MatchString(key.Value) {
			key.Value = strconv.Quote(key.Value)
		}
	}
	return root.String()
}

// written is YAML already.
type written string

func (w written) MarshalYAML() ([]byte, error) { return []byte(w), nil }

func (n *node) encodable(oneLine bool) any {
	switch {
	case n.kind == plainNode:
		return written(n.text)
	case n.kind == textNode && plainText.MatchString(n.text):
		return n.text
	case n.kind == textNode:
		return written(strconv.Quote(n.text)) // Go's escapes are all YAML's too
	case n.isLeaf() && !oneLine:
		return written(n.yaml(true))
	}
	entries, items := yaml.MapSlice{}, []any{}
	for _, child := range n.children {
		value := child.encodable(oneLine)
		entries, items = append(entries, yaml.MapItem{Key: child.key, Value: value}), append(items, value)
	}
	if n.kind == mappingNode {
		return entries
	}
	return items
}
