package tinylm

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/actor/actortest"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/metricsreduce"
	"github.com/callboard/callboard/rl"
)

func TestGradientsMatchFiniteDifferences(t *testing.T) {
	for name, change := range map[string]func(*TrainArgs){
		"ppo":       func(*TrainArgs) {},
		"gspo":      func(a *TrainArgs) { a.Loss = rl.GSPO },
		"decoupled": func(a *TrainArgs) { a.ImportanceCap, a.Epochs = new(1.1), 2 },
		// Its weight has no gradient, so only a constant one agrees with the loss's differences.
		"cispo": func(a *TrainArgs) { a.Loss, a.Clip = rl.CISPO, &rl.Clip{} },
	} {
		lm, batch := newLM(t, 1), experience(t, 9)
		ctx := actortest.Context(t.Context(), actortest.Options{Call: actor.Call{Rows: batch.Rows()}})
		var args TrainArgs
		args.SetDefaults()
		args.KLWeight = new(0.5)
		change(&args)
		goal := must(lm.objective(ctx, must(codecOfExperience.Decode(batch, nil)), args))
		whole := must(actor.MiniBatchesByRank(ctx, goal.sizes, actor.Schedule{}))[0]
		grad, _, err := lm.gradient(ctx, goal, whole)
		ok(t, err)
		params, start, norm := lm.model.Params(), slices.Clone(lm.model.Params()), metricsreduce.L2Norm(grad)
		lossAt := func(distance float64) float64 {
			for i := range params {
				params[i] = start[i] + float32(distance/norm)*grad[i]
			}
			return must(goal.accumulate(make([]float32, len(grad)), whole.Micro[0].Rows, whole))[0]
		}
		if slope := (lossAt(1e-3) - lossAt(-1e-3)) / 2e-3; norm < 0.01 || math.Abs(slope/norm-1) > 2e-3 {
			t.Errorf("%s: the gradient's norm is %v, and the loss's slope along it %v", name, norm, slope)
		}
	}
}

func TestEachLossHasItsOwnDefaults(t *testing.T) {
	in := must(codecOfExperience.Decode(experience(t, 9), nil))
	var seen [][]float32
	for _, explicit := range []map[string]any{
		{"loss": "ppo", "clip": 0.2, "dual_clip": 3, "aggregation": "token-mean"},
		{"loss": "gspo", "clip": []any{3e-4, 4e-4}, "aggregation": "seq-mean-token-mean"},
		{"loss": "cispo", "clip": []any{1, 4}, "aggregation": "token-mean"},
	} {
		got := trained(t, in, map[string]any{"loss": explicit["loss"]})
		if !slices.Equal(got, trained(t, in, explicit)) || slices.ContainsFunc(seen, func(other []float32) bool { return slices.Equal(got, other) }) {
			t.Errorf("the defaults are not %v, or train as another loss does", explicit)
		}
		seen = append(seen, got)
	}
}

func TestMistakenLossesAreExplained(t *testing.T) {
	for want, args := range map[string]map[string]any{
		"dual_clip has no effect on the loss gspo":  {"loss": "gspo", "dual_clip": 3},
		"dual_clip has no effect on the loss cispo": {"loss": "cispo", "dual_clip": 0},
		"aggregation: seq-mean-token-mean":          {"loss": "grpo"},
		"callboard.hf:Trainer":                      {"loss": "python:loss.py:mine"},
		"importance_cap is 0.5":                     {"importance_cap": 0.5},
		"needs the column truncated":                {"mask_truncated": true},
	} {
		if _, err := actortest.Call(seeded(t, 1), newLM(t, 1), "train", experience(t, 2), args); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v gives %v, not %q", args, err, want)
		}
	}
}

func TestTruncatedRowsAreMarkedAndCanBeMasked(t *testing.T) {
	lm := newLM(t, 1)
	samples := generate(t, lm, prompts(9))
	turns := must(codecOfTurns.Decode(must(actortest.Call(seeded(t, 5), lm, "turn", prompts(9), nil)), nil))
	if !slices.Contains(samples.Truncated, true) || !slices.Contains(samples.Truncated, false) || !slices.Equal(turns.Truncated, samples.Truncated) {
		t.Fatalf("generate has truncated %v, and turn %v", samples.Truncated, turns.Truncated)
	}
	in := must(codecOfExperience.Decode(experience(t, 9), nil))
	masked := in
	in.Truncated = samples.Truncated
	for _, tokens := range samples.ResponseTokens {
		counts := float32(0)
		if slices.Contains(tokens, lm.model.End()) {
			counts = 1
		}
		masked.LossMask = append(masked.LossMask, slices.Repeat([]float32{counts}, len(tokens)))
	}
	for _, loss := range []string{"ppo", "gspo"} {
		args := map[string]any{"loss": loss}
		want := trained(t, masked, args)
		if !slices.Equal(trained(t, in, map[string]any{"loss": loss, "mask_truncated": true}), want) || slices.Equal(trained(t, in, args), want) {
			t.Errorf("%s: mask_truncated is not the same as a loss_mask, or is on by default", loss)
		}
	}
}

