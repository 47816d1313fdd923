package pipefile

import (
	"fmt"

	"github.com/callboard/callboard/internal/base/settings"
)

// Diff returns one line for each key whose value differs, such as
// "models.trainer.replicas: 2 -> 4". A missing side reads "(not set)".
func Diff(before, after *File) []string {
	return diffNodes(nil, "", before.tree(), after.tree())
}

// diffNodes appends the differences below key. Either node may be nil.
func diffNodes(lines []string, key string, before, after *node) []string {
	was, is := summarize(before), summarize(after)
	isLeaf := func(n *node) bool { return n != nil && n.isLeaf() }
	if isLeaf(before) || isLeaf(after) || before != nil && after != nil && before.kind != after.kind {
		if was != is {
			lines = append(lines, fmt.Sprintf("%s: %s -> %s", key, was, is))
		}
		return lines
	}
	if before == nil {
		before = new(node)
	}
	if after == nil {
		after = new(node)
	}
	for _, child := range before.children {
		lines = diffNodes(lines, settings.JoinKey(key, child.key), child, after.child(child.key))
	}
	for _, child := range after.children {
		if before.child(child.key) == nil {
			lines = diffNodes(lines, settings.JoinKey(key, child.key), nil, child)
		}
	}
	return lines
}

func summarize(n *node) string {
	switch {
	case n == nil:
		return "(not set)"
	case n.isLeaf():
		return n.yaml(true)
	}
	return "(" + n.describe() + ")"
}
