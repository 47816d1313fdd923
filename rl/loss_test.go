package rl

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"
)

var (
	aggregations = []Aggregation{TokenMean, SeqMeanTokenSum, SeqMeanTokenMean, SeqMeanTokenSumNorm}
	estimators   = []KLEstimator{K1, K2, K3, KLAbs}
	nan          = float32(math.NaN())
)

// randomBatch has empty rows, gaps with NaN in them, and ratios wide enough for every clip.
func randomBatch(seed uint64, rows int) PolicyBatch {
	random := rand.New(rand.NewPCG(seed, 0))
	var b PolicyBatch
	for range rows {
		keep := make([]bool, random.IntN(7))
		for j := range keep {
			keep[j] = random.IntN(4) > 0
		}
		b.Mask = append(b.Mask, keep)
		for _, column := range []*[][]float32{&b.LogProbs, &b.OldLogProbs, &b.RefLogProbs, &b.Advantages} {
			row := slices.Repeat([]float32{nan}, len(keep))
			for j := range row {
				if keep[j] {
					row[j] = float32(random.NormFloat64())
				}
			}
			*column = append(*column, row)
		}
	}
	b.SampledLogProbs, b.Entropies = b.RefLogProbs, b.Advantages
	return b
}

func asValues(b PolicyBatch) ValueBatch {
	return ValueBatch{Predictions: b.LogProbs, OldValues: b.OldLogProbs, Returns: b.Advantages, Mask: b.Mask, Totals: b.Totals}
}

func checkGradient(t *testing.T, inputs, grad [][]float32, loss func() float64) {
	t.Helper()
	for i, j := range keptTokens(inputs, nil) {
		x, want := inputs[i][j], 0.0
		if !math.IsNaN(float64(x)) {
			high, low := x+1e-5, x-1e-5
			inputs[i][j] = high
			want = loss()
			inputs[i][j] = low
			want = (want - loss()) / (float64(high) - float64(low))
			inputs[i][j] = x
		}
		if !cmp.Equal(want, float64(grad[i][j]), cmpopts.EquateApprox(1e-5, 1e-8)) {
			t.Errorf("gradient[%d][%d] = %v, finite differences give %v", i, j, grad[i][j], want)
		}
	}
}

func TestGradientsMatchFiniteDifferences(t *testing.T) {
	b := randomBatch(1, 40)
	// Beyond the limits on the log-ratio and on k3, the loss is flat.
	b.Mask[0], b.Advantages[0] = []bool{true, true}, []float32{1, 1}
	b.LogProbs[0], b.OldLogProbs[0], b.RefLogProbs[0] = []float32{-25, -1}, []float32{-1, -25}, []float32{-1, -25}
	for _, aggregation := range aggregations {
		for _, estimator := range estimators {
			t.Run(fmt.Sprint("policy/", aggregation, "/", estimator), func(t *testing.T) {
				loss := PolicyLoss{Clip{0.2, 0.28}, 3, aggregation, 6, estimator, 0.3, PPO, 0.1, 2}
				got := must(loss.Compute(b))
				if got.ClipFraction == 0 || got.DualClipFraction == 0 || got.ImportanceCapFraction == 0 {
					t.Fatalf("the batch misses a clip: %+v", got)
				}
				checkGradient(t, b.LogProbs, got.Grad, func() float64 { return must(loss.Compute(b)).Loss })
			})
		}
		t.Run(fmt.Sprint("value/", aggregation), func(t *testing.T) {
			loss := ValueLoss{0.5, aggregation, 6}
			got := must(loss.Compute(asValues(b)))
			if got.ClipFraction == 0 {
				t.Fatal("the batch misses the clip")
			}
			checkGradient(t, b.LogProbs, got.Grad, func() float64 { return must(loss.Compute(asValues(b))).Loss })
		})
	}
}

func TestKLTerm(t *testing.T) {
	b := PolicyBatch{
		LogProbs: [][]float32{{-1, -2}}, OldLogProbs: [][]float32{{-1, -2}},
		RefLogProbs: [][]float32{{-2, -5}}, Advantages: [][]float32{{1, 1}},
	}
	got := must(PolicyLoss{Aggregation: SeqMeanTokenSum, KLEstimator: K2, KLWeight: 0.5}.Compute(b))
	if diff := cmp.Diff(PolicyResult{Loss: -2 + 0.5*5, KL: 2.5, Grad: [][]float32{{-0.5, 0.5}}}, got); diff != "" {
		t.Error(diff)
	}
	b.RefLogProbs[0][0] = float32(math.Inf(-1))
	if got := must(PolicyLoss{KLEstimator: K2}.Compute(b)); got.Loss != -1 || !math.IsInf(got.KL, 1) {
		t.Errorf("without a weight, got %+v; want an infinite KL that is only reported", got)
	}
}

