package tinylm

import (
	"context"
	"math"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/actor/actortest"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/metricsreduce"
	"github.com/callboard/callboard/rl"
)

// experience was sampled by other weights than the trainer's, so that some ratios are clipped.
func experience(t *testing.T, n int) *batching.Batch {
	input := prompts(n)
	samples := generate(t, newLM(t, 1), input)
	in := Experience{Responses: Responses{Prompt: must(codecOfPrompts.Decode(input, nil)).Prompt, ResponseTokens: samples.ResponseTokens}}
	in.LogProbs = must(newLM(t, 2).LogProbs(seeded(t, 0), in.Responses, Sampling{new(0.3)})).LogProbs
	in.RefLogProbs = must(newLM(t, 3).LogProbs(seeded(t, 0), in.Responses, Sampling{})).LogProbs
	advantages := make([]float32, n)
	for i := range advantages {
		advantages[i] = float32(i%3) - 0.8
	}
	in.Advantage = batching.FromScalars(advantages)
	return must(codecOfExperience.Encode(in))
}

type layout struct {
	// shares has each replica's rows, or nil for filler.
	shares [][]int
	ranks  int
	micro  actor.Schedule
	loss   rl.Surrogate
}

var (
	oneReplica = layout{shares: [][]int{{0, 1, 2, 3, 4, 5, 6, 7, 8}}, ranks: 1}
	layouts    = map[string]layout{
		"two replicas":           {shares: [][]int{{7, 0}, {1, 2, 3, 4, 5, 6, 8}}, ranks: 1},
		"the first is filler":    {shares: [][]int{nil, oneReplica.shares[0]}, ranks: 1},
		"two ranks":              {shares: oneReplica.shares, ranks: 2},
		"ranks, filler and cuts": {shares: [][]int{{0, 2, 4, 6, 8}, nil, {1, 3, 5, 7}}, ranks: 2, micro: actor.Schedule{MicroBatchRows: 3, MicroBatchTokens: 25}},
	}
)

// run calls each rank with a model of its own and its replica's rows.
func (l layout) run(t *testing.T, each func(ctx context.Context, lm *LM, in Experience, args TrainArgs) error) {
	t.Helper()
	// One row is stale and one truncated, so that only some replicas see either.
	whole := must(codecOfExperience.Decode(experience(t, 9), nil))
	whole.WeightVersion, whole.Truncated = slices.Repeat([]int64{1}, 9), make([]bool, 9)
	whole.WeightVersion[3], whole.Truncated[7] = 0, true
	batch := must(codecOfExperience.Encode(whole))
	var options []actortest.Options
	var inputs []Experience
	for _, rows := range l.shares {
		share := batch.Take([]int{0})
		if rows != nil {
			share = batch.Take(rows)
		}
		for range l.ranks {
			options = append(options, actortest.Options{Seed: 4, RanksPerReplica: l.ranks, Call: actor.Call{Rows: share.Rows(), Filler: rows == nil, WeightVersion: 1}})
			inputs = append(inputs, must(codecOfExperience.Decode(share, nil)))
		}
	}
	var args TrainArgs
	args.SetDefaults()
	args.Schedule, args.KLWeight, args.Loss, args.MaskTruncated = l.micro, new(0.5), l.loss, true
	ok(t, actortest.Group(t.Context(), options, func(ctx context.Context, rank int) error { return each(ctx, newLM(t, 1), inputs[rank], args) }))
}

func TestAnyLayoutComputesTheGradientOfOneReplica(t *testing.T) {
	for loss := range lossDefaults {
		t.Run(string(loss), func(t *testing.T) { compareGradients(t, loss) })
	}
}

func compareGradients(t *testing.T, loss rl.Surrogate) {
	t.Helper()
	gradients := func(l layout) [][]float32 {
		l.loss = loss
		grads := make([][]float32, len(l.shares)*l.ranks)
		l.run(t, func(ctx context.Context, lm *LM, in Experience, args TrainArgs) (err error) {
			goal := must(lm.objective(ctx, in, args))
			miniBatches := must(actor.MiniBatchesByRank(ctx, goal.sizes, args.Schedule))
			grads[actor.CurrentProcess(ctx).Rank], _, err = lm.gradient(ctx, goal, miniBatches[0])
			return err
		})
		return grads
	}
	want := gradients(oneReplica)[0]
	if norm := metricsreduce.L2Norm(want); norm < 0.01 {
		t.Fatalf("a gradient of norm %v proves nothing", norm)
	}
	for name, l := range layouts {
		got := gradients(l)
		for i := range want {
			if d := got[0][i] - want[i]; d > 1e-6 || d < -1e-6 {
				t.Fatalf("%s: element %d is %v, want %v", name, i, got[0][i], want[i])
			}
		}
		if slices.ContainsFunc(got, func(grad []float32) bool { return !slices.Equal(grad, got[0]) }) {
			t.Errorf("%s: the ranks' gradients are not identical", name)
		}
	}
}

