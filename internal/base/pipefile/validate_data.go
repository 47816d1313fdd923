package pipefile

import (
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/callboard/callboard/internal/base/settings"
)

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
