package pipefile

import (
	"cmp"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/base/settings"
	"github.com/callboard/callboard/internal/base/suggest"
)

const (
	extendsKey = "extends"
	// maxLayers is how long a chain of files may be.
	maxLayers = 16
)

// parseLayers returns the file and those that it extends, the farthest first. Read gives their texts.
func parseLayers(src Source, read func(path string) ([]byte, error)) (layers []*node, _ error) {
	paths, text, start := []string{src.Path}, src.Text, place{file: cmp.Or(src.Name, src.Path)}
	for {
		root, err := parseFile(text, start)
		if err != nil {
			return nil, err
		}
		root.label("")
		if err := checkVersion(root); err != nil {
			return nil, err
		}
		if len(layers) > 0 {
			root.remove("name") // a variant is not to pass for its base
		}
		layers = append([]*node{root}, layers...)
		named := root.remove(extendsKey)
		switch {
		case named == nil || named.isNull():
			return layers, nil
		case !named.isScalar() || named.text == "":
			return nil, named.at.errorf("extends must be the path of one pipeline file, not %s; write extends: base.yaml", named.describe())
		case len(layers) == maxLayers:
			return nil, named.at.errorf("more than the limit of %d files extend each other", maxLayers)
		}
		path := absolute(filepath.Dir(paths[len(paths)-1]), named.text)
		if slices.Contains(paths, path) {
			return nil, named.at.errorf("%s extends itself by way of this line; start from another file", path)
		}
		if text, err = read(path); err != nil {
			return nil, named.at.errorf("cannot read %s: %v; give the path of a pipeline, relative to this file", path, err)
		}
		paths, start = append(paths, path), place{file: path, dir: filepath.Dir(path)}
		if near, inside := strings.CutPrefix(path, src.CurrentDir+"/"); inside && src.CurrentDir != "" {
			start.file = near
		}
	}
}

func (n *node) remove(key string) *node {
	child := n.child(key)
	n.children = slices.DeleteFunc(n.children, func(c *node) bool { return c == child })
	return child
}

// merge lays a mapping over this one, key by key. Null removes a key, and a mapping over a flow changes its stages by name.
func (n *node) merge(over *node, key string) (found []*Error) {
	if over.kind != mappingNode || n.kind != mappingNode && !n.isFlow(key) {
		over.key = n.key
		*n = *over
		return nil
	}
	// Stages are all found first, since a new call renames one.
	targets := make([]*node, len(over.children))
	for i, child := range over.children {
		if targets[i] = n.child(child.key); n.kind == listNode {
			var err *Error
			if targets[i], _, err = n.descend([]string{child.key}, key, child.at); err != nil {
				return []*Error{err}
			}
		}
	}
	for i, child := range over.children {
		switch target := targets[i]; {
		case target == nil && child.isNull() && modelsKey.MatchString(key):
			found = append(found, n.noSuchModel(child.key, child.at))
		case target == nil:
			n.children = append(n.children, child)
		case child.isNull():
			n.drop(target)
		default:
			found = append(found, target.merge(child, settings.JoinKey(key, child.key))...)
		}
	}
	return found
}

// modelsKey matches the mappings whose keys the user names, so that nothing else would notice a slip in removing one.
var modelsKey = regexp.MustCompile(`^models(\.[^.]+\.rewards)?$`)

func (n *node) noSuchModel(name string, at place) *Error {
	var names []string
	for _, child := range n.children {
		if child.key != name {
			names = append(names, child.key)
		}
	}
	return at.errorf("there is no %q to remove; %s", name, cmp.Or(suggest.Hint(name, names), "leave this out"))
}

// drop removes a node from wherever it is below this one.
func (n *node) drop(target *node) {
	n.children = slices.DeleteFunc(n.children, func(child *node) bool { return child == target })
	for _, child := range n.children {
		child.drop(target)
	}
}
