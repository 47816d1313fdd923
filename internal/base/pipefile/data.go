package pipefile

import (
	"cmp"
	"reflect"

	"github.com/callboard/callboard/internal/base/settings"
)

// Files says where records are, and how to read them.
type Files struct {
	// Paths names files, folders, globs or hf://datasets/OWNER/NAME. Records are numbered across them in order.
	Paths     []DataPath `yaml:"path,required"`
	Selection `yaml:",inline"`
	// Format and Separator need only be given where the files do not tell.
	Format    string `yaml:"format"`
	Separator string `yaml:"separator"`
	// Columns maps a column's name to its path in a record, such as reward_model.ground_truth.
	Columns map[string]string `yaml:"columns"`
}

// DataPath is one of the data's paths, which may be written as its text alone.
type DataPath struct {
	// Path names a file, a folder, a glob or hf://datasets/OWNER/NAME[@REVISION][/FILES].
	Path string `yaml:"path,required,path,hub"`
	// Weight is its share of the prompts that are drawn, relative to the other paths' weights.
	Weight    float64 `yaml:"weight,omitempty"`
	Selection `yaml:",inline"`
}

// Selection says which records a path stands for. What the data gives holds for each path that does not give its own.
type Selection struct {
	// Subset names one of the configurations of a data set on the hub.
	Subset string `yaml:"subset"`
	// Split names a part of a data set, a range of its records, or both, as in train[:1000].
	Split string `yaml:"split"`
	// Map names a function that reshapes or drops each record, as python:FILE:NAME.
	Map string `yaml:"map"`
}

var dataPathType = reflect.TypeFor[DataPath]()

func (p DataPath) isBare() bool { return p == DataPath{Path: p.Path} }

// Selected returns the paths, each with all that holds for it.
func (f Files) Selected() []DataPath {
	paths := make([]DataPath, len(f.Paths))
	for i, path := range f.Paths {
		path.Selection = Selection{Subset: cmp.Or(path.Subset, f.Subset), Split: cmp.Or(path.Split, f.Split), Map: cmp.Or(path.Map, f.Map)}
		paths[i] = path
	}
	return paths
}

// Datasets yields the data and that of an evaluation, by their keys.
func (f *File) Datasets(yield func(string, *Files) bool) {
	if yield("data", &f.Data.Files) && f.Evaluation != nil {
		yield("evaluation.data", &f.Evaluation.Data)
	}
}

// visitMaps visits each map's file. The visitor returns the path that is to stand there.
func (f *File) visitMaps(visit func(key string, ref ActorRef) string) {
	each := func(parent string, selection *Selection) {
		if text := visitFiles(parent+".map", selection.Map, visit); text != "" {
			selection.Map = text
		}
	}
	for key, files := range f.Datasets {
		each(key, &files.Selection)
		for i := range files.Paths {
			each(settings.JoinKey(key+".path", i), &files.Paths[i].Selection)
		}
	}
}

// dataPath reads a path, with or without keys of its own.
func (d *decoder) dataPath(n *node, into reflect.Value, key string) {
	if n.kind == mappingNode {
		d.section(n, into, key)
	} else {
		d.scalar(n, into.Field(0), key, FieldsOf(dataPathType)[0])
	}
}

// loneDataPath reads a path that is not in a list, and whose keys therefore belong beside it.
func (d *decoder) loneDataPath(n *node, into reflect.Value, key string) {
	if n.kind == mappingNode {
		d.mismatch(n, key, "a path or a list", `start each item with "- "`)
	} else {
		d.dataPath(n, into, key)
	}
}

// Data says which prompts a step draws.
type Data struct {
	Files `yaml:",inline"`
	// PromptsPerStep is how many records a step draws.
	PromptsPerStep int `yaml:"prompts_per_step"`
	// SamplesPerPrompt is how many rows each record gives. They form its group.
	SamplesPerPrompt int `yaml:"samples_per_prompt"`
	// Epochs ends the run after so many passes, or at its last step if that is sooner.
	Epochs int `yaml:"epochs,omitempty"`
	// Shuffle gives each epoch a new order. It is on by default when a model trains and rows are not saved.
	Shuffle bool `yaml:"shuffle"`
}
