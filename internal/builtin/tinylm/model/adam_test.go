package model

import (
	"math"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

func TestAdamClipsAndCorrectsItsBias(t *testing.T) {
	adam, params := Adam{LearningRate: 0.1, MaxGradNorm: 5}, []float32{1, 1, 1}
	if norm := must(adam.Step(params, []float32{30, -40, 0})); norm != 50 {
		t.Errorf("norm = %v, want 50", norm)
	}
	must(adam.Step(params, []float32{1, -4, 0}))
	// The first gradient counts as (3, −4), and a steady one moves by the rate.
	second := ((0.09*3 + 0.1) / 0.19) / math.Sqrt((0.000999*9+0.001)/0.001999)
	if diff := cmp.Diff([]float32{float32(0.9 - 0.1*second), 1.2, 1}, params, cmpopts.EquateApprox(1e-6, 0)); diff != "" {
		t.Error(diff)
	}
}

func TestAdamResumesExactly(t *testing.T) {
	random := stream(1)
	steady, params := Adam{LearningRate: 0.01}, []float32{1, 2}
	resumed, resumedParams := steady, slices.Clone(params)
	for range 5 {
		saved := must(resumed.MarshalBinary())
		resumed = Adam{LearningRate: 0.01}
		check(resumed.UnmarshalBinary(saved))
		if _, err := resumed.Step(resumedParams, []float32{1, float32(math.Inf(1))}); err == nil {
			t.Error("an infinite gradient was applied")
		}
		grad := []float32{random.Float32(), -random.Float32()}
		must(steady.Step(params, grad))
		must(resumed.Step(resumedParams, grad))
	}
	if !slices.Equal(params, resumedParams) {
		t.Errorf("resumed to %v, want %v", resumedParams, params)
	}

	saved := must(steady.MarshalBinary())
	for length := range saved {
		if resumed.UnmarshalBinary(saved[:length]) == nil {
			t.Errorf("the first %d of %d bytes were accepted", length, len(saved))
		}
	}
	if _, err := resumed.Step([]float32{1}, []float32{1}); err == nil {
		t.Error("the state was applied to a model of another size")
	}
}
