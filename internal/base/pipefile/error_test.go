package pipefile

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var updateMistakes = flag.Bool("update-mistakes", false, "rewrite the expected messages in testdata/mistakes.txt")

// TestMistakes reads cases that a blank line separates. A case is a pipeline,
// in which "..." stands for the smallest one, with "--set" lines, followed by
// the expected messages on lines that start with ">".
func TestMistakes(t *testing.T) {
	const path = "testdata/mistakes.txt"
	want, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	var cases []string
	for block := range strings.SplitSeq(strings.TrimSpace(string(want)), "\n\n") {
		var text string
		var sets, lines []string
		for line := range strings.SplitSeq(block, "\n") {
			switch set, isSet := strings.CutPrefix(line, "--set "); {
			case strings.HasPrefix(line, ">"):
				continue
			case isSet:
				sets = append(sets, set)
			case line == "...":
				text += smallestText
			default:
				text += line + "\n"
			}
			lines = append(lines, line)
		}
		if _, err := Parse(sourceOf(text, sets...)); err == nil {
			t.Errorf("no error for\n%s", block)
		} else {
			lines = append(lines, "> "+strings.ReplaceAll(err.Error(), "\n", "\n> "))
		}
		cases = append(cases, strings.Join(lines, "\n")+"\n")
	}
	got := strings.Join(cases, "\n")
	if *updateMistakes {
		if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if diff := cmp.Diff(string(want), got); diff != "" {
		t.Errorf("-want +got (accept with -update-mistakes):\n%s", diff)
	}
}

func TestLimitsAndEncodings(t *testing.T) {
	numbered := func(n int, format string) (text string) {
		for i := range n {
			text += fmt.Sprintf(format, i+1, i)
		}
		return text
	}
	args := smallestText + "    args:\n      x: "
	for name, c := range map[string]struct{ text, want string }{
		"size":          {smallestText + strings.Repeat("# padding\n", maxFileBytes/10), "limit of 256 KiB"},
		"brackets":      {args + strings.Repeat("[", 40_000), "limit of 32 levels"},
		"dashes":        {strings.Repeat("- ", 40_000), "limit of 32 levels"},
		"alias depth":   {"a0: &a0 []\n" + numbered(40, "a%[1]d: &a%[1]d [*a%d]\n"), "limit of 32 levels"},
		"alias count":   {"a0: &a0 []\n" + numbered(25, "a%[1]d: &a%[1]d [*a%[2]d, *a%[2]d, *a%[2]d]\n"), "limit of 10000 values"},
		"alias bytes":   {"a: &a " + strings.Repeat("x", 100_000) + "\nb: [*a, *a]\n", "limit of 256 KiB"},
		"tokens":        {args + "[" + strings.Repeat("1,", 100_000) + "]", "limit of 10000 values"},
		"values":        {args + "[" + strings.Repeat("1,", maxValues) + "]", "limit of 10000 values"},
		"resolved size": {args + `"` + strings.Repeat(`\0`, 100_000) + `"`, "written out, is larger than the limit"},
		"key":           {strings.Repeat("k", 257) + ": 1\n", "limit of 256 bytes"},
		"digits":        {args + strings.Repeat("9", 200_000), "a finite number"},
		"stages":        {smallestText + strings.Repeat("  - call: m.f\n", maxStages), "limit of 256"},
		"models":        {"models:\n" + numbered(maxModels+1, "  m%d: %d\n"), "257 models, above the limit of 256"},
		"keys":          {numbered(maxValues+1, "k%d: %d\n"), "limit of 10000 values"},
		"tabs":          {`name: "` + strings.Repeat("\t", 200_000) + `x"`, "limit of 1000 tabs"},
		"mistakes":      {smallestText + numbered(25, "k%d: %d\n"), "\nand 5 more"},
		"Latin-1":       {"version: 1\nname: caf\xe9\n", "p.yaml:2:10: the byte 0xE9 is not UTF-8"},
		"control":       {"name: a\x1b\n", "p.yaml:1:8: YAML does not allow the control character U+001B"},
		"bare UTF-16":   {"a\x00:\x00", "U+0000; remove it, or save the file as UTF-8"},
		"cut UTF-16":    {"\xff\xfea\x00b", "ends in half a character"},
		"pasted indent": {"data:\n\u00a0\u00a0path: d\n", "p.yaml:2:1: the character U+00A0 looks like a space"},
	} {
		if _, err := Parse(sourceOf(c.text)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %.300v, want %q", name, err, c.want)
		}
	}
}
