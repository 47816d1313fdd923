package pipefile

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/callboard/callboard/internal/base/settings"
	"github.com/callboard/callboard/internal/base/suggest"
)

// applyOverrides applies each a.b=value in turn.
func applyOverrides(root *node, sets []string, vars *variables) error {
	var found []*Error
	size := 0
	for _, set := range sets {
		at := place{set: showOverride(set)}
		if size += len(set); size > maxFileBytes {
			return tooLarge(at, "the text of all overrides")
		}
		if err := applyOverride(root, set, at, vars); err != nil {
			found = append(found, err)
		}
	}
	return joinErrors(found)
}

// showOverride shortens an override for messages, and keeps a secret out of them.
func showOverride(set string) string {
	const longest = 200
	if key, _, ok := strings.Cut(set, "="); ok && strings.Contains(set, "env") && secretName.MatchString(set) {
		set = key + "=..."
	}
	if len(set) > longest {
		set = set[:longest] + "..."
	}
	return cmp.Or(strings.ToValidUTF8(set, "?"), `""`)
}

func applyOverride(root *node, set string, at place, vars *variables) *Error {
	key, text, ok := strings.Cut(set, "=")
	path := splitKey(strings.TrimSpace(key))
	switch {
	case !ok || slices.Contains(path, ""):
		return at.errorf("an override is KEY=VALUE, as in models.policy.replicas=4")
	case !utf8.ValidString(set) || strings.ContainsRune(set, 0):
		return at.errorf("the override is not UTF-8 text")
	case strings.ContainsAny(key, "[]"):
		return at.errorf("name a list's item by its index after a dot, as in flow.0.route=stride")
	case path[0] == extendsKey:
		return at.errorf("an override cannot change what a file extends; write a file that does")
	case len(path) > maxDepth:
		return tooDeep(at)
	case slices.ContainsFunc(path, func(name string) bool { return len(name) > maxKeyBytes }):
		return keyTooLong(at)
	}
	value, err := parseYAML(newlines.Replace(text), at, len(path))
	if err != nil {
		return err
	}
	if value.isBlank() && strings.TrimSpace(text) != "" {
		return at.errorf("YAML finds no value in this text; quote it inside the shell's quotes, as in 'key=\"#text\"'")
	}
	value.label(strings.Join(path, "."))
	vars.expand(value)
	target, isStage := root, false
	for done := 0; done < len(path); {
		var taken int
		key := strings.Join(path[:done], ".")
		isStage = target.isFlow(key)
		if done == len(path)-1 && value.isNull() && modelsKey.MatchString(key) && target.child(path[done]) == nil {
			return target.noSuchModel(path[done], at)
		}
		if target, taken, err = target.descend(path[done:], key, at); err != nil {
			return err
		}
		done += taken
	}
	if isStage && value.isNull() {
		root.drop(target)
	}
	value.key = target.key
	*target = *value
	return nil
}

// splitKey splits at dots, except those after a backslash, as in a label's name.
func splitKey(key string) []string {
	path := strings.Split(strings.ReplaceAll(key, `\.`, "\x00"), ".")
	for i, name := range path {
		path[i] = strings.ReplaceAll(name, "\x00", ".")
	}
	return path
}

// descend returns the child that a path starts with, and adds it if need be. A stage's name may take several of the path's parts.
func (n *node) descend(path []string, key string, at place) (_ *node, taken int, _ *Error) {
	name := path[0]
	if n.isBlank() || n.isNull() {
		n.kind, n.text = mappingNode, ""
		if name == "0" {
			n.kind = listNode
		}
	}
	switch n.kind {
	case mappingNode:
		if child := n.child(name); child != nil {
			return child, 1, nil
		}
	case listNode:
		i, err := strconv.Atoi(name)
		if err != nil && n.isFlow(key) {
			if stage, taken := n.findStage(path); stage != nil {
				return stage, taken, nil
			}
			names, _ := n.stagesByName()
			name = strings.Join(path[:min(len(path), 2)], ".")
			hint := suggest.Hint(name, slices.DeleteFunc(names, func(name string) bool { return name == "" }))
			return nil, 0, at.errorf("%s has no stage %q; %s (or count from 0, and use %d to add one)", key, name, hint, len(n.children))
		}
		if err != nil || i < 0 || i > len(n.children) {
			return nil, 0, at.errorf("%s is a list and has no item %q; count from 0, and use %d to add an item", key, name, len(n.children))
		}
		if i < len(n.children) {
			return n.children[i], 1, nil
		}
	default:
		return nil, 0, at.errorf("%s is a single value and has no key %q; set %s itself", key, name, key)
	}
	child := &node{key: name, at: at, implied: true}
	n.children = append(n.children, child)
	return child, 1, nil
}

// scalarsByKey returns the scalars among JSON values as text, by the keys that --set takes.
func scalarsByKey(values map[string]any) map[string]string {
	flat := map[string]string{}
	var add func(key string, value any)
	add = func(key string, value any) {
		switch value := value.(type) {
		case map[string]any:
			for name, item := range value {
				add(settings.JoinKey(key, name), item)
			}
		case []any:
			for i, item := range value {
				add(settings.JoinKey(key, i), item)
			}
		default:
			flat[key] = fmt.Sprint(value)
		}
	}
	add("", values)
	return flat
}
