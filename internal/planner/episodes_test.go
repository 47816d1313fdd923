package planner_test

import (
	"strings"
	"testing"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/planner"
)

func compileEpisodes(flow string, sets ...string) (*planner.Plan, error) {
	hooks := []spec.Hook{spec.ExportsWeights, spec.ImportsWeights}
	tokens := func(names ...string) (columns []spec.Column) {
		for _, name := range names {
			columns = append(columns, spec.Column{Name: name, Type: batching.Type{Kind: batching.Ragged}})
		}
		return columns
	}
	actors := map[string]spec.Actor{
		"agent": {Methods: []spec.Method{
			{Name: "run", Takes: spec.Columns, Inputs: numbers("x"), Outputs: numbers("reward"), Agent: true},
			{Name: "forge", Takes: spec.Columns, Outputs: tokens("log_probs"), Agent: true},
			{Name: "score", Takes: spec.Columns, Inputs: numbers("x")},
			{Name: "rate", Takes: spec.Columns, Inputs: tokens("prompt_tokens", "response_tokens"), Outputs: numbers("rating")},
			{Name: "chat", Takes: spec.Columns, Inputs: []spec.Column{{Name: "messages"}}, Agent: true},
		}},
		"policy": {Hooks: hooks, Threaded: true, Methods: []spec.Method{{Name: spec.Respond}}},
		"trainer": {Hooks: hooks, Methods: []spec.Method{
			{Name: spec.Respond},
			{Name: "train", Takes: spec.Columns, Inputs: append(tokens("response_tokens", "loss_mask", spec.SequenceLengths), numbers("weight_version")...), Mutates: true},
			{Name: "naive", Takes: spec.Columns, Inputs: tokens("response_tokens"), Mutates: true},
		}},
	}
	text := `version: 1
data: {path: d.jsonl}
models: {agent: {actor: builtin:t}, policy: {actor: builtin:t, weights_from: trainer}, trainer: {actor: builtin:t, trains: true}}
flow: [` + flow + ", {call: trainer.train}]"
	file, err := pipefile.Parse(pipefile.Source{Path: "/p.yaml", Name: "p.yaml", Text: []byte(text), Sets: sets})
	if err != nil {
		return nil, err
	}
	return planner.Compile(file, planner.Facts{Actors: actors, Inspect: func(planner.Model) (planner.Inspection, error) {
		return planner.Inspection{Records: 9, Columns: numbers("x", "messages")}, nil
	}})
}

func TestAnEpisodesArgsGoToTheModelThatItUses(t *testing.T) {
	plan, err := compileEpisodes("{call: agent.run, uses: policy, args: {temperature: 0.5, max_requests: 3}, on_error: default, defaults: {reward: 0}}")
	if err != nil {
		t.Fatal(err)
	}
	stage := plan.Stages[1]
	if uses := stage.Uses; string(uses.Args) != `{"temperature":0.5}` || uses.MaxRequests != 3 || uses.OneSequenceFor+uses.NoMaskFor != "" || stage.Args != nil || stage.MicroBatchRows != 1 || !stage.Versioned {
		t.Errorf("the stage is %+v, with %+v", stage, uses)
	}
	if others := plan.Competitors(plan.Model("policy")); len(others) != 1 {
		t.Errorf("the policy takes turns with the trainer, but shares its cores with %v", others)
	}
	if plan, _ = compileEpisodes("{call: agent.run, uses: policy}", "flow.1.call=trainer.naive"); plan.Stages[1].Uses.OneSequenceFor != "trainer.naive" || plan.Stages[1].Uses.NoMaskFor != "trainer.naive" {
		t.Errorf("a trainer that knows no sequences gives %+v", plan.Stages[1].Uses)
	}
	if plan, _ = compileEpisodes("{call: agent.run, uses: policy}, {call: agent.rate}"); plan.Stages[1].Uses.OneSequenceFor != "agent.rate" {
		t.Errorf("a scorer that knows no sequences gives %+v", plan.Stages[1].Uses)
	}
	if plan, err = compileEpisodes("{call: agent.chat, uses: policy}"); err != nil || plan.Stages[1].Inputs[0].From != 0 {
		t.Errorf("an agent cannot read the data's messages: %v", err)
	}
}

func TestEpisodesThatCannotWorkAreRefused(t *testing.T) {
	for _, c := range []struct{ flow, set, want string }{
		{"{call: agent.run}", "", "add `uses: policy`"},
		{"{call: agent.run, uses: polcy}", "", `did you mean "policy"`},
		{"{call: agent.score, uses: policy}", "", "is no agent"},
		{"{call: agent.run, uses: agent}", "", "has no method respond"},
		{"{call: agent.run, uses: trainer}", "", "weights_from: trainer"},
		{"{call: agent.forge, uses: policy}", "", `writes "log_probs", which is recorded`},
		{"{call: agent.run, uses: policy, route: split}", "", "remove route"},
		{"{call: agent.run, uses: policy, micro_batch_rows: 2}", "", "remove micro_batch_rows"},
		{"{call: agent.run, uses: policy, args: {max_requests: 0.5}}", "", "max_requests is 0.5"},
		{"{repeat: [{call: agent.run, uses: policy}], max_turns: 2}", "", "outside the repeat"},
		{"{call: agent.run, uses: policy}", "models.policy.ranks=2", "give it replicas"},
		{"{call: agent.run, uses: policy}", "models.agent.ranks=2", "runs in one process"},
	} {
		if _, err := compileEpisodes(c.flow, strings.Fields(c.set)...); err == nil || !strings.Contains(err.Error(), c.want) || !strings.HasPrefix(err.Error(), "p.yaml:4:") {
			t.Errorf("%s %s:\n got %v\nwant %q", c.flow, c.set, err, c.want)
		}
	}
}
