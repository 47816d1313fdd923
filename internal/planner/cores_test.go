package planner_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/planner"
)

const rlhf = `version: 1
data: {path: d.jsonl, prompts_per_step: 4}
models:
  policy: {actor: builtin:t, weights_from: trainer}
  reference: {actor: builtin:t}
  judge: {actor: builtin:t}
  function: {actor: builtin:t}
  trainer: {actor: builtin:t, trains: true}
flow:
  - {call: policy.generate}
  - {call: reference.score, outputs: {reward: ref}}
  - {call: function.score}
  - {call: trainer.train}
evaluation: {data: {path: d.jsonl}, flow: [{call: policy.generate}, {call: judge.score}]}
`

func compileRLHF(t *testing.T, sets ...string) *planner.Plan {
	t.Helper()
	file, err := pipefile.Parse(pipefile.Source{Path: "/p.yaml", Name: "p.yaml", Text: []byte(rlhf), Sets: sets})
	if err != nil {
		t.Fatal(err)
	}
	reward := []spec.Column{{Name: "reward", Type: batching.Type{Kind: batching.Dense, DType: batching.F32}}}
	actors := make(map[string]spec.Actor)
	for _, model := range file.Models {
		actors[model.Name] = spec.Actor{
			Threaded: model.Name != "function", TakesAdapters: model.Name == "policy",
			Hooks: []spec.Hook{spec.Checkpoints, spec.ExportsWeights, spec.ImportsWeights},
			Methods: []spec.Method{
				{Name: "generate", Takes: spec.Columns, Inputs: numbers("x"), Outputs: numbers("response")},
				{Name: "score", Takes: spec.Columns, Inputs: numbers("response"), Outputs: reward},
				{Name: "train", Takes: spec.Columns, Inputs: numbers("ref", "reward"), Mutates: true},
			},
		}
	}
	plan, err := planner.Compile(file, planner.Facts{Actors: actors, Inspect: func(planner.Model) (planner.Inspection, error) {
		return planner.Inspection{Records: 9, Columns: numbers("x")}, nil
	}})
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

func TestOnlyModelsThatWorkAtOnceShareCores(t *testing.T) {
	for _, test := range []struct{ name, sets, want string }{
		{"in turn", "", "function<reference"},
		{"replicas", "models.policy.replicas=2 models.reference.replicas=2", "function<reference"},
		{"side by side", "flow.2.call=judge.score evaluation.flow.1.call=function.score", "reference<judge judge<reference"},
		{"one call for all pieces", "flow.0.micro_batch_rows=1", "function<reference"},
		{"piece by piece", "flow.0.micro_batch_rows=1 flow.1.micro_batch_rows=1", "policy<reference reference<policy function<reference"},
		{"stale", "max_staleness=1", "policy<reference,trainer reference<policy,trainer judge<policy function<policy,reference,trainer trainer<policy,reference"},
	} {
		plan := compileRLHF(t, strings.Fields(test.sets)...)
		var got []string
		for _, name := range []string{"policy", "reference", "judge", "function", "trainer"} {
			if others := plan.Competitors(plan.Model(name))[1:]; len(others) > 0 {
				got = append(got, name+"<"+strings.Join(slices.Sorted(slices.Values(others)), ","))
			}
		}
		if strings.Join(got, " ") != test.want {
			t.Errorf("%s: got %v, want %s", test.name, got, test.want)
		}
	}
}

func TestAnAdapterSufficesOnlyIfAllTakeIt(t *testing.T) {
	if plan := compileRLHF(t); !plan.AdapterSuffices("trainer") || plan.AdapterSuffices("policy") {
		t.Error("an adapter should suffice for the trainer, and for no model whose weights nobody takes")
	}
	if compileRLHF(t, "models.judge.weights_from=trainer").AdapterSuffices("trainer") {
		t.Error("an adapter goes to a model that cannot apply it")
	}
}
