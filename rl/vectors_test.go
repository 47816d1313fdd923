package rl

import (
	"math"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/callboard/callboard/internal/test/vectors"
)

// input has the keys of all topics.
type input struct {
	Rewards, Values, Mask, Logprobs, Advantages, Predictions, Returns vectors.Tensor

	OldLogprobs vectors.Tensor `json:"old_logprobs"`
	RefLogprobs vectors.Tensor `json:"ref_logprobs"`
	OldValues   vectors.Tensor `json:"old_values"`
	ClipLow     float64        `json:"clip_low"`
	ClipHigh    float64        `json:"clip_high"`
	DualClip    vectors.Float  `json:"dual_clip"`

	Gamma, Lam, Epsilon, Clip float64
	Groups                    []any
	Normalize                 bool
	Variant                   string
	Estimator                 KLEstimator
	Agg                       Aggregation
}

type output struct {
	Advantages, Returns, KL vectors.Tensor
	Loss                    vectors.Float

	RawAdvantages    vectors.Tensor `json:"raw_advantages"`
	ClipFraction     vectors.Float  `json:"clip_fraction"`
	DualClipFraction vectors.Float  `json:"dual_clip_fraction"`
	ApproxKL         vectors.Float  `json:"approx_kl"`
}

type vector = vectors.Case[input, output]

var tolerance = vectors.Default

func (in input) mask() [][]bool {
	var mask [][]bool
	for _, row := range in.Mask.Rows() {
		keep := make([]bool, len(row))
		for j, x := range row {
			keep[j] = x != 0
		}
		mask = append(mask, keep)
	}
	return mask
}

func (in input) scores() []float32 {
	scores := make([]float32, in.Rewards.Shape[0])
	for i, row := range in.Rewards.Rows() {
		for _, reward := range row {
			scores[i] += reward
		}
	}
	return scores
}

func (in input) width() int     { return in.Mask.Shape[1] }
func (in input) lengths() []int { return slices.Repeat([]int{in.width()}, in.Mask.Shape[0]) }

