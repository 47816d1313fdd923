package planner_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/planner"
)

func function(name string, source spec.Function, inputs ...spec.Column) spec.Method {
	return spec.Method{Name: name, Takes: spec.AnyColumns, Inputs: inputs, Outputs: numbers("reward"), Function: &source}
}

func TestFunctionsAreWiredByWhatTheyRead(t *testing.T) {
	completions, truth := spec.Column{Name: "response", Prefers: "completions"}, spec.Column{Name: "answer", Prefers: "truth"}
	graded := function("graded", spec.Function{Keys: []string{"acc"}}, truth)
	graded.Takes = spec.Columns
	actor := spec.Actor{Methods: []spec.Method{
		{Name: "sample", Takes: spec.Columns, Outputs: numbers("response", "tokens")},
		{Name: "refer", Takes: spec.Columns, Inputs: numbers("tokens"), Outputs: numbers("ref")},
		{Name: "keep", Takes: spec.Columns, Inputs: numbers("reward"), Expands: true},
		{Name: "may", Takes: spec.Columns, Inputs: numbers("answer", "acc?")},
		function("trl", spec.Function{Keys: []string{"acc"}}, completions),
		function("nosy", spec.Function{Reads: []string{"ref"}}, completions),
		graded,
	}}
	const twoKeys = "{call: m.sample}, {call: m.trl, outputs: {reward: a}}, {call: m.graded, outputs: {reward: b}}, "
	for _, c := range []struct{ flow, data, want string }{
		{"{call: m.sample}, {call: m.refer}, {call: m.graded, outputs: {reward: a}}, {call: m.trl}", "answer", "completions=response answer=answer tokens=tokens"},
		{"{call: m.sample}, {call: m.refer}, {call: m.nosy}", "", "completions=response ref=ref tokens=tokens"},
		{"{call: m.graded}", "answer truth", "truth=truth"},
		{"{call: m.graded}", "answer", "truth=answer"},
		{"{call: m.graded, inputs: {answer: label}}", "label truth", "truth=label"},
		{"{call: m.graded, inputs: {truth: label}}", "label truth", "truth=label"},
		{"{call: m.sample, outputs: {response: truth}}, {call: m.graded}", "answer", "truth=truth"},
		{"{call: m.graded}", "label", `reads the column "answer", which no stage writes`},
		{"{call: m.sample}, {call: m.trl}", "completions", "say which, as in `inputs: {completions: response}`"},
		{"{call: m.graded}, {call: m.keep, inputs: {reward: acc}}", "answer", "reward=acc<m.graded"},
		{"{call: m.graded}, {call: m.keep, inputs: {reward: acc}}", "answer acc", "reward=acc<data"},
		{"{call: m.graded, outputs: {hidden: h}}, {call: m.keep, inputs: {reward: h}}", "answer", "reward=h<m.graded"},
		{"{call: m.graded}, {call: m.keep, inputs: {reward: h}}", "answer", "give that stage `outputs: {h: h}`"},
		{"{call: m.graded}, {call: m.may}", "answer", "answer=answer"},
		{"{repeat: [{call: m.may}, {call: m.graded, outputs: {acc: acc}}], max_turns: 2}, {call: m.may, name: last}", "answer", "answer=answer acc=acc"},
		{twoKeys + "{call: m.keep, inputs: {reward: a/acc}}", "answer", "reward=a/acc<m.trl"},
		{twoKeys + "{call: m.keep, inputs: {reward: acc}}", "answer", `reads the column "acc", which no stage writes`},
		{"{call: m.graded, outputs: {rewadr: r}}", "answer", `did you mean "reward"?`},
		{"{call: m.graded, outputs: {score: r}}", "answer", "write `outputs: {reward: r}`"},
	} {
		text := "version: 1\ndata: {path: d.jsonl}\nmodels: {m: {actor: builtin:t}}\nflow: [" + c.flow + "]"
		file, err := pipefile.Parse(pipefile.Source{Path: "/p.yaml", Name: "p.yaml", Text: []byte(text)})
		if err != nil {
			t.Fatal(err)
		}
		plan, err := planner.Compile(file, planner.Facts{Actors: map[string]spec.Actor{"m": actor}, Inspect: func(planner.Model) (planner.Inspection, error) {
			return planner.Inspection{Records: 9, Columns: numbers(strings.Fields(c.data)...)}, nil
		}})
		if err != nil {
			if !strings.Contains(err.Error(), c.want) {
				t.Errorf("%s on %s:\n got %v\nwant %s", c.flow, c.data, err, c.want)
			}
			continue
		}
		var reads []string
		for _, edge := range plan.Stages[len(plan.Stages)-1].Inputs {
			if reads = append(reads, edge.Name+"="+edge.Column); strings.Contains(c.want, "<") {
				reads[len(reads)-1] += fmt.Sprint("<", plan.Stages[edge.From].Name)
			}
		}
		if !slices.Equal(reads, strings.Fields(c.want)) {
			t.Errorf("%s on %s:\n got %v\nwant %s", c.flow, c.data, reads, c.want)
		}
	}
}