func TestMetricsDoNotDependOnTheLayout(t *testing.T) {
	metrics := func(l layout) map[string]float64 {
		kept := make([]*metricsreduce.Set, len(l.shares))
		l.run(t, func(ctx context.Context, lm *LM, in Experience, args TrainArgs) error {
			if self := actor.CurrentProcess(ctx); self.RankInReplica == 0 && !actor.Current(ctx).Filler {
				kept[self.Replica] = actor.Metrics(ctx)
			}
			args.Epochs, args.MiniBatchRows = 2, 4
			return lm.Train(ctx, in, args)
		})
		merged, _, err := metricsreduce.Reduce(kept)
		ok(t, err)
		return merged.Values()
	}
	want := metrics(oneReplica)
	for _, name := range []string{"loss", "kl", "entropy", "clip_fraction", "grad_norm", "sampler_gap"} {
		if want[name] == 0 {
			t.Errorf("%s is absent or 0 in %v", name, want)
		}
	}
	for name, l := range layouts {
		if diff := cmp.Diff(want, metrics(l), cmpopts.EquateApprox(1e-3, 0)); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
}

func TestTrainingFollowsTheAdvantageWithoutAReference(t *testing.T) {
	lm, ctx := newLM(t, 1), seeded(t, 1)
	responses := Responses{Prompt: asking("21", "21").Prompt, ResponseTokens: [][]int32{{1}, {2}}}
	before := must(lm.LogProbs(ctx, responses, Sampling{})).LogProbs
	must(actortest.Call(ctx, lm, "train", must(codecOfExperience.Encode(Experience{Responses: responses, LogProbs: before, Advantage: batching.FromScalars([]float32{1, -1})})), nil))
	if after := must(lm.LogProbs(ctx, responses, Sampling{})).LogProbs; after[0][0] <= before[0][0] || after[1][0] >= before[1][0] {
		t.Errorf("the log-probs went from %v to %v", before, after)
	}
	if kl, reported := actor.Metrics(ctx).Values()["kl"]; reported {
		t.Errorf("a kl of %v was reported", kl)
	}
}

func trained(t *testing.T, in Experience, args map[string]any) []float32 {
	lm := newLM(t, 1)
	must(actortest.Call(seeded(t, 1), lm, "train", must(codecOfExperience.Encode(in)), args))
	return lm.model.Params()
}

func TestMaskedTokensAddNothing(t *testing.T) {
	nan, args := float32(math.NaN()), map[string]any{"kl_weight": 0.5, "epochs": 2}
	short := Experience{
		Responses: Responses{Prompt: asking("21").Prompt, ResponseTokens: [][]int32{{1, 2}}},
		LogProbs:  [][]float32{{-2.3, -2.4}}, RefLogProbs: [][]float32{{-1, -3}}, Advantage: batching.FromScalars([]float64{2}),
	}
	// The same, with a masked token at the end, a row that is all masked, and advantages by token.
	masked := Experience{
		Responses: Responses{Prompt: asking("21", "3").Prompt, ResponseTokens: [][]int32{{1, 2, 7}, {5}}},
		LogProbs:  [][]float32{{-2.3, -2.4, nan}, {nan}}, RefLogProbs: [][]float32{{-1, -3, nan}, {nan}},
		Advantage: batching.FromRagged([][]float32{{2, 2, nan}, {nan}}), LossMask: [][]float32{{1, 1, 0}, {0}},
	}
	if want := trained(t, short, args); !slices.Equal(trained(t, masked, args), want) || slices.Equal(want, newLM(t, 1).model.Params()) {
		t.Error("the mask changed the update, or there was none")
	}
	lossOf := func(in Experience) float64 {
		ctx := seeded(t, 1)
		must(actortest.Call(ctx, newLM(t, 1), "train", must(codecOfExperience.Encode(in)), map[string]any{"aggregation": "seq-mean-token-mean", "entropy_bonus": 0}))
		return actor.Metrics(ctx).Values()["loss"]
	}
	if one, two := lossOf(short), lossOf(masked); one == 0 || two != one/2 {
		t.Errorf("a mean of rows is %v, and with a masked row %v, which is not half", one, two)
	}
	masked.LossMask[0] = []float32{0, 0, 0}
	if !slices.Equal(trained(t, masked, args), newLM(t, 1).model.Params()) {
		t.Error("a step with every token masked changed the weights")
	}
}
