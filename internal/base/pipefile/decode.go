package pipefile

import (
	"reflect"
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/base/settings"
	"github.com/callboard/callboard/internal/base/suggest"
)

// decoder fills a File from nodes, and collects the mistakes on the way.
type decoder struct {
	file                *File
	fileDir, currentDir string
	// workDirFrom is the folder of the extended file that gives workdir, if one does.
	workDirFrom string
	// given holds the dotted keys that have a value of their own, not a default.
	given map[string]bool
	// failed holds the keys whose values cannot be relied on.
	failed []string
	found  []*Error
}

// fail records a mistake, unless it may follow from an earlier one.
func (d *decoder) fail(key, format string, args ...any) {
	if !slices.ContainsFunc(d.failed, func(failed string) bool { return within(key, failed) }) {
		d.failed = append(d.failed, key)
		d.found = append(d.found, d.file.placeOf(key).errorf(format, args...))
	}
}

// sound reports that there is no mistake at, above or below key.
func (d *decoder) sound(key string) bool {
	return !slices.ContainsFunc(d.failed, func(failed string) bool { return within(key, failed) || within(failed, key) })
}

func (d *decoder) report() error { return joinErrors(d.found) }

func (d *decoder) mismatch(n *node, key, want, fix string) {
	if n.isBlank() {
		d.fail(key, "%s has no value; give %s", key, want)
		return
	}
	if fix != "" {
		fix = "; " + fix
	}
	d.fail(key, "%s must be %s, not %s%s", key, want, n.describe(), fix)
}

func (d *decoder) decode(n *node, into reflect.Value, key string, f Field) {
	d.file.places[key], d.given[key] = n.at, true
	switch t := into.Type(); {
	case t == actorRefType:
		d.actorRef(n, into, key)
	case t == dataPathType:
		d.dataPath(n, into, key)
	case t == modelsType:
		d.models(n, key)
	case t == rewardsType:
		into.Set(reflect.ValueOf(d.rewards(n, key)))
	case t.Kind() == reflect.Pointer:
		into.Set(reflect.New(t.Elem()))
		d.decode(n, into.Elem(), key, f)
	case t.Kind() == reflect.Struct:
		d.section(n, into, key)
	case t.Kind() == reflect.Slice:
		d.list(n, into, key, f)
	case t.Kind() == reflect.Map:
		d.mapping(n, into, key)
	case t.Kind() == reflect.Interface:
		if value := d.freeForm(n, key); value != nil {
			into.Set(reflect.ValueOf(value))
		}
	default:
		d.scalar(n, into, key, f)
	}
}

// section reads a mapping with fixed keys. A key set to null takes its default.
func (d *decoder) section(n *node, into reflect.Value, key string) {
	setDefaults(into.Addr().Interface())
	fields := FieldsOf(into.Type())
	if n.kind != mappingNode && !n.isBlank() {
		d.mismatch(n, key, "a mapping", sectionFix(into.Type(), fields))
		return
	}
	for _, child := range n.children {
		path := settings.JoinKey(key, child.key)
		i := slices.IndexFunc(fields, func(f Field) bool { return f.Key == child.key })
		switch {
		case i < 0:
			if meant := d.refuseKey(child, key, into.Type()); meant != "" && n.child(meant) == nil {
				d.failed = append(d.failed, settings.JoinKey(key, meant))
			}
		case child.isNull():
			d.file.places[path] = child.at
		default:
			d.decode(child, into.FieldByIndex(fields[i].Index), path, fields[i])
		}
	}
	for _, f := range fields {
		if path := settings.JoinKey(key, f.Key); f.Required && !d.given[path] {
			d.fail(path, "%s is missing; add %s", path, examples[f.Key])
		}
	}
}

func inSection(key string) string {
	if key == "" {
		return ""
	}
	return " in " + key
}

