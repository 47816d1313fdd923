package pipefile

import (
	"fmt"
	"strings"

	"github.com/callboard/callboard/internal/base/settings"
)

// findOtherName returns the entry of [otherNames] for a dotted key, or nil.
func findOtherName(key string) (found *otherName) {
	longest := 0
	for i := range otherNames {
		for name := range strings.FieldsSeq(otherNames[i].theirs) {
			if len(name) > longest && (key == name || strings.HasSuffix(key, "."+name)) {
				found, longest = &otherNames[i], len(name)
			}
		}
	}
	return found
}

func (o *otherName) advice(key string) string {
	var advice string
	switch {
	case o.ours == "":
		return "Callboard has no such setting: " + o.note
	case o.home == inFile:
		advice = "Callboard calls it " + o.ours
	case o.ours == key:
		advice = "it belongs in " + o.home.text
	default:
		advice = fmt.Sprintf("Callboard calls it %s, in %s", o.ours, o.home.text)
	}
	if o.note != "" {
		advice += ", " + o.note
	}
	return advice
}

// foreignKey is a key of another framework, inside a section of that framework.
type foreignKey struct {
	*otherName
	node *node
	key  string
}

// knownBelow returns the keys in an unknown section that [otherNames] has. A model that is in the wrong place has none.
func knownBelow(n *node, key string) (found []foreignKey) {
	if actor := n.child("actor"); n.kind != mappingNode || actor != nil && actor.isScalar() {
		return nil
	}
	for _, child := range n.children {
		path := settings.JoinKey(key, child.key)
		if below := knownBelow(child, path); len(below) > 0 {
			found = append(found, below...)
		} else if other := findOtherName(path); other != nil {
			found = append(found, foreignKey{other, child, path})
		}
	}
	return found
}

// Refusal returns the error for a setting at a dotted key, in the words of the model's actor that has refused it.
// Where the actor does not know a key that another framework has, it adds what Callboard calls that.
func (f *File) Refusal(model, key, message string) error {
	key = f.asWritten(key)
	complaint, hint, _ := strings.Cut(message, "; ")
	n, method := f.tree(), ""
	for name := range strings.SplitSeq(key, ".") {
		if call := n.child("call"); call != nil && name == "args" {
			_, method = Stage{Call: call.text}.Target()
		}
		if n = n.child(name); n == nil { // one of the names has a dot
			n = &node{key: name}
		}
	}
	if !strings.HasPrefix(complaint, "unknown key ") {
		return f.Errorf(key, "%s: %s", model, message)
	}
	var found []*Error
	for _, each := range knownBelow(n, n.key) {
		at := f.placeOf(strings.TrimSuffix(key, n.key) + each.key)
		found = append(found, at.errorf("%s: unknown key %q; %s", model, each.key, each.advice(each.node.key)))
	}
	if len(found) > 0 {
		return joinErrors(found)
	}
	if other := findOtherName(key); other != nil && !other.isAt(n.key, method, f.Model(model).Trains) {
		// The actor may be a user's, to whom the name means something else.
		message = fmt.Sprintf("%s; %s (otherwise, %s)", complaint, other.advice(n.key), hint)
	}
	return f.Errorf(key, "%s: %s", model, message)
}

// isAt reports whether a setting is in its place already, so that only this actor lacks it. The method is empty for a config.
func (o *otherName) isAt(key, method string, trains bool) bool {
	return o.ours == key && o.home != inFile && o.home.method == method && (trains || !o.home.trains)
}
