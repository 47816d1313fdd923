package main

import (
	"slices"
	"testing"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/actor/actortest"
)

func TestScore(t *testing.T) {
	ctx := actortest.Context(t.Context(), actortest.Options{})
	reward, err := actortest.Build[Reward](ctx, map[string]any{"exact_share": 0.5})
	if err != nil {
		t.Fatal(err)
	}
	out, err := reward.Score(ctx, ScoreIn{Response: []string{"1234", "1243"}, Answer: []string{"1234", "1234"}})
	if want := []float32{1, 0.25}; err != nil || !slices.Equal(out.Reward, want) {
		t.Errorf("got %v, %v; want %v", out.Reward, err, want)
	}
	if got := actor.Metrics(ctx).Values()["exact"]; got != 0.5 {
		t.Errorf("exact is %v, want 0.5", got)
	}
}

func TestAShareAboveOneIsRefused(t *testing.T) {
	if _, err := actortest.Build[Reward](t.Context(), map[string]any{"exact_share": 2}); err == nil {
		t.Error("the config was accepted")
	}
}
