package pipefile

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	// maxVariants keeps a slip from queueing a year's work.
	maxVariants = 1000
	// A label is a folder's name.
	maxLabelBytes, maxLabelValueBytes = 200, 40
)

// Variant is one run of a sweep.
type Variant struct {
	// Label is a name for its folder, which stays the same when the sweep gains values.
	Label  string
	Values []Swept
}

// Swept is a key's value in one variant, as YAML and as JSON would have it.
type Swept struct {
	Key, YAML string
	Value     any
}

// Sets returns the overrides that make the variant.
func (v Variant) Sets() (sets []string) {
	for _, each := range v.Values {
		sets = append(sets, each.Key+"="+each.YAML)
	}
	return sets
}

// Variants returns every combination of the values in lists of the form KEY=[a, b] or KEY=a,b. The last key changes fastest.
func Variants(lists, sets []string) ([]Variant, error) {
	keys := make([]string, len(lists))
	for i, list := range lists {
		key, _, _ := strings.Cut(list, "=")
		keys[i] = strings.TrimSpace(key)
	}
	variants := []Variant{{}}
	for i, list := range lists {
		values, err := sweptValues(list)
		switch key := keys[i]; {
		case err != nil:
		case slices.Index(keys, key) < i || slices.ContainsFunc(sets, func(set string) bool { return strings.HasPrefix(set, key+"=") }):
			err = fmt.Errorf("%s is given twice; keep one", key)
		case len(variants)*len(values) > maxVariants:
			err = fmt.Errorf("the sweep has more than the limit of %d runs; give fewer values", maxVariants)
		}
		if err != nil {
			return nil, &Error{File: "--sweep " + showOverride(list), Key: keys[i], Message: err.Error()}
		}
		var longer []Variant
		for _, variant := range variants {
			for _, value := range values {
				d := decoder{file: &File{source: source{places: map[string]place{}}}}
				swept := Swept{keys[i], value.inline(), d.freeForm(value, "")}
				label := strings.TrimPrefix(variant.Label+","+forName(shortKey(keys, i))+"="+forName(value.shown()), ",")
				longer = append(longer, Variant{label, append(slices.Clone(variant.Values), swept)})
			}
		}
		variants = longer
	}
	for i, variant := range variants {
		if len(variant.Label) > maxLabelBytes {
			variants[i].Label = fmt.Sprintf("%.*s-%.4x", maxLabelBytes, variant.Label, sha256.Sum256([]byte(variant.Label)))
		}
	}
	return variants, nil
}

func sweptValues(list string) ([]*node, error) {
	const form = "write KEY=[a,b], as in --sweep 'seed=[1,2,3]'"
	_, text, _ := strings.Cut(list, "=")
	if text = strings.TrimSpace(text); !strings.HasPrefix(text, "[") {
		text = "[" + text + "]"
	}
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("the list is larger than the limit of %d KiB", maxFileBytes>>10)
	}
	values, failure := parseYAML(text, place{}, 0)
	switch {
	case failure != nil:
		return nil, fmt.Errorf("%s", failure.Message)
	case len(values.children) == 0 || values.kind != listNode:
		return nil, fmt.Errorf("it has no list of values; %s", form)
	}
	seen := map[string]bool{}
	for _, value := range values.children {
		if seen[value.shown()] {
			return nil, fmt.Errorf("the value %.60s is given twice; keep one", value.shown())
		}
		seen[value.shown()] = true
	}
	return values.children, nil
}

// inline returns YAML that reads as this node.
func (n *node) inline() string {
	if n.kind == plainNode {
		return n.text
	}
	return n.yaml(true)
}

// shown is the same however a value was spelt.
func (n *node) shown() string {
	if number, ok := n.number(); ok && strings.ContainsAny(number.String(), ".e") {
		value, _ := number.Float64()
		return strconv.FormatFloat(value, 'g', -1, 64)
	} else if ok {
		return number.String()
	} else if n.isScalar() {
		return n.text
	}
	return n.yaml(true)
}

// shortKey returns the shortest end of a key that no other has.
func shortKey(keys []string, i int) string {
	names := strings.Split(keys[i], ".")
	for from := len(names) - 1; from > 0; from-- {
		end := strings.Join(names[from:], ".")
		if !slices.ContainsFunc(keys, func(other string) bool { return other != keys[i] && strings.HasSuffix("."+other, "."+end) }) {
			return end
		}
	}
	return keys[i]
}

var notForNames = regexp.MustCompile(`[^\w.+-]+`)

// forName keeps the end of what cannot stand in a file's name, and tells it from others by a digest.
func forName(text string) string {
	if text != "" && len(text) <= maxLabelValueBytes && !notForNames.MatchString(text) {
		return text
	}
	end := strings.Trim(notForNames.ReplaceAllString(text[strings.LastIndexByte(strings.TrimRight(text, "/"), '/')+1:], "_"), "_")
	return fmt.Sprintf("%s-%.3x", end[max(len(end)-maxLabelValueBytes, 0):], sha256.Sum256([]byte(text)))
}
