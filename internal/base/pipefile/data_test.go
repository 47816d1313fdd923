package pipefile

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestEachPathTakesWhatItDoesNotGiveFromTheData(t *testing.T) {
	f, err := Parse(Source{Path: "/work/p.yaml", Text: []byte(smallestText), CurrentDir: "/here", Sets: []string{
		`data={split: train, map: "python:prep.py:all", path: [{path: "hf://datasets/a/b@v1", subset: main, weight: 3}, {path: b, split: "[:5]", map: "python:own.py:one", weight: 0.5}]}`,
	}})
	if err != nil {
		t.Fatal(err)
	}
	want := []DataPath{{"hf://datasets/a/b@v1", 3, Selection{"main", "train", "python:/here/prep.py:all"}}, {"/here/b", 0.5, Selection{"", "[:5]", "python:/here/own.py:one"}}}
	again, err := Parse(Source{Path: "/elsewhere/config.yaml", Text: f.YAML()})
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, f.Data.Selected()) + cmp.Diff(want, again.Data.Selected()); diff != "" {
		t.Error(diff)
	}
	if code := f.Code(); !slices.Contains(code, ActorRef{"python", "/here/prep.py", "all"}) || !slices.Contains(code, ActorRef{"python", "/here/own.py", "one"}) {
		t.Errorf("the maps are not among the code: %v", code)
	}
}

func TestHubPathsAreReadAsHuggingFaceSpellsThem(t *testing.T) {
	for rest, want := range map[string]HubPath{
		"":                                {"a/b.c", "main", ""},
		"/":                               {"a/b.c", "main", ""},
		"@v1.0":                           {"a/b.c", "v1.0", ""},
		"@team%2Fnew/data/train-*.json":   {"a/b.c", "team/new", "data/train-*.json"},
		"@refs/pr/3":                      {"a/b.c", "refs/pr/3", ""},
		"@refs/convert/parquet/main/test": {"a/b.c", "refs/convert/parquet", "main/test"},
		"/me@home.csv":                    {"a/b.c", "main", "me@home.csv"},
	} {
		if got, err := ParseHubPath("hf://datasets/a/b.c" + rest); err != nil || *got != want {
			t.Errorf("%q gives %v, %v", rest, got, err)
		}
	}
}
