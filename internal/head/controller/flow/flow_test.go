package flow_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/controller/flow"
	"github.com/callboard/callboard/internal/planner"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func numbers(names ...string) (columns []spec.Column) {
	for _, name := range names {
		columns = append(columns, spec.Column{Name: name, Type: batching.Type{Kind: batching.Dense, DType: batching.F64}})
	}
	return columns
}

var (
	tokens = spec.Column{Name: "tokens", Type: batching.Type{Kind: batching.Ragged, DType: batching.I32}}
	// Record x of the data has x+1 tokens.
	data    = append(numbers("x"), tokens)
	toolbox = spec.Actor{Methods: []spec.Method{
		{Name: "double", Takes: spec.Columns, Inputs: data, Outputs: numbers("y")},
		{Name: "odd", Takes: spec.Columns, Inputs: numbers("x"), Expands: true},
		{Name: "down", Takes: spec.Columns, Inputs: numbers("y"), Outputs: numbers("y", "done")},
		{Name: "see", Takes: spec.Columns, Inputs: numbers("x", "y"), Scope: spec.BatchScope},
	}}
)

// world runs one step of four prompts, in order, with two samples each.
type world struct {
	*flow.Pass
	waiting []*flow.Task
	// calls has the x of each call's rows, and seen the x and y of those that got to the end.
	calls map[string][]string
	seen  []string
}

func begin(stages ...string) *world {
	text := "version: 1\nreport: {sample_every_steps: 0}\ndata: {path: d.jsonl, prompts_per_step: 4, samples_per_prompt: 2}\n" +
		"models: {m: {actor: builtin:t, replicas: 2}}\nflow: [" + strings.Join(append(stages, "{call: m.see}"), ", ") + "]"
	plan := must(planner.Compile(must(pipefile.Parse(pipefile.Source{Path: "/p.yaml", Text: []byte(text)})), planner.Facts{
		Actors: map[string]spec.Actor{"m": toolbox},
		Inspect: func(planner.Model) (planner.Inspection, error) {
			return planner.Inspection{Records: 9, Columns: data}, nil
		},
	}))
	w := &world{Pass: flow.NewPass(plan, 1, 0), calls: map[string][]string{}}
	w.waiting = must(w.Advance())
	return w
}

func inputOf(t *flow.Task) (column func(string) []float64) {
	call := t.Call(0).Invocation
	var frames []*batching.Batch
	for _, frame := range call.Frames {
		frames = append(frames, must(batching.Decode(frame.Inline)))
	}
	batch := must(call.Input.Read(frames, nil))
	return func(name string) []float64 {
		if column, ok := batch.Column(name); ok {
			return must(batching.AsScalars[float64](column))
		}
		return nil
	}
}

func each(values []float64, f func(float64) float64) batching.Column {
	mapped := make([]float64, len(values))
	for i, value := range values {
		mapped[i] = f(value)
	}
	return batching.FromScalars(mapped)
}

func replyWith(columns map[string]batching.Column) []*rpc.Reply {
	batch := must(batching.New(columns))
	stored := rpc.Describe(&wire.Frame{Inline: must(batch.Frame()).AppendTo(nil)}, batch)
	return []*rpc.Reply{{Answer: &rpc.Reply_Result{Result: &rpc.Result{Frames: []*rpc.StoredFrame{stored}}}}}
}

func (w *world) compute(t *flow.Task) []*rpc.Reply {
	if t.Stage.ReadsData() {
		var asked [][]float64
		must(0, json.Unmarshal(t.Call(0).Invocation.Values, &asked))
		var rows [][]int32
		for _, x := range asked[0] {
			rows = append(rows, make([]int32, int(x)+1))
		}
		return replyWith(map[string]batching.Column{"x": batching.FromScalars(asked[0]), "tokens": batching.FromRagged(rows)})
	}
	in, replies := inputOf(t), replyWith(nil)
	w.calls[t.Stage.Name] = append(w.calls[t.Stage.Name], fmt.Sprint(in("x")))
	switch t.Stage.Method.Name {
	case "double":
		return replyWith(map[string]batching.Column{"y": each(in("x"), func(x float64) float64 { return 2 * x })})
	case "odd":
		for row, x := range in("x") {
			if int(x)%2 == 1 {
				replies[0].GetResult().Parents = append(replies[0].GetResult().Parents, uint32(row))
			}
		}
	case "down":
		replies = replyWith(map[string]batching.Column{"y": each(in("y"), func(y float64) float64 { return y - 2 }), "done": batching.FromScalars(in("y"))})
		for row, y := range in("y") {
			if y-2 <= 0 {
				replies[0].GetResult().Ended = append(replies[0].GetResult().Ended, uint32(row))
			}
		}
	case "see":
		for row, x := range in("x") {
			w.seen = append(w.seen, fmt.Sprint(x, ":", in("y")[row]))
		}
	}
	return replies
}

