package pipefile

import (
	"iter"
	"maps"
	"slices"

	"github.com/callboard/callboard/internal/base/settings"
)

// Code returns what the models' actors are, and then what their stages' args, their configs and the data name as python:FILE:NAME.
func (f *File) Code() []ActorRef {
	var refs []ActorRef
	for _, model := range f.Models {
		refs = append(refs, model.Actor)
	}
	for _, stage := range f.Calls() {
		for _, ref := range f.fileArgs(stage) {
			refs = append(refs, ref)
		}
	}
	f.visitConfigFiles(func(_ string, ref ActorRef) string {
		refs = append(refs, ref)
		return ref.Path
	})
	return refs
}

// fileArgs yields the args of a Python actor's stage that name something in a Python file.
func (f *File) fileArgs(stage Stage) iter.Seq2[string, ActorRef] {
	return func(yield func(string, ActorRef) bool) {
		name, _ := stage.Target()
		if model := f.Model(name); model == nil || model.Actor.Kind != "python" {
			return
		}
		for _, arg := range slices.Sorted(maps.Keys(stage.Args)) {
			text, _ := stage.Args[arg].(string)
			if ref, err := ParseActorRef(text); err == nil && ref.Kind == "python" && ref.hasFile() && !yield(arg, ref) {
				return
			}
		}
	}
}

// resolveFileArgs makes their paths absolute, as those of actors are.
func (d *decoder) resolveFileArgs() {
	d.file.visitConfigFiles(func(key string, ref ActorRef) string { return d.resolve(ref.Path, d.file.places[key], key) })
	for stageKey, stage := range d.file.Calls() {
		for arg, ref := range d.file.fileArgs(stage) {
			key := settings.JoinKey(stageKey+".args", arg)
			ref.Path = d.resolve(ref.Path, d.file.places[key], key)
			stage.Args[arg] = ref.String()
		}
	}
}
