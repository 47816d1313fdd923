package pipefile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
)

// Source is all that [Parse] needs, so that any machine gets the same [File] from it.
type Source struct {
	// Path is the absolute path of the file. Paths in the file are relative to its folder.
	Path string
	// Name is the path as the user typed it, for messages.
	Name string
	Text []byte
	// Sets are overrides of the form a.b=value, applied in order.
	Sets []string
	// CurrentDir is the user's current folder. Paths in Sets are relative to it.
	CurrentDir string
	// Extended has the texts of the files that `extends` leads to, by absolute path.
	Extended map[string][]byte
}

// Load reads and parses a pipeline file, with overrides of the form a.b=value.
func Load(path string, sets ...string) (*File, error) {
	src, err := Read(path, sets...)
	if err != nil {
		return nil, err
	}
	return Parse(src)
}

// piped is the name of a pipeline that was read from a pipe.
const piped = "(piped)"

// Read reads a pipeline file without parsing it. A pipe counts as a file in the current folder.
func Read(path string, sets ...string) (Source, error) {
	currentDir, err := os.Getwd()
	if err != nil {
		return Source{}, fmt.Errorf("find the current folder: %w", err)
	}
	text, err := readFile(path)
	if err != nil && !errors.Is(err, errTooLarge) {
		return Source{}, place{file: path}.errorf("cannot read the pipeline: %v; give the path of a YAML file", err)
	}
	name := path
	if info, err := os.Stat(path); err == nil && info.Mode()&fs.ModeNamedPipe != 0 {
		name, path = piped, "pipeline"
	}
	if err != nil {
		return Source{}, tooLarge(place{file: name}, "the file")
	}
	src := Source{Path: absolute(currentDir, path), Name: name, Text: text, Sets: slices.Clone(sets), CurrentDir: currentDir}
	var unread error
	_, err = parseLayers(src, func(path string) (text []byte, _ error) {
		if src.Extended == nil {
			src.Extended = map[string][]byte{}
		}
		src.Extended[path], unread = readFile(path)
		return src.Extended[path], unread
	})
	if unread == nil { // any other mistake is for Parse to report
		return src, nil
	}
	return Source{}, err
}

var errTooLarge = fmt.Errorf("it is larger than the limit of %d KiB", maxFileBytes>>10)

func readFile(path string) (text []byte, err error) {
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		text, err = io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, pathErr.Err
	} else if len(text) > maxFileBytes {
		return nil, errTooLarge
	}
	return text, err
}

func absolute(dir, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}

// Parse applies the overrides and defaults, and checks all that needs no
// description of an actor. It does no I/O.
//
// Each mistake is an [*Error]. Independent mistakes are joined, one to a line.
func Parse(src Source) (*File, error) {
	root, varNames, err := compose(src)
	if err != nil {
		return nil, err
	}
	start := root.at
	if root.count() > maxValues {
		return nil, tooManyValues(start)
	}
	root.label("")
	if err := checkVersion(root); err != nil {
		return nil, err
	}

	f := &File{source: source{start: start, places: map[string]place{}, varNames: varNames}}
	d := decoder{file: f, fileDir: filepath.Dir(src.Path), currentDir: src.CurrentDir, given: map[string]bool{}}
	if workDir := root.child("workdir"); workDir != nil {
		d.workDirFrom = workDir.at.dir
	}
	d.decode(root, reflect.ValueOf(f).Elem(), "", Field{})
	d.resolveFileArgs()
	d.deriveDefaults(src.Path)
	d.validate()
	if err := d.report(); err != nil {
		return nil, err
	}
	if resolved := f.tree(); resolved.count() > maxValues {
		return nil, tooManyValues(start)
	} else if len(resolved.document()) > maxFileBytes {
		return nil, tooLarge(start, "the pipeline, with its aliases and defaults written out,")
	}
	return f, nil
}

// compose makes one tree of the files, their vars and the overrides.
func compose(src Source) (root *node, varNames []string, _ error) {
	layers, err := parseLayers(src, func(path string) ([]byte, error) {
		if text, ok := src.Extended[path]; ok {
			return text, nil
		}
		return nil, errors.New("it has not come with the pipeline")
	})
	if err != nil {
		return nil, nil, err
	}
	vars, sets, err := takeVars(layers, src.Sets)
	if err != nil {
		return nil, nil, err
	}
	root = &node{}
	for _, layer := range layers {
		vars.expand(layer)
		if err := joinErrors(root.merge(layer, "")); err != nil {
			return nil, nil, err
		}
		root.at = layer.at
	}
	if err := applyOverrides(root, sets, vars); err != nil {
		return nil, nil, err
	}
	return root, vars.names(), vars.report(root)
}

// checkVersion goes first, since the keys of another version are no mistakes.
func checkVersion(root *node) error {
	version := root.child("version")
	if version == nil {
		return nil
	}
	if n, ok := version.wholeNumber(); ok && (!n.IsInt64() || n.Int64() != Version) {
		return version.at.errorf("this release reads pipelines of version %d, not %s; write version: %d, or upgrade Callboard",
			Version, version.describe(), Version)
	}
	return nil
}

func tooLarge(at place, what string) *Error {
	return at.errorf("%s is larger than the limit of %d KiB; keep data in files of its own", what, maxFileBytes>>10)
}

func tooManyValues(at place) *Error {
	return at.errorf("the pipeline has more than the limit of %d values, those from aliases included; keep data in files of its own", maxValues)
}

func tooDeep(at place) *Error {
	return at.errorf("values are nested deeper than the limit of %d levels", maxDepth)
}
