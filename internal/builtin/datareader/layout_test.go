package datareader

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
)

func texts(names ...string) (columns []spec.Column) {
	for _, name := range names {
		columns = append(columns, spec.Column{Name: name, Type: batching.Type{Kind: batching.String}})
	}
	return columns
}

func TestPathsIntoARecord(t *testing.T) {
	dir := write(t,
		"d.jsonl", `{"x": "own", "a": {"b": "nested", "c.d": {"e": "dotted"}}, "a.b": "flat", "turns": [{"t": "first"}, {"t": "last"}], "s": "{\"k\": 7}"}`,
		"d.csv", "x,a,a.b,turns,s\nown,\"{'b': 'nested', 'c.d': {'e': 'dotted'}}\",flat,\"[{'t': 'first'}, {'t': 'last'}]\",{\"k\": 7}\n")
	for path, expected := range map[string]string{"a.b": "flat", "a.c.d.e": "dotted", "turns.0.t": "first", "turns[-1].t": "last", "s.k": "7"} {
		for _, name := range []string{"/d.jsonl", "/d.csv"} {
			r, err := openConfig(t, map[string]any{"paths": []string{dir + name}, "columns": texts("x", "y"), "mapping": map[string]string{"x": path, "y": "x"}})
			if err != nil {
				t.Errorf("%s in %s: %v", path, name, err)
			} else if got := read(t, r, 0); got != fmt.Sprintf(`x string: %q y string: "own"`, expected) {
				t.Errorf("%s in %s: got %s", path, name, got)
			}
		}
	}
}

func TestOtherLayoutsAreToldTheirMapping(t *testing.T) {
	const verl = `{"prompt": [{"role": "user", "content": "2+2"}], "reward_model": {"ground_truth": "4"}, "extra_info": {"answer": "It is 4", "my id": 3}}`
	both := texts("prompt", "answer")
	for _, c := range []struct {
		file    string
		columns []spec.Column
		mapping map[string]string
		want    string
	}{
		{verl, both, nil, "`columns: {answer: reward_model.ground_truth}` under `evaluation.data`"},
		{verl, []spec.Column{{Name: "answer", Optional: true}}, nil, "{answer: reward_model.ground_truth}"},
		{verl, texts("my id"), map[string]string{"q": "prompt"}, `{"my id": "extra_info.my id", q: prompt}`},
		{`{"question": "2+2", "label": 4}`, both, nil, "{answer: label, prompt: question}"},
		{verl, both, map[string]string{"answer": "reward_model.groundtruth"}, `which evaluation.data.columns.answer names; did you mean "reward_model.ground_truth"?`},
		{verl, nil, map[string]string{"unread": "prompt.1.content"}, `did you mean "prompt.0.content"?`},
		{`{"prompt": "2+2", "label": 4}`, both, map[string]string{"label": "answer"}, "the pipeline's name comes first, as in `answer: label`"},
	} {
		_, err := openConfig(t, map[string]any{"paths": []string{write(t, "d.json", c.file)}, "key": "evaluation.data", "columns": c.columns, "mapping": c.mapping})
		requireMistake(t, err, "d.json:1: ", c.want)
	}
}

func TestSeveralFiles(t *testing.T) {
	dir := write(t,
		"run [2]/b.jsonl", lines(`3`), "run [2]/a.jsonl", lines(`1`, `2`), "run [2]/.hidden.jsonl", "junk", "run [2]/README.md", "junk", "run [2]/_SUCCESS", "",
		"deep/x/y/c.csv", "x\n04\n", "deep/d.csv", "x\n", "splits/train.csv", "x\n1\n", "splits/test.csv", "x\n2\n", "mixed/a.csv", "", "mixed/a.json", "", "other.csv", "y\n1\n")
	if err := os.Symlink("nowhere", dir+"/splits/gone.tsv.bak"); err != nil {
		t.Fatal(err)
	}
	openAll := func(paths string) (*Reader, error) {
		return openConfig(t, map[string]any{"paths": strings.Split(dir+"/"+strings.ReplaceAll(paths, "+", "+"+dir+"/"), "+"), "columns": texts("x")})
	}
	for paths, expected := range map[string]string{
		"run [2]":                       `"1" "2" "3"`,
		"run [2]/b.jsonl+run*/a.json?":  `"3" "1" "2"`,
		"deep/**/*.csv+run [2]/[a].js*": `"04" "1" "2"`,
	} {
		if r, err := openAll(paths); err != nil {
			t.Errorf("%s: %v", paths, err)
		} else if got := read(t, r, 0, 1, 2); got != "x string: "+expected || r.info.Records != 3 {
			t.Errorf("%s: got %d records, %s", paths, r.info.Records, got)
		}
	}
	for paths, expected := range map[string]string{
		"splits":                        "splits/*train*.csv",
		"mixed":                         "holds .csv and .json files",
		"deep/x":                        "deep/x/**/*.parquet",
		"splits/*":                      "cannot open " + dir + "/splits/gone.tsv.bak",
		"splits/trian.csv":              `did you mean "train.csv"?`,
		"splits/train.csv+*.parquet":    "no file matches " + dir + "/*.parquet",
		"splits/*.csv+splits/train.csv": "train.csv twice",
		"splits/train.csv+other.csv":    `other.csv:2: "x" is missing, though ` + dir + "/splits/train.csv:2 has it",
	} {
		_, err := openAll(paths)
		requireMistake(t, err, expected)
	}
}

func TestMoreFilesThanStayOpen(t *testing.T) {
	var files []string
	for i := range maxOpenFiles + 2 {
		files = append(files, fmt.Sprintf("%04d.jsonl", i), lines(fmt.Sprint(i)))
	}
	r, err := openConfig(t, map[string]any{"paths": []string{write(t, files...)}, "all_columns": true})
	if err != nil {
		t.Fatal(err)
	}
	if got := read(t, r, maxOpenFiles+1, 0, maxOpenFiles-1); got != "x i64: 513 0 511" || len(r.shelf.sources) != maxOpenFiles {
		t.Errorf("got %s from %d open files", got, len(r.shelf.sources))
	}
}

func TestCopiesGoToUnnamedFiles(t *testing.T) {
	const records = 300
	cell := strings.Repeat("y", 3*scratchMemory/records)
	file := "x,pad\n"
	for i := range records {
		file += fmt.Sprintf("%d,%s\n", i, cell)
	}
	config, temporary := map[string]any{"paths": []string{write(t, "d.csv", file)}, "all_columns": true}, t.TempDir()
	t.Setenv("TMPDIR", temporary)
	r, err := openConfig(t, config)
	if err != nil {
		t.Fatal(err)
	}
	for i := range int64(records) {
		if got := read(t, r, i); got != fmt.Sprintf("pad string: %q x i64: %d", cell, i) {
			t.Fatalf("record %d is %.40s", i, got)
		}
	}
	if left, _ := os.ReadDir(temporary); len(left) > 0 || filepath.Dir(r.shelf.copies.file.Name()) != temporary {
		t.Errorf("the copies are in %s, and %v can be seen", r.shelf.copies.file.Name(), left)
	}

	t.Setenv("TMPDIR", temporary+"/absent")
	if _, err := openConfig(t, config); err == nil || !strings.Contains(err.Error(), "TMPDIR set to a folder") {
		t.Errorf("without a temporary folder, got %v", err)
	}
	if err := scratchError(&os.PathError{Op: "write", Path: "f", Err: syscall.ENOSPC}, 3<<20); !strings.Contains(err.Error(), "filled the disk after 3 MiB") {
		t.Errorf("a full disk gives %v", err)
	}
}