// run answers the tasks in the order that pick chooses, but for those that fails deals with.
func (w *world) run(t rapid.TB, pick func(n int) int, fails func(*flow.Task) bool) map[string]float64 {
	for len(w.waiting) > 0 {
		if w.Done() {
			t.Fatal("the pass is done before its tasks are")
		}
		at := pick(len(w.waiting))
		task := w.waiting[at]
		if w.waiting = slices.Delete(w.waiting, at, at+1); fails == nil || !fails(task) {
			must(task.Finish(w.compute(task)))
		}
		w.waiting = append(w.waiting, must(w.Advance())...)
	}
	if !w.Done() {
		t.Fatal("the pass has no tasks, and is not done")
	}
	metrics := map[string]float64{}
	must(0, w.AddMetrics(metrics, func(_, warning string) { t.Error(warning) }))
	return metrics
}

func inOrder(int) int { return 0 }

func requireMetrics(t rapid.TB, got, want map[string]float64) {
	t.Helper()
	for name, value := range want {
		if have, ok := got[name]; !ok || have != value {
			t.Errorf("%s is not %v in %v", name, value, got)
		}
	}
}

func TestCallsAndResultsDoNotDependOnTheOrderOfAnswers(t *testing.T) {
	const doubled = "0:0 0:0 1:2 1:2 2:4 2:4 3:6 3:6"
	for name, c := range map[string]struct {
		stages  []string
		calls   string
		seen    string
		metrics map[string]float64
	}{
		"split":   {stages: []string{"{call: m.double}"}, calls: "[0 0 1 1] [2 2 3 3]", seen: doubled, metrics: map[string]float64{"data/rows": 8}},
		"stride":  {stages: []string{"{call: m.double, route: stride, micro_batch_rows: 3}"}, calls: "[0 1 2] [0 1 2] [3] [3]", seen: doubled},
		"balance": {stages: []string{"{call: m.double, route: balance}"}, calls: "[0 1 2 3] [0 1 2 3]", seen: doubled},
		"tokens":  {stages: []string{"{call: m.double, micro_batch_tokens: 6}"}, calls: "[0 0 1 1] [2 2] [3] [3]", seen: doubled},
		"filter": {
			stages: []string{"{call: m.odd, route: stride}", "{call: m.double}"}, calls: "[1 1] [3 3]", seen: "1:2 1:2 3:6 3:6",
			metrics: map[string]float64{"data/prompts": 4, "data/dropped_prompts": 2},
		},
		"refill": {
			stages: []string{"{call: m.double}", "{call: m.odd, refill_rounds: 1}"}, calls: "[0 0 1 1] [2 2 3 3] [4 4] [5 5]", seen: "1:2 1:2 3:6 3:6 5:10 5:10",
			metrics: map[string]float64{"data/prompts": 6, "data/refills": 1, "data/dropped_prompts": 3},
		},
		"turns": {
			stages: []string{"{call: m.double}", "{repeat: [{call: m.down, route: stride, micro_batch_rows: 2}], until: done, max_turns: 2}"},
			calls:  "[0 0 1 1] [2 2 3 3]", seen: "0:-2 0:-2 1:0 1:0 2:0 2:0 3:2 3:2",
			metrics: map[string]float64{"turns/mean": 1.5, "turns/unfinished": 0.25},
		},
	} {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			w := begin(c.stages...)
			requireMetrics(t, w.run(t, func(n int) int { return rapid.IntRange(0, n-1).Draw(t, "next") }, nil), c.metrics)
			calls := strings.Join(slices.Sorted(slices.Values(w.calls["m.double"])), " ")
			if seen := strings.Join(w.seen, " "); calls != c.calls || seen != c.seen {
				t.Errorf("the calls were %s, and gave %s", calls, seen)
			}
		}))
	}
}

