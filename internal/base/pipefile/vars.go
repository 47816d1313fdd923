package pipefile

import (
	"regexp"
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/base/suggest"
)

const varsKey = "vars"

var (
	varName = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	// varUse is ${NAME} or ${vars.NAME}. Another $ before it makes it text.
	varUse = regexp.MustCompile(`(\$?)\$\{(vars\.)?([A-Za-z_]\w*)\}`)
	// misuse is meant for a use, and is none.
	misuse = regexp.MustCompile(`(?:^|[^$])(\$\{(?:vars\.[^}]*[^\w}][^}]*|[a-z_]\w*\.[^}]*|\s+[a-z_][\w.]*\s*)\})`)
	// actorKind may stand before a path.
	actorKind = regexp.MustCompile(`^(python|go|exec):`)
)

// variables puts the values of vars in place of their uses. Where there are none, all text stays as it is.
type variables struct {
	*node
	// open has those that are being expanded, and done those that have been.
	open, done map[*node]bool
	copies     treeBuilder
	found      []*Error
}

// takeVars removes the vars from the layers and the overrides, and merges them.
func takeVars(layers []*node, sets []string) (_ *variables, otherSets []string, _ error) {
	root := &node{kind: mappingNode}
	root.add(varsKey, &node{kind: mappingNode})
	v := &variables{node: root.children[0], open: map[*node]bool{}, done: map[*node]bool{}}
	for _, layer := range layers {
		if vars := layer.remove(varsKey); vars != nil && !vars.isBlank() && !vars.isNull() {
			v.merge(vars, varsKey)
		}
	}
	var own []string
	for _, set := range sets {
		if key, _, _ := strings.Cut(set, "="); within(strings.TrimSpace(key), varsKey) {
			own = append(own, set)
		} else {
			otherSets = append(otherSets, set)
		}
	}
	if err := applyOverrides(root, own, &variables{node: &node{}}); err != nil {
		return nil, nil, err
	}
	if root.label(""); v.kind != mappingNode {
		return nil, nil, v.at.errorf("vars must be a mapping, not %s; write vars: {model: NAME}", v.describe())
	}
	for _, each := range v.children {
		if !varName.MatchString(each.key) {
			return nil, nil, each.at.errorf("%.60q is no name for a var; use letters, digits and _", each.key)
		}
	}
	return v, otherSets, nil
}

func (v *variables) names() (names []string) {
	for _, each := range v.children {
		names = append(names, each.key)
	}
	return names
}

// expand replaces the uses at and below a node. A value that is nothing but a use keeps the var's type.
func (v *variables) expand(n *node) {
	if len(v.children) == 0 || len(v.found) > maxReported {
		return
	}
	for _, child := range n.children {
		v.expand(child)
	}
	for _, found := range misuse.FindAllStringSubmatch(n.text, -1) {
		if varUse.FindString(found[1]) == "" && !within(n.at.key, "setup") {
			v.found = append(v.found, n.at.errorf("%.60s is no var's use; write ${NAME}, with no spaces or keys below it, or $%.60[1]s to keep it as text", found[1]))
		}
	}
	whole, first := n.text, true
	var source *node
	text := varUse.ReplaceAllStringFunc(whole, func(use string) string {
		leads := first && strings.HasPrefix(actorKind.ReplaceAllString(whole, ""), use)
		first = false
		value := v.lookUp(use, n.at)
		switch {
		case value == nil && strings.HasPrefix(use, "$$"):
			return use[1:]
		case value == nil:
			return use
		case leads:
			source = value
		}
		n.vars = slices.Concat(n.vars, value.vars, []string{value.key})
		if use != whole && (!value.isScalar() || value.isNull()) {
			v.found = append(v.found, n.at.errorf("%s is %s, which cannot stand inside text; use it as a whole value", use, value.describe()))
		}
		if v.copies.bytes += len(value.text); v.copies.bytes > 2*maxFileBytes {
			return ""
		}
		return value.text
	})
	switch {
	case v.copies.bytes > 2*maxFileBytes:
		v.fail(tooLarge(n.at, "the pipeline, with its vars written out,"))
	case source != nil && varUse.FindString(whole) == whole:
		copied, err := v.copies.copy(source, n.at, strings.Count(n.at.key, "."))
		if err != nil {
			v.fail(err)
			return
		}
		copied.key = n.key
		copied.each(func(below *node) { below.vars = slices.Concat(below.vars, []string{source.key}) })
		*n = *copied
	case source != nil && (strings.HasPrefix(source.text, "./") || strings.HasPrefix(source.text, "../")): // which says where it was given
		n.kind, n.text, n.at = source.kind, text, source.at
	case text != whole:
		n.kind, n.text = textNode, text
	}
}

// fail is for a limit, which every later use would pass too.
func (v *variables) fail(err *Error) {
	v.found, v.children = append(v.found, err), nil
}

// lookUp returns nil for what is not a var's use: a shell's own variables are in capitals, or in a set-up command.
func (v *variables) lookUp(use string, at place) *node {
	parts := varUse.FindStringSubmatch(use)
	escaped, prefixed, name := parts[1] != "", parts[2] != "", parts[3]
	value := v.child(name)
	switch {
	case escaped || len(v.children) == 0:
		return nil
	case value == nil && (prefixed || name == strings.ToLower(name) && !within(at.key, "setup")):
		v.found = append(v.found, at.errorf("unknown var %q; %s (to keep it as text, write $%s)", name, suggest.Hint(name, v.names()), use))
		return nil
	case v.open[value]:
		v.found = append(v.found, at.errorf("the var %s is made of itself; give it a value of its own", name))
		return nil
	case value != nil && !v.done[value]:
		v.open[value] = true
		v.expand(value)
		v.open[value], v.done[value] = false, true
	}
	return value
}

// each visits a node and all below it.
func (n *node) each(visit func(*node)) {
	visit(n)
	for _, child := range n.children {
		child.each(visit)
	}
}

// report also refuses a var that nothing uses, or an override of one whose uses have all been replaced, since that would have no effect.
func (v *variables) report(root *node) error {
	if len(v.found) > 0 {
		return joinErrors(v.found)
	}
	used := slices.DeleteFunc(v.names(), func(name string) bool { return !v.done[v.child(name)] })
	left := map[string]bool{}
	root.each(func(n *node) {
		for _, name := range n.vars {
			left[name] = true
		}
	})
	for _, each := range v.children {
		if v.done[each] && !left[each.key] && each.at.set != "" && !each.isNull() {
			v.found = append(v.found, each.at.errorf("the var %s has no effect, since a later file or override replaces each use of it; set those keys, or take that out", each.key))
		}
		if !v.done[each] {
			fix := "write ${" + each.key + "} where it is meant, or remove it"
			if len(used) > 0 {
				fix = suggest.Hint(each.key, used) + " (or " + fix + ")"
			}
			v.found = append(v.found, each.at.errorf("nothing uses the var %s; %s", each.key, fix))
		}
	}
	return joinErrors(v.found)
}
