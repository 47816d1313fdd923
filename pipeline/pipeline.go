// Package pipeline reads a pipeline file, with its overrides and defaults applied.
//
// It checks all that the YAML alone can tell. What depends on the actors and
// the data takes a cluster to find out: `callboard-head check` does that.
package pipeline

import "github.com/callboard/callboard/internal/base/pipefile"

// Source is a pipeline's text and overrides, and the folders that their paths start from.
type Source = pipefile.Source

// Resources is what each rank of a model reserves.
type Resources = pipefile.Resources

// File is a checked pipeline. Its paths are absolute.
type File struct {
	Name string
	Data struct{ Paths []string }

	whole *pipefile.File
}

// Model is one of a pipeline's models.
type Model struct {
	// Actor is as the file spells it, such as builtin:tiny-lm.
	Actor    string
	Replicas int
}

// Parse does no I/O. Its error has a line for each mistake, with the place and the likely fix.
func Parse(src Source) (*File, error) {
	whole, err := pipefile.Parse(src)
	if err != nil {
		return nil, err
	}
	f := &File{Name: whole.Name, whole: whole}
	for _, path := range whole.Data.Paths {
		f.Data.Paths = append(f.Data.Paths, path.Path)
	}
	return f, nil
}

// Model returns the model of that name, or nil.
func (f *File) Model(name string) *Model {
	m := f.whole.Model(name)
	if m == nil {
		return nil
	}
	return &Model{Actor: m.Actor.String(), Replicas: m.Replicas}
}
