//go:build slow

package local_test

import "testing"

func TestSlowPPOLearnsFromPreferences(t *testing.T) {
	e := checkout(t)
	pairs := recipe(e, "reward-model").Metrics()
	if accuracy := pairs[len(pairs)-1]["eval/correct/mean"]; accuracy < 0.9 {
		t.Errorf("the reward model ranks %.3f of the held-out pairs rightly", accuracy)
	}
	steps := recipe(e, "ppo").Metrics()
	before, measured := steps[0]["baseline/score/mean"]
	if after := steps[len(steps)-1]["eval/score/mean"]; !measured || after-before < 0.3 {
		t.Errorf("the true score went from %.3f to %.3f", before, after)
	}
}

func TestSlowThePolicyLearnsToUseTheGamesReplies(t *testing.T) {
	steps := recipe(checkout(t), "multi-turn").Metrics()
	// Four guesses that ignore the replies find 4 secrets in 10.
	if first, last := meanReward(steps[:2]), meanReward(steps[len(steps)-10:]); first > 0.4 || last < 0.8 {
		t.Errorf("the share of games won went from %.3f to %.3f", first, last)
	}
}
