package pipefile

import (
	"regexp"
	"slices"
	"strings"
)

var flowKey = regexp.MustCompile(`^(evaluation\.)?flow(\..*\.repeat)?$`)

func (n *node) isFlow(key string) bool { return n.kind == listNode && flowKey.MatchString(key) }

// stagesByName returns a flow's stages, those in a repeat too, under the names that the plan will show.
func (n *node) stagesByName() (names []string, nodes []*node) {
	var stages []Stage
	var collect func(flow *node)
	collect = func(flow *node) {
		for _, item := range flow.children {
			stages, nodes = append(stages, Stage{Name: item.textOf("name"), Call: item.textOf("call")}), append(nodes, item)
			if repeat := item.child("repeat"); repeat != nil {
				collect(repeat)
			}
		}
	}
	collect(n)
	completeStages(stages)
	for _, stage := range stages {
		names = append(names, stage.Name)
	}
	return names, nodes
}

func (n *node) textOf(key string) string {
	if child := n.child(key); child != nil && !child.isNull() {
		return child.text
	}
	return ""
}

// findStage returns the stage that the longest start of a path names, and how much of the path that takes.
func (n *node) findStage(path []string) (_ *node, taken int) {
	names, nodes := n.stagesByName()
	for taken = len(path); taken > 0; taken-- {
		if at := slices.Index(names, strings.Join(path[:taken], ".")); at >= 0 && names[at] != "" {
			return nodes[at], taken
		}
	}
	return nil, 0
}

// Keys returns the keys that --set takes for the values that the pipeline has, with stages by name and by position.
func (f *File) Keys() (keys []string) {
	for _, name := range f.varNames {
		keys = append(keys, varsKey+"."+name)
	}
	for key := range scalarsByKey(f.Values()) {
		keys = append(keys, key)
		for at, stage := range f.Calls() {
			if within(key, at) {
				section, _, _ := strings.Cut(at, "flow")
				keys = append(keys, section+"flow."+stage.Name+key[len(at):])
			}
		}
	}
	return keys
}
