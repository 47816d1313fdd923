package layout_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("../../..", path))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func squeeze(code string) string { return strings.Join(strings.Fields(code), " ") }

// Each block is part of a file that the tests compile and run.
func TestTheGuidesCodeIsReal(t *testing.T) {
	guide := read(t, "docs/go-sdk.md")
	blocks := regexp.MustCompile("(?s)<!-- from (\\S+) -->\n```go\n(.*?)```").FindAllStringSubmatch(guide, -1)
	if len(blocks) == 0 || len(blocks) != strings.Count(guide, "```go") {
		t.Errorf("only %d blocks say which file they are from", len(blocks))
	}
	for _, block := range blocks {
		if !strings.Contains(squeeze(read(t, block[1])), squeeze(block[2])) {
			t.Errorf("%s does not have:\n%s", block[1], block[2])
		}
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	pages, _ := filepath.Glob("../../../docs/*.md")
	for _, page := range append(pages, "../../../README.md", "../../../CONTRIBUTING.md") {
		page = strings.TrimPrefix(page, "../../../")
		for _, link := range regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`).FindAllStringSubmatch(read(t, page), -1) {
			target, anchor := filepath.Join(filepath.Dir(page), link[1]), link[2]
			if link[1] == "" {
				target = page
			}
			if _, err := os.Stat(filepath.Join("../../..", target)); err != nil {
				t.Errorf("%s links to %s", page, target)
			} else if anchor != "" && !regexp.MustCompile(`(?im)^#+ `+strings.ReplaceAll(anchor, "-", `\W+`)+`$`).MatchString(read(t, target)) {
				t.Errorf("%s links to the heading %q in %s", page, anchor, target)
			}
		}
	}
}

func TestTheDiagramShowsEveryFolderOfInternal(t *testing.T) {
	diagram := strings.Split(read(t, "docs/architecture.md"), "```")[1]
	folders, err := os.ReadDir("../..")
	if err != nil {
		t.Fatal(err)
	}
	for _, folder := range folders {
		if !strings.Contains(diagram, " "+folder.Name()+"/") {
			t.Errorf("the diagram in docs/architecture.md lacks %s/", folder.Name())
		}
	}
}
