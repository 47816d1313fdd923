package rl

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

// The Python SDK's losses are held to the same file.
func TestPolicyGradientsMatchAutograd(t *testing.T) {
	var cases []struct {
		Name                      string
		Settings                  PolicyLoss
		New                       [][]float32 `json:"new_log_probs"`
		Old                       [][]float32 `json:"old_log_probs"`
		Sampled                   [][]float32 `json:"sampled_log_probs"`
		Ref                       [][]float32 `json:"ref_log_probs"`
		Entropy, Advantages, Mask [][]float32

		Loss        float64
		Grad        [][]float32
		EntropyGrad [][]float32 `json:"entropy_grad"`
		Metrics     map[string]float64
	}
	if err := json.Unmarshal(must(os.ReadFile("testdata/policy_gradients.json")), &cases); err != nil || len(cases) == 0 {
		t.Fatal(len(cases), err)
	}
	for _, c := range cases {
		t.Run(c.Name, func(t *testing.T) {
			mask := Mask(c.Mask)
			got := must(c.Settings.Compute(PolicyBatch{
				LogProbs: c.New, OldLogProbs: c.Old, SampledLogProbs: c.Sampled, RefLogProbs: c.Ref, Entropies: c.Entropy,
				Advantages: c.Advantages, Mask: mask, Totals: Totals{Rows: len(mask), Tokens: must(Count(mask, mask)).Tokens},
			}))
			m := c.Metrics
			want := PolicyResult{
				Loss: c.Loss, Grad: c.Grad, KL: m["kl"], ApproxKL: m["approx_kl"], ClipFraction: m["clip_fraction"], DualClipFraction: m["dual_clip_fraction"],
				Entropy: m["entropy"], SamplerGap: m["sampler_gap"], ImportanceCapFraction: m["importance_cap_fraction"], EntropyGrad: got.EntropyGrad,
			}
			entropyGrad := zerosLike(c.Entropy)
			for i, j := range keptTokens(entropyGrad, mask) {
				entropyGrad[i][j] = float32(got.EntropyGrad)
			}
			approx := cmpopts.EquateApprox(1e-6, 0)
			if diff := cmp.Diff(want, got, approx) + cmp.Diff(c.EntropyGrad, entropyGrad, approx, cmpopts.EquateEmpty()); diff != "" {
				t.Error(diff)
			}
		})
	}
}
