package planner_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/planner"
)

func numbers(names ...string) (columns []spec.Column) {
	for _, name := range names {
		name, optional := strings.CutSuffix(name, "?")
		columns = append(columns, spec.Column{Name: name, Optional: optional, Type: batching.Type{Kind: batching.Dense, DType: batching.F32}})
	}
	return columns
}

// toolbox is the actor of the models m and n.
var toolbox = spec.Actor{Methods: []spec.Method{
	{Name: "a", Takes: spec.Columns, Inputs: numbers("x"), Outputs: numbers("a")},
	{Name: "b", Takes: spec.Columns, Inputs: numbers("a", "c?"), Outputs: numbers("b")},
	{Name: "c", Takes: spec.Columns, Inputs: numbers("x"), Outputs: numbers("c")},
	{Name: "grow", Takes: spec.Columns, Inputs: numbers("a"), Expands: true},
	{Name: "train", Takes: spec.Columns, Inputs: numbers("a"), Mutates: true},
	{Name: "all", Takes: spec.AnyColumns},
	{Name: "text", Takes: spec.Columns, Inputs: []spec.Column{{Name: "x", Type: batching.Type{Kind: batching.String}}}},
	{Name: "plain"},
	{Name: "turn", Takes: spec.Columns, Inputs: numbers("x", "b?"), Outputs: numbers("a", "x")},
	{Name: "sum", Takes: spec.AnyColumns, InputsFrom: "weights", Outputs: numbers("sum")},
}}

func compile(flow string, sets ...string) (*planner.Plan, error) {
	text := "version: 1\nreport: {sample_every_steps: 0}\ndata: {path: d.jsonl, prompts_per_step: 4}\nmodels: {m: {actor: builtin:t}, n: {actor: builtin:t}}\nflow:\n"
	for stage := range strings.SplitSeq(flow, "; ") {
		if !strings.HasPrefix(stage, "repeat") {
			stage = "call: " + stage
		}
		text += "  - {" + stage + "}\n"
	}
	file, err := pipefile.Parse(pipefile.Source{Path: "/p.yaml", Name: "p.yaml", Text: []byte(text), Sets: sets})
	if err != nil {
		return nil, err
	}
	return planner.Compile(file, planner.Facts{
		Actors: map[string]spec.Actor{"m": toolbox, "n": toolbox},
		Inspect: func(planner.Model) (planner.Inspection, error) {
			return planner.Inspection{Records: 9, Columns: numbers("x", "y")}, nil
		},
	})
}

// edges writes each stage as NAME(columns)<stages before it>, with @ before the stage that made its rows and ' if it sees the update.
// A column has ^ if it is read so in a loop's first turn, and + in the later ones.
func edges(plan *planner.Plan) string {
	var stages []string
	for _, stage := range plan.Stages[1:] {
		var columns, before []string
		for _, edge := range stage.Inputs {
			columns = append(columns, edge.Column+map[planner.Turns]string{planner.FirstTurn: "^", planner.LaterTurns: "+"}[edge.Turns])
		}
		for _, index := range stage.After {
			if index > 0 {
				before = append(before, plan.Stages[index].Name)
			}
		}
		text := fmt.Sprintf("%s(%s)<%s>", stage.Name, strings.Join(columns, ","), strings.Join(before, ","))
		if stage.RowsOf > 0 {
			text += "@" + plan.Stages[stage.RowsOf].Name
		}
		if stage.Updated {
			text += "'"
		}
		stages = append(stages, text)
	}
	return strings.Join(stages, " ")
}

func TestEdgesFollowFromColumns(t *testing.T) {
	for _, c := range []struct{ flow, set, want string }{
		{"m.b; m.a", "", "m.a(x)<> m.b(a)<m.a>"},
		{"m.a; m.b; n.c", "", "m.a(x)<> n.c(x)<> m.b(a,c)<m.a,n.c>"},
		{"m.c, outputs: {c: z}; n.a, inputs: {x: z}", "", "m.c(x)<> n.a(z)<m.c>"},
		{"m.a; m.grow; n.c; m.b", "", "m.a(x)<> m.grow(a)<m.a> n.c(x)<m.grow>@m.grow m.b(a,c)<m.a,m.grow,n.c>@m.grow"},
		{"m.a; m.all; n.c", "", "m.a(x)<> m.all(a,x,y)<m.a> n.c(x)<>"},
		{"m.a; n.c", "save_rows=true", "m.a(x)<> n.c(x)<> save_rows(a,c,x,y)<m.a,n.c>"},
		{"m.a; n.c; n.train", "models.n.trains=true", "m.a(x)<> n.c(x)<> n.train(a)<m.a,n.c>"},
		{"m.a; n.train; n.c", "models.n.trains=true", "m.a(x)<> n.train(a)<m.a> n.c(x)<n.train>'"},
		{"n.train; n.a", "models.n.trains=true", "n.a(x)<> n.train(a)<n.a>"},
		{"m.a; n.train", "models.n.trains=true report.sample_every_steps=5", "m.a(x)<> n.train(a)<m.a> pick samples()<m.a> samples(a,x,pick)<m.a,pick samples>"},
		{"m.a; m.c, on_deadline: drop; n.train", "models.n.trains=true", "m.a(x)<> m.c(x)<> n.train(a)<m.a,m.c>"},
		{"m.a; m.c, on_error: drop; n.train", "models.n.trains=true", "m.a(x)<> m.c(x)<> n.train(a)<m.a,m.c>"},
		{"m.a; n.c; m.sum, args: {weights: {c: 1, y: 2}}", "", "m.a(x)<> n.c(x)<> m.sum(c,y)<n.c>"},
		{
			"n.c; repeat: [{call: m.turn}, {call: n.b}], until: b, max_turns: 2; m.sum, args: {weights: [a, x]}", "",
			"n.c(x)<> m.turn(x^,x+,b+)<n.c> n.b(a,c)<m.turn> n.b report(a,x,b)<n.b> m.sum(a,x)<n.b>",
		},
	} {
		plan, err := compile(c.flow, strings.Fields(c.set)...)
		if err != nil {
			t.Fatalf("%s: %v", c.flow, err)
		}
		if got := edges(plan); got != c.want || plan.Steps != 3 {
			t.Errorf("%s:\n got %s in %d steps\nwant %s", c.flow, got, plan.Steps, c.want)
		}
	}
}

