package tinylm

import (
	"math"
	"testing"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/actor/actortest"
	"github.com/callboard/callboard/internal/builtin/tinylm/model"
)

func TestARatingsGradientIsItsSlope(t *testing.T) {
	prompt, response, weights := []int32{3, 1}, []int32{1, 10, 3}, []float32{1, -2, 0.5}
	for _, m := range []*model.Model{must(model.New(model.Config{Hidden: 6}, 1)), must(model.NewCritic(model.Config{Hidden: 6}, 1))} {
		total := func() (sum float32) {
			for i, value := range must(m.Rate(prompt, response)).Values {
				sum += weights[i] * value
			}
			return sum
		}
		grad := make([]float32, len(m.Params()))
		ok(t, must(m.Rate(prompt, response)).Backward(grad, weights))
		for i, at := range m.Params() {
			const step = 1e-4
			before := total()
			m.Params()[i] += step
			if slope := (total() - before) / step; math.Abs(float64(slope-grad[i])) > 2e-3 {
				t.Fatalf("parameter %d has the gradient %v and the slope %v", i, grad[i], slope)
			}
			m.Params()[i] = at
		}
	}
}

func TestTheRewardModelLearnsItsPairs(t *testing.T) {
	ctx := seeded(t, 1)
	m := must(actortest.Build[RewardModel](ctx, nil))
	pairs := Pairs{Prompts: asking("1", "2", "3"), Chosen: []string{"1", "2", ""}, Rejected: []string{"2", "1", "12345678"}}
	must(actortest.Call(ctx, m, "train", must(codecOfPairs.Encode(pairs)), map[string]any{"epochs": 30, "micro_batch_rows": 2}))
	verdicts := must(m.Compare(ctx, pairs))
	for row, margin := range verdicts.Margin {
		if margin < 2 || !verdicts.Correct[row] {
			t.Errorf("pair %d has the margin %v", row, margin)
		}
	}
	if tie := must(m.Compare(ctx, Pairs{pairs.Prompts, pairs.Chosen, pairs.Chosen})); tie.Correct[0] {
		t.Error("a tie counts as correct")
	}
}

func TestTheCriticMovesTowardsTheReturnsUpToItsClip(t *testing.T) {
	ctx, nan := seeded(t, 1), float32(math.NaN())
	critic := must(actortest.Build[Critic](ctx, map[string]any{"learning_rate": 0.0001}))
	in := Outcomes{Responses: Responses{Prompt: asking("12").Prompt, ResponseTokens: [][]int32{{1, 2, 3}}}, Returns: [][]float32{{5, nan, 5}}, LossMask: [][]float32{{1, 0, 1}}}
	in.Values = must(critic.Values(ctx, in.Responses)).Values
	must(actortest.Call(ctx, critic, "train", must(codecOfOutcomes.Encode(in)), map[string]any{"epochs": 300, "clip": 0.5}))
	after := must(critic.Values(ctx, in.Responses)).Values[0]
	if moved := after[0] - in.Values[0][0]; moved < 0.5 || moved > 1 || actor.Metrics(ctx).Values()["clip_fraction"] == 0 {
		t.Errorf("the values went from %v to %v", in.Values[0], after)
	}
}
