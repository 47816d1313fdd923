package pipefile

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/callboard/callboard/internal/base/settings"
)

type nodeKind int

const (
	// plainNode is an unquoted scalar, whose type depends on who reads it.
	plainNode nodeKind = iota
	textNode
	listNode
	mappingNode
)

// node is a YAML value with its aliases expanded. It keeps a scalar's text as typed.
type node struct {
	kind nodeKind
	// key is the name in the enclosing mapping, and at is where that was given.
	key      string
	at       place
	text     string
	children []*node
	// implied marks a node that exists only because an override names a key below it.
	implied bool
	// vars are those that its value comes from.
	vars []string
}

func (n *node) isScalar() bool { return n.kind == plainNode || n.kind == textNode }

// isBlank reports a key with nothing after it.
func (n *node) isBlank() bool { return n.kind == plainNode && n.text == "" }

// isNull reports a value that is spelt out as null.
func (n *node) isNull() bool {
	return n.kind == plainNode && slices.Contains([]string{"null", "Null", "NULL", "~"}, n.text)
}

func (n *node) child(key string) *node {
	for _, c := range n.children {
		if c.key == key {
			return c
		}
	}
	return nil
}

func (n *node) count() int {
	total := 1
	for _, c := range n.children {
		total += c.count()
	}
	return total
}

func (n *node) describe() string {
	switch {
	case n.kind == listNode:
		return "a list"
	case n.kind == mappingNode:
		return "a mapping"
	case n.kind == plainNode && decimalText.MatchString(n.text):
		return fmt.Sprintf("%.60s", n.text)
	}
	return fmt.Sprintf("%.60q", n.text)
}

// Numbers are those of YAML 1.2, so that 1e-5 is one and 010 is ten, with
// underscores between digits as in Python.
const digitsPattern = `[0-9]+(_[0-9]+)*`

var (
	integerText = regexp.MustCompile(`^[-+]?` + digitsPattern + `$`)
	radixText   = regexp.MustCompile(`^(0x[0-9a-fA-F]+|0o[0-7]+)$`)
	decimalText = regexp.MustCompile(`^[-+]?(\.[0-9]+|` + digitsPattern + `(\.(` + digitsPattern + `)?)?)([eE][-+]?[0-9]+)?$`)
	notFinite   = regexp.MustCompile(`^([-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN))$`)
)

// number returns a finite number in one spelling for each value, but with a
// float told from an integer.
func (n *node) number() (json.Number, bool) {
	if n.kind != plainNode || len(n.text) > maxNumberBytes {
		return "", false
	}
	digits := strings.ReplaceAll(n.text, "_", "")
	switch {
	case integerText.MatchString(n.text):
		i, _ := new(big.Int).SetString(digits, 10)
		return json.Number(i.String()), true
	case radixText.MatchString(n.text):
		i, _ := new(big.Int).SetString(digits, 0)
		return json.Number(i.String()), true
	case decimalText.MatchString(n.text):
		f, err := strconv.ParseFloat(digits, 64)
		return json.Number(formatFloat(f)), err == nil
	}
	return "", false
}

// formatFloat always writes a point, without which YAML 1.1 readers take 1e-05 for text.
func formatFloat(f float64) string {
	format := byte('f')
	if size := math.Abs(f); size != 0 && (size < 1e-4 || size >= 1e16) {
		format = 'e'
	}
	mantissa, exponent, hasExponent := strings.Cut(strconv.FormatFloat(f, format, -1, 64), "e")
	if !strings.Contains(mantissa, ".") {
		mantissa += ".0"
	}
	if hasExponent {
		return mantissa + "e" + exponent
	}
	return mantissa
}

// wholeNumber also takes 1e3 and 64.0.
func (n *node) wholeNumber() (*big.Int, bool) {
	number, _ := n.number()
	return settings.WholeNumber(number.String())
}

// scalar returns the JSON value of a scalar that no field gives a type to. It
// reports false for a number that JSON cannot hold.
func (n *node) scalar() (any, bool) {
	if n.kind == textNode {
		return n.text, true
	}
	if n.isBlank() || n.isNull() {
		return nil, true
	}
	switch n.text {
	case "true", "True", "TRUE":
		return true, true
	case "false", "False", "FALSE":
		return false, true
	}
	if number, ok := n.number(); ok {
		return number, true
	}
	return n.text, !notFinite.MatchString(n.text) && !decimalText.MatchString(n.text)
}
