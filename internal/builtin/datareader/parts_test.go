package datareader

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/test/harness"
)

type object = map[string]any

func counting(from, to int) string {
	var file strings.Builder
	for n := from; n < to; n++ {
		fmt.Fprintf(&file, "{\"x\": %d}\n", n)
	}
	return file.String()
}

func readAll(t *testing.T, r *Reader, err error) string {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	numbers := make([]int64, r.info.Records)
	for i := range numbers {
		numbers[i] = int64(i)
	}
	return read(t, r, numbers...)
}

func TestARangeCountsAcrossFilesAsAPythonSliceDoes(t *testing.T) {
	dir, digests := write(t, "a.jsonl", counting(0, 4), "b.jsonl", counting(4, 10)), map[string]bool{}
	openRange := func(split object) (*Reader, error) {
		return openConfig(t, object{"paths": []string{dir}, "parts": []object{{"split": split}}, "all_columns": true})
	}
	for want, split := range map[string]object{
		"0 1": {"to": 2}, "3 4 5": {"from": 3, "to": 6}, "8 9": {"from": 8, "to": 99}, "7 8 9": {"from": -3}, "0": {"from": -99, "to": -9},
		"2 3": {"from": 25, "to": 35, "percent": true}, "9": {"from": -10, "percent": true},
	} {
		r, err := openRange(split)
		if got := readAll(t, r, err); got != "x i64: "+want || digests[r.info.Digest] {
			t.Errorf("%v gives %s, and perhaps another range's digest", split, got)
		}
		digests[r.info.Digest] = true
	}
	_, err := openRange(object{"from": 10})
	requireMistake(t, err, "([10:]) has no records in that range, as it has 10 in all")
	_, err = openRange(object{"name": "train"})
	requireMistake(t, err, `has no splits, so none is called "train"`)
}

func TestAnEvaluationSaysWhichSplitItReads(t *testing.T) {
	state := `{"_data_files": [{"filename": "data.jsonl"}]}`
	dir := write(t, "dataset_dict.json", `{"splits": ["train", "test"]}`, "train/state.json", state, "train/data.jsonl", counting(0, 2))
	r, err := openConfig(t, object{"paths": []string{dir}, "all_columns": true})
	if got := readAll(t, r, err); got != "x i64: 0 1" {
		t.Errorf("training reads %s", got)
	}
	_, err = openConfig(t, object{"paths": []string{dir}, "key": "evaluation.data"})
	requireMistake(t, err, "has the splits train, test; say which to read, as in `split: test`")
}

// openMapped reads a file through a function with this body. It is not for parallel tests.
func openMapped(t *testing.T, name, content, body string, config object) (*Reader, error) {
	t.Setenv("CALLBOARD_PYTHON", harness.Python())
	t.Setenv("CALLBOARD_SDK", filepath.Join(harness.Root(), "python"))
	dir := write(t, name, content, "prep.py", "import numpy, os, random, sys, uuid\ndef prepare(r, n):\n    "+body+"\n")
	config["paths"], config["parts"], config["all_columns"] = []string{filepath.Join(dir, name)}, []object{{"map": "python:" + dir + "/prep.py:prepare"}}, true
	return openConfig(t, config)
}

func TestAMapAddsChangesRemovesAndDrops(t *testing.T) {
	content := "{\"x\": 1.50, \"old\": \"é\",\n \"l\": [1]}\n" + strings.Repeat(`{"x": 0}`+"\n", 2*mapRecords) + `{"x": 1e3, "old": "b", "l": [NaN]}`
	r, err := openMapped(t, "d.json", content, `n or print("noise"); return r["x"] != 0 and (r["l"].append(n) or {"new": r.pop("old").encode(), "n": numpy.int8(2)})`,
		object{"columns": []spec.Column{want(batching.String, "")}})
	if got := readAll(t, r, err); got != `l ragged f64: [1.0,0.0] ["NaN",1025.0] n i64: 2 2 new bytes: "w6k=" "Yg==" x string: "1.50" "1e3"` || r.info.Parts[0].Dropped != 2*mapRecords {
		t.Errorf("got %s, and %+v", got, r.info.Parts)
	}
	r, err = openMapped(t, "d.csv", "ID,x\n007,1\n008,2\n", `r["id"] = r.pop("ID") + "!"; return True`, object{"columns": []spec.Column{{Name: "id"}}})
	if got := readAll(t, r, err); got != `id string: "007!" "008!" x i64: 1 2` {
		t.Errorf("of a table, got %s", got)
	}
}

func TestAMapIsSeededAndOneThatIsNotIsNoticed(t *testing.T) {
	const seeded = `return {"x": [random.random(), numpy.random.rand(), hash("text")]}`
	first, err := openMapped(t, "d.jsonl", counting(0, 2), seeded, object{"seed": 1})
	harness.Must(t, err)
	_, err = openMapped(t, "d.jsonl", counting(0, 2), seeded+" # edited", object{"seed": 1, "digest": first.info.Digest})
	harness.Must(t, err)
	_, err = openMapped(t, "d.jsonl", counting(0, 2), seeded, object{"seed": 2, "digest": first.info.Digest})
	requireMistake(t, err, "gives other records than when the run began", "prep.py:prepare")
}

func TestAMapsMistakeNamesTheRecord(t *testing.T) {
	for body, said := range map[string][]string{
		`return {"y": 1 / (n - 600)}`: {"d.jsonl:601: data.map: ZeroDivisionError", `prep.py", line 3, in prepare`},
		`return r["y"]`:               {"KeyError: 'y' (the record has the keys x)"},
		`return "text"`:               {"d.jsonl:1: data.map: prepare has returned the str 'text'; return a dict"},
		`return {"y": {1}}`:           {"d.jsonl:1: data.map: prepare has left a value at 'y' that no record can have (it holds a set)"},
		`r["y"] = 1`:                  {"prep.py:prepare drops all 700 records of", "return the record"},
		`return {"x": [n] * n}`:       {`d.jsonl:1, after the map: "x" is [], but a stage reads it as string`},
		`return (`:                    {"data.map: SyntaxError", "line 3"},
	} {
		_, err := openMapped(t, "d.jsonl", counting(0, 700), body, object{"columns": []spec.Column{want(batching.String, "")}})
		requireMistake(t, err, said...)
	}
	if _, err := openMapped(t, "d.jsonl", counting(0, 2), "os._exit(3)", object{}); !strings.Contains(fmt.Sprint(err), "the Python process has ended (exit status 3)") {
		t.Errorf("for a map that ends its process, got %v", err)
	}
}