func TestAStageBeginsOnTheRowsThatAreReady(t *testing.T) {
	w := begin("{call: m.double}", "{repeat: [{call: m.down}], max_turns: 1}")
	must(w.waiting[0].Finish(w.compute(w.waiting[0])))
	second := must(w.Advance())[1]
	must(second.Finish(w.compute(second)))
	tasks := must(w.Advance())
	if len(tasks) != 1 || tasks[0].Home != 1 || !slices.Equal(inputOf(tasks[0])("y"), []float64{4, 4, 6, 6}) {
		t.Errorf("the second replica's rows have led to %d tasks", len(tasks))
	}
	var waiting []string
	for st := range w.Waiting {
		waiting = append(waiting, st.Name)
	}
	if diff := cmp.Diff([]string{"m.double", "m.down"}, waiting); diff != "" {
		t.Error(diff)
	}
}

func TestOnlyTheRowThatFailsAloneIsGivenUp(t *testing.T) {
	for policy, want := range map[string]struct {
		seen   string
		losses flow.Losses
	}{
		"default, defaults: {y: -1}": {"0:0 0:0 1:2 1:2 2:-1 2:4 3:6 3:6", flow.Losses{Rows: 1, Share: 0.125, Prompts: 4}},
		"drop":                       {"0:0 0:0 1:2 1:2 3:6 3:6", flow.Losses{Rows: 2, Share: 0.25, Prompts: 4}},
	} {
		w, bad := begin("{call: m.double, on_error: "+policy+"}"), "sample 1 of data record 3"
		metrics := w.run(t, inOrder, func(task *flow.Task) bool {
			if task.Stage.Name != "m.double" || w.Describe(task.Probe(batching.Range{End: 1}).Rows(0)) != bad {
				return false
			}
			if n := task.Units(); n > 1 {
				w.waiting = append(w.waiting, task.Split(must(batching.SplitIndex(n, 2)))...)
			} else {
				task.GiveUp(false)
			}
			return true
		})
		requireMetrics(t, metrics, map[string]float64{"m.double/failed_rows": 1})
		if seen := strings.Join(w.seen, " "); seen != want.seen || w.Losses() != want.losses {
			t.Errorf("%s gave %s, and lost %+v", policy, seen, w.Losses())
		}
	}
}

func TestACallKeepsItsKeyUnlessItsInputsWereComputedAgain(t *testing.T) {
	keys := func(generation uint64) map[rpc.CallKey]bool {
		w, found := begin("{call: m.double}"), map[rpc.CallKey]bool{}
		replies := w.compute(w.waiting[0])
		replies[0].GetResult().Frames[0].Frame.Segment = &wire.Segment{Generation: generation}
		must(w.waiting[0].Finish(replies))
		for _, task := range must(w.Advance()) {
			found[task.Key()], found[task.Probe(batching.Range{End: task.Units()}).Key()] = true, true
		}
		return found
	}
	first := keys(1)
	if !maps.Equal(first, keys(1)) {
		t.Error("the same calls have other keys")
	}
	if maps.Copy(first, keys(2)); len(first) != 8 {
		t.Errorf("two calls and two probes, on two generations of input, have %d keys", len(first))
	}
}

func TestAnAnswerWithTooFewRowsAbandonsThePass(t *testing.T) {
	w := begin("{call: m.double}")
	must(w.waiting[0].Finish(w.compute(w.waiting[0])))
	_, err := must(w.Advance())[0].Finish(replyWith(map[string]batching.Column{"y": batching.FromScalars([]float64{1})}))
	if want := "m.double of step 1: it returned 1 rows where 4 were due"; fmt.Sprint(err) != want {
		t.Errorf("got %v", err)
	}
	for st := range w.Waiting {
		t.Errorf("%s still waits", st.Name)
	}
}