func TestCompileNamesThePlaceAndTheFix(t *testing.T) {
	for _, c := range []struct{ flow, set, want string }{
		{"m.a, inputs: {x: b}; m.b", "", `p.yaml:6:6: the flow has a cycle: m.a reads "b" from m.b, and m.b reads "a" from m.a; rename`},
		{"m.b", "", `p.yaml:6:6: m.b reads the column "a", which no stage writes and /d.jsonl does not have`},
		{"m.a; m.b, inputs: {c: nope}", "", `m.b reads the column "nope"`},
		{"m.a, outputs: {z: a}", "", `the method has no "z" among its outputs`},
		{"m.text", "", `reads the column "x" as string, but data gives it as f32`},
		{"m.plain", "", "takes plain values"},
		{"m.a; n.train", "", "set `trains: true` on n"},
		{"m.a", "models.n.trains=true", "--set models.n.trains=true: n trains, but no stage"},
		{"m.a; n.train; n.train", "models.n.trains=true", "p.yaml:8:6: n is already updated by n.train"},
		{"m.a; n.train", "models.n.trains=true models.m.weights_from=n", "has no hook to export weights"},
		{"m.a; n.train", "models.n.trains=true checkpoint.every_steps=5", "has no save and load hooks"},
		{"m.a, route: balance, balance_by: [x]", "", "whose rows differ in length"},
		{"m.a, micro_batch_tokens: 9", "", "reads no column whose rows differ in length"},
		{"m.a; n.train, micro_batch_rows: 2", "models.n.trains=true", "p.yaml:7:21: n.train gets its share of a step in one call, and cuts that up itself; move micro_batch_rows under args"},
		{"m.a, route: queue", "models.m.collective=true", "none is free before the others"},
		{"m.a, on_deadline: default", "", "which has no default; add `defaults: {a: VALUE}`"},
		{"m.a, on_deadline: default, defaults: {a: high}", "", `the default for "a" must suit the type f32`},
		{"m.a, on_deadline: default, defaults: {aa: 0}", "", `m.a writes no column "aa"`},
		{"m.a, on_deadline: drop", "models.m.collective=true", "no row can be given up alone"},
		{"m.a, on_error: drop", "models.m.collective=true", "no row can be given up alone; choose fail"},
		{"m.a, on_error: default", "", "which has no default"},
		{"m.a, refill_rounds: 2", "", "there is nothing to refill"},
		{"m.a; n.train; m.grow, refill_rounds: 2", "models.n.trains=true", "list it after m.grow"},
		{"m.sum, args: {weights: {z: 1}}", "", `m.sum reads the column "z"`},
		{"repeat: [{call: m.b}, {call: m.a}], max_turns: 2", "", `"a", which does not exist in its first turn`},
		{"m.b; repeat: [{call: m.a}], max_turns: 2", "", "which only a repeat below it writes"},
		{"repeat: [{call: m.a}], max_turns: 2, until: done", "", `no stage in the repeat writes the column "done"`},
		{"repeat: [{call: m.a}, {call: n.train}], max_turns: 2", "models.n.trains=true", "list it after the repeat"},
		{"repeat: [{call: m.a}]", "", "flow.0.max_turns is missing"},
		{"repeat: [{call: m.a}], max_turns: 2, route: queue", "", "put route on one of the stages that repeat"},
		{"m.a, until: done", "", "until belongs beside repeat"},
		{"m.a; n.train", "models.n.trains=true evaluation.data.path=/e evaluation.flow=[{call:\tn.train}]", "which an evaluation must leave alone"},
		{"m.a", "evaluation.data.path=/e evaluation.by=origin evaluation.flow=[{call:\tm.a}]", `--set evaluation.by=origin: metrics are to be reported by the column "origin"`},
	} {
		if _, err := compile(c.flow, strings.FieldsFunc(c.set, func(r rune) bool { return r == ' ' })...); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s:\n got %v\nwant %s", c.flow, err, c.want)
		}
	}
}