func TestTheCorrectionIsOnWhereTheSamplerCanDiffer(t *testing.T) {
	in := must(codecOfExperience.Decode(experience(t, 3), nil))
	for _, c := range []struct {
		versions []int64
		sampler  string
		args     map[string]any
		on       bool
	}{
		{},
		{versions: []int64{4, 4, 4}},
		{versions: []int64{4, 3, 4}, on: true},
		{versions: []int64{4, 4, 4}, sampler: "vllm", on: true},
		{versions: []int64{3, 3, 3}, sampler: "vllm", args: map[string]any{"importance_cap": 0}},
		{args: map[string]any{"importance_cap": 3}, on: true},
	} {
		ctx := actortest.Context(t.Context(), actortest.Options{Call: actor.Call{WeightVersion: 4}})
		in.WeightVersion = c.versions
		batch, columns := must(codecOfExperience.Encode(in)), map[string]batching.Column{}
		for _, name := range batch.Names() {
			columns[name], _ = batch.Column(name)
		}
		columns["response_tokens"] = columns["response_tokens"].WithOrigin(`{"sampler": "` + c.sampler + `"}`)
		must(actortest.Call(ctx, newLM(t, 1), "train", must(batching.New(columns)), c.args))
		metrics := actor.Metrics(ctx).Values()
		if _, capped := metrics["importance_cap_fraction"]; capped != c.on || (metrics["sampler_gap"] > 0) != c.on || (metrics["clip_fraction"] == 0) != c.on {
			t.Errorf("%+v gives %v", c, metrics)
		}
	}
}

func TestTheProximalPolicyIsTheOneBeforeTheFirstUpdate(t *testing.T) {
	in := must(codecOfExperience.Decode(experience(t, 9), nil))
	if !slices.Equal(trained(t, in, map[string]any{"importance_cap": 2}), trained(t, in, map[string]any{"importance_cap": 2, "mini_batch_rows": 9})) {
		t.Error("a lone update differs from one that computes the proximal log-probs apart")
	}
	// Where the sampler is the trainer, every weight is 1 in every update.
	in.LogProbs = must(newLM(t, 1).LogProbs(seeded(t, 0), in.Responses, Sampling{})).LogProbs
	args := map[string]any{"epochs": 3, "mini_batch_rows": 4}
	want := trained(t, in, args)
	if args["importance_cap"] = 2; !slices.Equal(trained(t, in, args), want) {
		t.Error("the correction has changed an update that needs none")
	}
}

func TestSchedules(t *testing.T) {
	rateAt := func(config map[string]any, step, total int) (float64, error) {
		ctx := actortest.Context(t.Context(), actortest.Options{Call: actor.Call{Step: step, TotalSteps: total}})
		lm, err := actortest.Build[LM](ctx, config)
		if err != nil {
			return 0, err
		}
		before := slices.Clone(lm.model.Params())
		if _, err := actortest.Call(ctx, lm, "train", experience(t, 3), nil); err != nil {
			return 0, err
		}
		// Adam's first update moves a weight by the rate.
		rate, moved := actor.Metrics(ctx).Values()["learning_rate"], 0.0
		for i, weight := range lm.model.Params() {
			moved = max(moved, math.Abs(float64(weight-before[i])))
		}
		if math.Abs(moved-rate) > 1e-4 {
			t.Errorf("it reports the rate %v, and has used %v", rate, moved)
		}
		return rate, nil
	}
	for schedule, want := range map[string][]float64{
		"constant": {0.5, 1, 1, 1, 1, 1},
		"linear":   {0.5, 1, 1, 2.0 / 3, 1.0 / 3, 0},
		"cosine":   {0.5, 1, 1, 0.75, 0.25, 0},
	} {
		var got []float64
		for step := range want {
			got = append(got, must(rateAt(map[string]any{"learning_rate": 1, "schedule": schedule, "warmup_steps": 2}, step+1, 5)))
		}
		if diff := cmp.Diff(want, got, cmpopts.EquateApprox(0, 1e-12)); diff != "" {
			t.Errorf("%s:\n%s", schedule, diff)
		}
	}
	for want, config := range map[string]map[string]any{
		"needs the run's number of steps": {"schedule": "cosine", "warmup_steps": 2},
		`unknown schedule "cos"`:          {"schedule": "cos"},
		"warmup_steps is -1":              {"warmup_steps": -1},
	} {
		if _, err := rateAt(config, 1, 0); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v gives %v, not %q", config, err, want)
		}
	}
}