func TestMicroBatchesSumToTheWhole(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rows := rapid.IntRange(1, 20).Draw(t, "rows")
		b := randomBatch(rapid.Uint64().Draw(t, "seed"), rows)
		aggregation := rapid.SampledFrom(aggregations).Draw(t, "aggregation")
		policy := PolicyLoss{Clip{0.2, 0.28}, 3, aggregation, 6, rapid.SampledFrom(estimators).Draw(t, "estimator"), 0.1, PPO, 0.1, 2}
		if policy.Loss = rapid.SampledFrom([]Surrogate{PPO, GSPO, CISPO}).Draw(t, "loss"); policy.Loss != PPO {
			policy.DualClip = 0
		}
		value := ValueLoss{0.5, aggregation, 6}

		var policySum PolicyResult
		var valueSum ValueResult
		cuts := append(rapid.SliceOf(rapid.IntRange(0, rows)).Draw(t, "cuts"), 0, rows)
		slices.Sort(cuts)
		for k, to := range cuts[1:] {
			from := cuts[k]
			micro := PolicyBatch{
				b.LogProbs[from:to], b.OldLogProbs[from:to], b.RefLogProbs[from:to], b.Advantages[from:to],
				b.Mask[from:to], must(Count(b.LogProbs, b.Mask)), b.SampledLogProbs[from:to], b.Entropies[from:to],
			}
			p, v := must(policy.Compute(micro)), must(value.Compute(asValues(micro)))
			policySum = PolicyResult{
				policySum.Loss + p.Loss, append(policySum.Grad, p.Grad...), policySum.KL + p.KL, policySum.ApproxKL + p.ApproxKL,
				policySum.ClipFraction + p.ClipFraction, policySum.DualClipFraction + p.DualClipFraction, policySum.Entropy + p.Entropy,
				policySum.SamplerGap + p.SamplerGap, policySum.ImportanceCapFraction + p.ImportanceCapFraction, p.EntropyGrad,
			}
			valueSum = ValueResult{valueSum.Loss + v.Loss, append(valueSum.Grad, v.Grad...), valueSum.ClipFraction + v.ClipFraction}
		}
		approx := cmpopts.EquateApprox(1e-12, 1e-12)
		if diff := cmp.Diff(must(policy.Compute(b)), policySum, approx) + cmp.Diff(must(value.Compute(asValues(b))), valueSum, approx); diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestClipJSON(t *testing.T) {
	for text, want := range map[string]Clip{`0.2`: {0.2, 0.2}, `[0.2, 0.28]`: {0.2, 0.28}, `null`: {0.1, 0.1}} {
		got := Clip{0.1, 0.1}
		var again Clip
		if err := json.Unmarshal([]byte(text), &got); err != nil || got != want {
			t.Errorf("%s gives %v, error %v; want %v", text, got, err, want)
		}
		if err := json.Unmarshal(must(json.Marshal(got)), &again); err != nil || again != got {
			t.Errorf("%v comes back as %v, error %v", got, again, err)
		}
	}
	for _, text := range []string{`[]`, `[0.2]`, `[0.1, 0.2, 0.3]`, `[0.2, null]`, `"0.2"`, `{"low": 0.2}`, `-0.2`, `[0.2, -1]`} {
		if err := json.Unmarshal([]byte(text), new(Clip)); err == nil || !strings.HasPrefix(err.Error(), "clip is ") {
			t.Errorf("%s: error = %v", text, err)
		}
	}
}

func errorOf[T any](_ T, err error) error        { return err }
func errorOf2(_, _ [][]float32, err error) error { return err }

func TestBadInputIsExplained(t *testing.T) {
	two, one := [][]float32{{1, 2}}, [][]float32{{1}}
	fine := PolicyBatch{LogProbs: two, OldLogProbs: two, Advantages: two}
	undercounted := fine
	undercounted.Totals = Totals{Tokens: 2}
	for want, err := range map[string]error{
		`unknown aggregation "mean"; use token-mean`: PolicyLoss{Aggregation: "mean"}.Validate(),
		`unknown KL estimator "k4"; use k1`:          PolicyLoss{KLEstimator: "k4"}.Validate(),
		"needs a positive norm_length":               ValueLoss{Aggregation: SeqMeanTokenSumNorm}.Validate(),
		"kl_weight is -1":                            PolicyLoss{KLWeight: -1}.Validate(),
		"clip is -1":                                 ValueLoss{Clip: -1}.Validate(),
		`unknown loss "sapo"; use ppo`:               PolicyLoss{Loss: "sapo"}.Validate(),
		"write loss: ppo with clip: [0.2, 0.28]":     PolicyLoss{Loss: "dapo"}.Validate(),
		"dual_clip has no effect on the loss gspo":   PolicyLoss{Loss: GSPO, DualClip: 3}.Validate(),
		"importance_cap is 0.5":                      PolicyLoss{ImportanceCap: 0.5}.Validate(),
		"entropy_bonus is NaN":                       PolicyLoss{EntropyBonus: math.NaN()}.Validate(),

		"sampled log-probs for importance_cap: 0 rows": errorOf(PolicyLoss{ImportanceCap: 2}.Compute(fine)),
		"entropies for entropy_bonus: 0 rows":          errorOf(PolicyLoss{EntropyBonus: 1}.Compute(fine)),
		"reference log-probs for the KL term: 0 rows":  errorOf(PolicyLoss{KLWeight: 1}.Compute(fine)),
		"advantages: row 0 has 1 entries for 2":        errorOf(PolicyLoss{}.Compute(PolicyBatch{LogProbs: two, OldLogProbs: two, Advantages: one})),
		"are below those of its micro-batch":           errorOf(PolicyLoss{}.Compute(undercounted)),
		"returns: 0 rows":                              errorOf(ValueLoss{}.Compute(ValueBatch{Predictions: two, OldValues: two})),
		"reference log-probs: row 0":                   errorOf(KL(K1, two, one)),
		"mask: row 0 has 1 entries for 2":              errorOf(PerToken([]float32{1}, []int{2}, [][]bool{{true}})),
		"negative length":                              errorOf(PerToken([]float32{1}, []int{-1}, nil)),
		"2 scores for 1 group keys":                    errorOf(RLOO(two[0], []int{1})),
		"row 1 has the score NaN":                      errorOf(GRPO([]float32{1, nan}, []int{1, 1}, GRPOOptions{})),
		"lambda is 95":                                 errorOf2(GAE(two, two, nil, 1, 95)),
		"row 1 has an advantage of NaN":                errorOf2(ReinforcePP([][]float32{{1}, {nan}}, nil, 1)),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error = %v, want one with %q", err, want)
		}
	}
}