// dropMasked gives the ragged rows that padded ones stand for.
func dropMasked(rows [][]float32, mask [][]bool) [][]float32 {
	ragged := make([][]float32, len(rows))
	for i, j := range keptTokens(rows, mask) {
		ragged[i] = append(ragged[i], rows[i][j])
	}
	return ragged
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestVectorsGRPO(t *testing.T) {
	vectors.Run(t, "advantages_grpo", func(t *testing.T, c vector) {
		in := c.Input
		if got, err := GRPO(in.scores(), in.Groups, GRPOOptions{in.Normalize, in.Epsilon}); !c.Failed(t, err) {
			tolerance.CheckRows(t, "advantages", must(PerToken(got, in.lengths(), in.mask())), c.Expected.Advantages)
		}
	})
}

func TestVectorsRLOO(t *testing.T) {
	vectors.Run(t, "advantages_rloo", func(t *testing.T, c vector) {
		in := c.Input
		if got, err := RLOO(in.scores(), in.Groups); !c.Failed(t, err) {
			tolerance.CheckRows(t, "advantages", must(PerToken(got, in.lengths(), in.mask())), c.Expected.Advantages)
		}
	})
}

func TestVectorsGAE(t *testing.T) {
	vectors.Run(t, "advantages_gae", func(t *testing.T, c vector) {
		in, values := c.Input, c.Input.Values.Rows()
		advantages, returns, err := GAE(in.Rewards.Rows(), values, in.mask(), in.Gamma, in.Lam)
		if c.Failed(t, err) {
			return
		}
		tolerance.CheckRows(t, "advantages", advantages, c.Expected.Advantages)
		tolerance.CheckRows(t, "returns", returns, c.Expected.Returns)
		for i, j := range keptTokens(returns, nil) {
			returns[i][j] -= values[i][j]
		}
		tolerance.CheckRows(t, "returns − values", returns, c.Expected.RawAdvantages)
	})
}

func TestVectorsReinforcePP(t *testing.T) {
	vectors.Run(t, "advantages_reinforce_pp", func(t *testing.T, c vector) {
		in, mask := c.Input, c.Input.mask()
		if in.Variant == "baseline" {
			if got, err := ReinforcePPBaseline(in.scores(), in.Groups, in.lengths(), mask); !c.Failed(t, err) {
				tolerance.CheckRows(t, "advantages", got, c.Expected.Advantages)
			}
			return
		}
		advantages, returns, err := ReinforcePP(in.Rewards.Rows(), mask, in.Gamma)
		if c.Failed(t, err) {
			return
		}
		if c.Quirk == "" {
			tolerance.CheckRows(t, "advantages", advantages, c.Expected.Advantages)
			tolerance.CheckRows(t, "returns", returns, c.Expected.Returns)
			return
		}
		// The reference stops a reward at a gap; we act as if the gap were not there.
		wantAdvantages, wantReturns, err := ReinforcePP(dropMasked(in.Rewards.Rows(), mask), nil, in.Gamma)
		c.Failed(t, err)
		got := slices.Concat(slices.Concat(dropMasked(advantages, mask), dropMasked(returns, mask))...)
		if diff := cmp.Diff(slices.Concat(slices.Concat(wantAdvantages, wantReturns)...), got); diff != "" {
			t.Error(diff)
		}
	})
}

func TestVectorsKL(t *testing.T) {
	vectors.Run(t, "kl", func(t *testing.T, c vector) {
		if got, err := KL(c.Input.Estimator, c.Input.Logprobs.Rows(), c.Input.RefLogprobs.Rows()); !c.Failed(t, err) {
			tolerance.CheckRows(t, "kl", got, c.Expected.KL)
		}
	})
}

// wantedLoss replaces the NaN that the reference makes of an empty mask, or of
// a NaN under the mask, by the loss of the kept tokens alone.
func wantedLoss(c vector, ofKeptTokens func(kept func(vectors.Tensor) [][]float32) float64) vectors.Float {
	if c.Quirk == "" || !math.IsNaN(float64(c.Expected.Loss)) {
		return c.Expected.Loss
	}
	loss := ofKeptTokens(func(t vectors.Tensor) [][]float32 { return dropMasked(t.Rows(), c.Input.mask()) })
	if math.IsNaN(loss) {
		panic("the kept tokens alone give NaN")
	}
	return vectors.Float(loss)
}

func TestVectorsPolicyLoss(t *testing.T) {
	vectors.Run(t, "policy_loss", func(t *testing.T, c vector) {
		in := c.Input
		loss := PolicyLoss{Clip: Clip{in.ClipLow, in.ClipHigh}, DualClip: float64(in.DualClip), Aggregation: in.Agg, NormLength: in.width()}
		batch := func(rows func(vectors.Tensor) [][]float32, mask [][]bool) PolicyBatch {
			return PolicyBatch{LogProbs: rows(in.Logprobs), OldLogProbs: rows(in.OldLogprobs), Advantages: rows(in.Advantages), Mask: mask}
		}
		got, err := loss.Compute(batch(vectors.Tensor.Rows, in.mask()))
		if c.Failed(t, err) {
			return
		}
		tolerance.Check(t, "Loss", got.Loss, wantedLoss(c, func(kept func(vectors.Tensor) [][]float32) float64 {
			return must(loss.Compute(batch(kept, nil))).Loss
		}))
		tolerance.Check(t, "ClipFraction", got.ClipFraction, c.Expected.ClipFraction)
		tolerance.Check(t, "DualClipFraction", got.DualClipFraction, c.Expected.DualClipFraction)
		tolerance.Check(t, "ApproxKL", got.ApproxKL, c.Expected.ApproxKL)
	})
}

func TestVectorsValueLoss(t *testing.T) {
	vectors.Run(t, "value_loss", func(t *testing.T, c vector) {
		in := c.Input
		loss := ValueLoss{Clip: in.Clip, Aggregation: in.Agg, NormLength: in.width()}
		batch := func(rows func(vectors.Tensor) [][]float32, mask [][]bool) ValueBatch {
			return ValueBatch{Predictions: rows(in.Predictions), OldValues: rows(in.OldValues), Returns: rows(in.Returns), Mask: mask}
		}
		got, err := loss.Compute(batch(vectors.Tensor.Rows, in.mask()))
		if c.Failed(t, err) {
			return
		}
		tolerance.Check(t, "Loss", got.Loss, wantedLoss(c, func(kept func(vectors.Tensor) [][]float32) float64 {
			return must(loss.Compute(batch(kept, nil))).Loss
		}))
		tolerance.Check(t, "ClipFraction", got.ClipFraction, c.Expected.ClipFraction)
	})
}
