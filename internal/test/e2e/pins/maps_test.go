package pins_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

const mixSteps = 12

// projectWithMix draws three prompts from a file, through a map outside the project's folder, for each one from a saved folder.
func projectWithMix(e *Env) (file string) {
	e.Write("project/reward.py", "def score(prompt: str): return 0.0")
	e.Write("project/a.jsonl", strings.Repeat(`{"question": "a"}`+"\n", 20))
	e.Write("saved/dataset_dict.json", `{"splits": ["train"]}`)
	e.Write("saved/train/state.json", `{"_data_files": [{"filename": "b.jsonl"}]}`)
	e.Write("saved/train/b.jsonl", `{"prompt": "b0"} {"prompt": "b1"} {"prompt": "b2"}`)
	writeMap(e, "2")
	return e.Write("project/pipeline.yaml", fmt.Sprintf(`version: 1
steps: %d
data:
  path: [{path: a.jsonl, map: "python:../maps/prep.py:prepare", weight: 3}, {path: ../saved, weight: 1}]
  prompts_per_step: 4
  shuffle: true
`, mixSteps)+scoring)
}

func writeMap(e *Env, keepOneIn string) {
	e.Write("maps/beside.py", "N = "+keepOneIn)
	e.Write("maps/prep.py", `import beside, random
def prepare(record, n):
    return n % beside.N == 0 and {"prompt": f"{record['question']}{n} {random.random()}"}
`)
}

func prompts(run Folder) (texts []string) {
	for _, row := range Lines[struct{ Prompt string }](run, "rows.jsonl") {
		texts = append(texts, row.Prompt)
	}
	return texts
}

func killReader(e *Env) {
	for _, pid := range e.Alive() {
		if command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); string(command) == "callboard-actor\x00_data/0/0\x00" {
			e.SignalDescendant(pid, syscall.SIGKILL)
			return
		}
	}
	e.T.Fatal("no reader runs")
}

func TestMappedAndWeightedDataGivesTheSameRowsHoweverTheRunGoes(t *testing.T) {
	e := NewFast(t)
	file := projectWithMix(e)
	Contains(t, e.Head(0, "check", file).Stdout, "a.jsonl: 10 records, without the 10 that the map drops; 75% of the prompts (passes: 3.6)")
	Contains(t, e.Head(0, "run", file, "--out", "calm").Stderr, "the data's map drops 10 of 23 records")
	want := prompts(e.Folder("calm"))
	for step := range slices.Chunk(want, 4) {
		if fromB := slices.DeleteFunc(slices.Clone(step), func(prompt string) bool { return prompt[0] != 'b' }); len(fromB) != 1 {
			t.Errorf("a step has the prompts %q", step)
		}
	}
	requireSame := func(run string) {
		t.Helper()
		if got := prompts(e.Folder(run)); len(got) != 4*mixSteps || !slices.Equal(got, want) {
			t.Errorf("%s has the prompts %q, not %q", run, got, want)
		}
	}

	gate := e.Gate("edit", 1, 1)
	run := e.StartHead(slices.Concat([]string{"run", file, "--out", "killed"}, gate.Flags, Sets("steps=8"))...)
	gate.Await()
	writeMap(e, "1")
	killReader(e)
	gate.Open()
	run.Expect(0)
	resume := slices.Concat([]string{"run", file, "--out", "killed", "--resume"}, gate.Flags)
	Contains(t, e.Head(2, resume...).Stderr, "as mapped by prepare", "has changed from 13 records to 23", "--new-data")
	writeMap(e, "2 # as before")
	Contains(t, e.Head(2, append(resume, Sets("data.path.0.weight=1")...)...).Stderr, "(weight 1)", "has changed", "--new-data")
	Contains(t, e.Head(0, resume...).Stderr, "changed code")
	requireSame("killed")

	gate = e.Gate("remove", 1, 1)
	run, _ = e.Cluster(1, 1).Submit("shipped", file, gate.Flags...)
	gate.Await()
	Must(t, os.RemoveAll(e.Path("maps")))
	Must(t, os.RemoveAll(e.Path("saved")))
	killReader(e)
	gate.Open()
	run.Expect(0)
	requireSame("shipped")
}
