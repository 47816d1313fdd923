package planner_test

import (
	"strings"
	"testing"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/planner"
)

func TestWhatWouldHaveNoEffectIsRefused(t *testing.T) {
	penalised := numbers("x", "ref?")
	penalised[1].NeededBy = "weight"
	either := numbers("own?", "ref?")
	either[0].Unless = "ref"
	actor := spec.Actor{Methods: []spec.Method{
		{Name: "rank", Takes: spec.Columns, Inputs: numbers("x"), Outputs: numbers("rank"), Compares: true},
		{Name: "grow", Takes: spec.Columns, Inputs: numbers("x"), Expands: true},
		{Name: "refer", Takes: spec.Columns, Inputs: numbers("x"), Outputs: numbers("ref")},
		{Name: "learn", Takes: spec.Columns, Inputs: penalised},
		{Name: "choose", Takes: spec.Columns, Inputs: either},
	}}
	for _, c := range []struct{ flow, set, want string }{
		{"[{call: m.rank}]", "", "set data.samples_per_prompt"},
		{"[{call: m.rank}]", "data.samples_per_prompt=2", ""},
		{"[{call: m.grow}, {call: m.rank}]", "", ""},
		{"[{call: m.refer}]", "data.samples_per_prompt=2;evaluation={data: {path: /e}, flow: [{call: m.rank}]}", "set evaluation.samples_per_prompt"},
		{"[{call: m.learn, args: {weight: 0.5}}]", "", `p.yaml:4:31: weight has no effect without the column "ref"`},
		{"[{call: m.learn, args: {weight: 0}}]", "", ""},
		{"[{call: m.learn}]", "", ""},
		{"[{call: m.choose}]", "", `needs the column "own" or else "ref"`},
		{"[{call: m.refer}, {call: m.choose}]", "", ""},
		{"[{call: m.choose, inputs: {own: x}}]", "", ""},
		{`[{call: m.refer}, {call: m.learn, args: {weight: 1}, inputs: {ref: ""}}]`, "", `cannot do without its input "ref"`},
		{`[{call: m.learn, inputs: {ref: ""}}]`, "", ""},
		{`[{call: m.learn, inputs: {x: ""}}]`, "", `cannot do without its input "x"`},
		{"[{call: m.learn, args: {weight: 1}}, {call: m.refer}]", "", ""},
	} {
		text := "version: 1\ndata: {path: d.jsonl, prompts_per_step: 4}\nmodels: {m: {actor: builtin:t}}\nflow: " + c.flow
		file, err := pipefile.Parse(pipefile.Source{Path: "/p.yaml", Name: "p.yaml", Text: []byte(text), Sets: strings.FieldsFunc(c.set, func(r rune) bool { return r == ';' })})
		if err != nil {
			t.Fatal(err)
		}
		_, err = planner.Compile(file, planner.Facts{Actors: map[string]spec.Actor{"m": actor}, Inspect: func(planner.Model) (planner.Inspection, error) {
			return planner.Inspection{Records: 9, Columns: numbers("x")}, nil
		}})
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s %s:\n got %v\nwant %q", c.flow, c.set, err, c.want)
		}
	}
}
