package pipefile

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/callboard/callboard/internal/base/settings"
)

const minWeight, maxWeight = 1e-6, 1e12

func (d *decoder) validateData(data Data) {
	d.validateFiles("data", data.Files)
	if d.given["data.epochs"] {
		d.inRange("data.epochs", data.Epochs, 1, maxEpochs)
	}
	prompts := d.inRange("data.prompts_per_step", data.PromptsPerStep, 1, MaxRows)
	samples := d.inRange("data.samples_per_prompt", data.SamplesPerPrompt, 1, MaxRows)
	if rows := int64(data.PromptsPerStep) * int64(data.SamplesPerPrompt); prompts && samples && rows > MaxRows {
		d.fail("data.prompts_per_step", "%d prompts with %d samples each make %d rows a step, above the limit of %d; take fewer prompts and more steps",
			data.PromptsPerStep, data.SamplesPerPrompt, rows, MaxRows)
	}
}

func (d *decoder) validateFiles(key string, files Files) {
	if len(files.Paths) == 0 {
		d.fail(key+".path", "%s.path names no file; write %s", key, examples["path"])
	}
	d.validateSelections(key, files)
	d.validatePathWeights(key, files.Paths)
	if files.Format != "" {
		d.oneOf(key+".format", "format", files.Format, "jsonl", "json", "parquet", "csv", "tsv")
	}
	if utf8.RuneCountInString(files.Separator) > 1 || strings.ContainsAny(files.Separator, "\"\r\n") {
		d.fail(key+".separator", `%s.separator must be one character, other than a quote or a line end, not %.20q; write a tab as "\t", in double quotes`, key, files.Separator)
	}
	for _, name := range slices.Sorted(maps.Keys(files.Columns)) {
		if name == "" || files.Columns[name] == "" {
			d.fail(settings.JoinKey(key+".columns", name), "%s.columns has an empty name or path; write {COLUMN: PATH.IN.RECORD}", key)
		}
	}
}

func (d *decoder) validateSelections(key string, files Files) {
	d.validateMap(key, files.Map)
	taken := map[string]bool{}
	for i, path := range files.Selected() {
		pathKey := settings.JoinKey(key+".path", i)
		from := map[string]string{} // the key that gives each of this path's choices
		for _, name := range keysOf(reflect.TypeFor[Selection]()) {
			if from[name] = pathKey + "." + name; !d.given[from[name]] {
				from[name], taken[name] = key+"."+name, true
			}
		}
		d.validateMap(pathKey, files.Paths[i].Map)
		if hub, _ := ParseHubPath(path.Path); hub == nil && path.Subset != "" && d.sound(key+".path") {
			d.fail(from["subset"], "%s is for a data set on the hub, which %s is not; remove it, or give it to such a path alone, as in {path: %sOWNER/NAME, subset: %s}",
				from["subset"], path.Path, hubPrefix, path.Subset)
		}
		if _, err := ParseSplit(path.Split); err != nil {
			d.fail(from["split"], "%s %v", from["split"], err)
		}
	}
	for _, name := range keysOf(reflect.TypeFor[Selection]()) {
		if !taken[name] && d.given[key+"."+name] && len(files.Paths) > 0 {
			d.fail(key+"."+name, "%s.%s has no effect, since each path has its own; remove it", key, name)
		}
	}
}

func (d *decoder) validateMap(key, function string) {
	if function == "" {
		return
	}
	if ref, err := ParseActorRef(function); err != nil || ref.Kind != "python" || ref.hasFile() && !strings.HasSuffix(ref.Path, ".py") {
		d.fail(key+".map", "%s.map must name a Python function, not %.200q; write python:FILE.py:NAME or python:MODULE:NAME", key, function)
	}
}

func (d *decoder) validatePathWeights(key string, paths []DataPath) {
	weightKey := func(i int) string { return settings.JoinKey(key+".path", i) + ".weight" }
	weighted := false
	for i := range paths {
		weighted = weighted || d.given[weightKey(i)]
	}
	for i, path := range paths {
		switch at := weightKey(i); {
		case !weighted:
		case !d.given[at] && key == "data":
			d.fail(at, "%s is missing, and another path has one; give each a weight, as in {path: FILE, weight: 1}", at)
		case !d.given[at]:
		case key != "data":
			d.fail(at, `an evaluation reads its records once each, so %s has no effect; remove it, or take fewer records with split: "[:100]"`, at)
		case len(paths) == 1:
			d.fail(at, "%s has no effect, since there is no other path; remove it", at)
		case !(path.Weight >= minWeight && path.Weight <= maxWeight):
			d.fail(at, "%s must be from %g to %g, not %g; to leave the path out, remove it from the list", at, minWeight, maxWeight, path.Weight)
		}
	}
}
