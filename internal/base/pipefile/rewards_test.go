package pipefile

import (
	"slices"
	"testing"
)

const rewardsText = `version: 1
data: {path: d.jsonl}
models:
  reward:
    rewards:
      right: {actor: "python:r.py:right", replicas: 2}
      kind: {actor: "builtin:openai", method: judge, weight: -0.5, trains: true}
flow:
  - {call: reward.score, args: {kind: {template: t}}}
  - {call: right.score}
`

func TestRewardsAreModelsAndAreWrittenBackAsGiven(t *testing.T) {
	f := parseValid(t, rewardsText)
	checkRoundTrip(t, f)
	if right, kind := f.Model("right"), f.Model("kind"); right.Actor.Path != "/project/configs/r.py" || right.Replicas != 2 || !kind.Collective {
		t.Errorf("the rewards are %+v and %+v", right, kind)
	}
	changes := Diff(f, parseValid(t, rewardsText, "models.reward.rewards.right.weight=2"))
	if !slices.Equal(changes, []string{"models.reward.rewards.right.weight: 1 -> 2"}) {
		t.Errorf("the changes are %q", changes)
	}
	if without := parseValid(t, rewardsText, "models.reward.rewards.kind=null", "flow.0.args=null"); without.Model("kind") != nil {
		t.Error("a reward set to null is still there")
	}
	var calls []string
	for _, model := range f.Models {
		for key, stage := range f.CallsOf(model.Name) {
			calls = append(calls, key+" "+stage.Call+" "+scalarsByKey(stage.Args)["template"])
		}
	}
	if want := []string{"flow.0.args.right right.score ", "flow.1.args right.score ", "flow.0.args.kind kind.judge t"}; !slices.Equal(calls, want) {
		t.Errorf("the calls are %q", calls)
	}
	if err := f.Errorf("models.right.replicas", "no"); err.Error() != "p.yaml:6:43: no" {
		t.Errorf("the error is %v", err)
	}
}
