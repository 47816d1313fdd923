// Package recipes writes a recipe of configs/ into a folder of the user's, with all that it needs.
package recipes

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/callboard/callboard/configs"
	"github.com/callboard/callboard/internal/base/files"
	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/base/suggest"
)

const schemaLine = "# yaml-language-server: $schema=" + pipefile.SchemaFile + "\n"

var (
	comment    = regexp.MustCompile(`(?m)^\s*#.*$`)
	fileName   = regexp.MustCompile(`[\w./-]+\.(jsonl|py|jinja|yaml)\b`)
	earlierRun = regexp.MustCompile(`runs/([\w-]+)/final`)
	// In the user's folder a recipe lies beside data/ and runs/, wherever it is in configs/.
	above     = regexp.MustCompile(`(\.\./)+(data|runs)/`)
	inConfigs = regexp.MustCompile(`configs/(\w+/)?`)
)

// Names returns the recipes, each as its path in configs/ without the ending.
func Names() (names []string) {
	for _, pattern := range []string{"*.yaml", "*/*.yaml"} {
		found, _ := fs.Glob(configs.Files, pattern) // the patterns are sound
		for _, file := range found {
			names = append(names, strings.TrimSuffix(file, ".yaml"))
		}
	}
	return names
}

// Step is a pipeline file to run. Out is where a later one looks for its result.
type Step struct{ File, Out string }

// Write puts a recipe into dir, with its data, its code and the recipes whose results it starts from. It returns
// what to run, in order. If any file is there with other content, it writes nothing.
func Write(dir, name string) ([]Step, error) {
	name = strings.TrimSuffix(strings.TrimPrefix(name, "configs/"), ".yaml")
	if !slices.Contains(Names(), name) {
		return nil, fmt.Errorf("there is no recipe %q; %s", name, suggest.Hint(name, Names()))
	}
	k := kit{dir: dir, contents: map[string][]byte{pipefile.SchemaFile: pipefile.Schema}}
	k.addRecipe(name, "")
	names := slices.Sorted(maps.Keys(k.contents))
	for _, name := range names {
		if old, err := os.ReadFile(filepath.Join(dir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		} else if err == nil && !bytes.Equal(old, k.contents[name]) {
			return nil, fmt.Errorf("%s exists with other content; move it away, or choose another folder", filepath.Join(dir, name))
		}
	}
	for _, name := range names {
		if to := filepath.Join(dir, name); !files.Exists(to) {
			if err := errors.Join(os.MkdirAll(filepath.Dir(to), 0o777), os.WriteFile(to, k.contents[name], 0o666)); err != nil {
				return nil, err
			}
		}
	}
	return k.steps, nil
}

type kit struct {
	dir      string
	contents map[string][]byte
	steps    []Step
}

func (k *kit) addRecipe(name, out string) {
	step := Step{filepath.Join(k.dir, path.Base(name)+".yaml"), out}
	if !slices.Contains(k.steps, step) {
		k.addFile(path.Dir(name), path.Base(name)+".yaml")
		k.steps = append(k.steps, step)
	}
}

// addFile takes a path as a recipe in that folder names it.
func (k *kit) addFile(folder, name string) {
	content, _ := configs.Files.ReadFile(path.Join(folder, name)) // the tests check each recipe once it is written
	if path.Ext(name) == ".yaml" {
		settings := comment.ReplaceAllString(string(content), "")
		for _, named := range fileName.FindAllString(settings, -1) {
			k.addFile(folder, named)
		}
		// A run is named for its recipe: hf/sft writes to runs/hf-sft.
		for _, run := range earlierRun.FindAllStringSubmatch(settings, -1) {
			k.addRecipe(path.Join(folder, strings.TrimPrefix(run[1], folder+"-")), filepath.Join(k.dir, "runs", run[1]))
		}
		content = inConfigs.ReplaceAll(above.ReplaceAll(content, []byte("./$2/")), nil)
		content = append([]byte(schemaLine), bytes.TrimPrefix(content, []byte(schemaLine))...)
	}
	k.contents[path.Clean(above.ReplaceAllString(name, "$2/"))] = content
}