// models reads the mapping by name. A model set to null is left out.
func (d *decoder) models(n *node, key string) {
	if n.kind != mappingNode {
		d.mismatch(n, key, "a mapping of names to models", "write "+examples[key])
		return
	}
	count := len(n.children)
	for _, child := range n.children {
		if rewards := child.child("rewards"); rewards != nil {
			count += len(rewards.children)
		}
	}
	if count > maxModels {
		d.fail(key, "the pipeline has %d models, above the limit of %d", count, maxModels)
		return
	}
	for _, child := range n.children {
		if !child.isNull() {
			m := Model{Name: child.key}
			d.refuseMisspelt(child, settings.JoinKey(key, m.Name), "model", d.modelNames(func(m Model) bool { return m.PartOf == "" }))
			d.decode(child, reflect.ValueOf(&m).Elem(), settings.JoinKey(key, m.Name), Field{})
			d.file.Models = append(d.file.Models, flatten(m)...)
		}
	}
}

// refuseMisspelt catches an override that makes a new model or reward by accident.
func (d *decoder) refuseMisspelt(n *node, key, what string, names []string) {
	rewards := n.child("rewards")
	hasActor := func(n *node) bool { return n.child("actor") != nil }
	if !n.implied || len(names) == 0 || hasActor(n) || rewards != nil && slices.ContainsFunc(rewards.children, hasActor) {
		return
	}
	d.file.places[key] = n.at
	if m := d.file.Model(n.key); m != nil && m.PartOf != "" {
		d.fail(key, "%s is one of the rewards of %s; its keys are under %s", m.Name, m.PartOf, m.key())
	}
	d.fail(key, "unknown %s %q; %s (to add a %[1]s, set its actor too)", what, n.key, suggest.Hint(n.key, names))
}

func (d *decoder) list(n *node, into reflect.Value, key string, f Field) {
	items := n.children
	switch {
	case n.isBlank():
	case n.isScalar() && into.Type().Elem().Kind() == reflect.String:
		into.Set(reflect.MakeSlice(into.Type(), 1, 1))
		d.scalar(n, into.Index(0), key, f)
	case n.kind != listNode && into.Type().Elem() == dataPathType:
		into.Set(reflect.MakeSlice(into.Type(), 1, 1))
		d.loneDataPath(n, into.Index(0), key)
		return
	case n.kind != listNode:
		d.mismatch(n, key, "a list", `start each item with "- "`)
		return
	}
	for i, child := range items {
		item := reflect.New(into.Type().Elem()).Elem()
		d.decode(child, item, settings.JoinKey(key, i), f)
		into.Set(reflect.Append(into, item))
	}
}

// mapping reads a mapping whose keys the user chooses. An empty one stays nil.
func (d *decoder) mapping(n *node, into reflect.Value, key string) {
	if n.kind != mappingNode && !n.isBlank() {
		// The value is not shown: in env it may be a secret.
		d.fail(key, "%s must be a mapping; write it as {name: value}", key)
		return
	}
	for _, child := range n.children {
		if into.IsNil() {
			into.Set(reflect.MakeMap(into.Type()))
		}
		value := reflect.New(into.Type().Elem()).Elem()
		if child.isBlank() && value.Kind() == reflect.String {
			child.kind = textNode
		}
		d.decode(child, value, settings.JoinKey(key, child.key), Field{})
		into.SetMapIndex(reflect.ValueOf(child.key), value)
	}
}

// freeForm reads a value of config or args, whose type only the actor knows.
func (d *decoder) freeForm(n *node, key string) any {
	d.file.places[key] = n.at
	switch n.kind {
	case listNode:
		items := make([]any, len(n.children))
		for i, child := range n.children {
			items[i] = d.freeForm(child, settings.JoinKey(key, i))
		}
		return items
	case mappingNode:
		entries := make(map[string]any, len(n.children))
		for _, child := range n.children {
			entries[child.key] = d.freeForm(child, settings.JoinKey(key, child.key))
		}
		return entries
	default:
	}
	// An actor would look for these in workdir.
	isElsewhere := n.kind == plainNode && n.at.set != "" || !slices.Contains([]string{"", d.fileDir, d.workDirFrom}, n.at.dir)
	if isElsewhere && (strings.HasPrefix(n.text, "./") || strings.HasPrefix(n.text, "../")) {
		return d.resolve(n.text, n.at, key)
	}
	value, ok := n.scalar()
	if !ok {
		d.mismatch(n, key, "a finite number", "give a large one such as 1e30, or quote it if it is text")
	}
	return value
}
