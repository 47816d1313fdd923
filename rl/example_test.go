package rl_test

import (
	"fmt"
	"log"

	"github.com/callboard/callboard/rl"
)

// One GRPO step: two prompts, with two responses each.
func Example() {
	scores := []float32{1, 0, 0.7, 0.7}
	prompts := []string{"a", "a", "b", "b"}
	logProbs := [][]float32{{-0.5, -1}, {-2}, {-0.1}, {-0.3}}

	perRow, err := rl.GRPO(scores, prompts, rl.GRPOOptions{Normalize: true, Epsilon: 1e-6})
	if err != nil {
		log.Fatal(err)
	}
	advantages, err := rl.PerToken(perRow, []int{2, 1, 1, 1}, nil)
	if err != nil {
		log.Fatal(err)
	}
	loss := rl.PolicyLoss{Clip: rl.Clip{Low: 0.2, High: 0.28}}
	result, err := loss.Compute(rl.PolicyBatch{LogProbs: logProbs, OldLogProbs: logProbs, Advantages: advantages})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("advantages %.2f\n", perRow)
	fmt.Printf("loss %.2f, gradient of the first group %.2f\n", result.Loss, result.Grad[:2])
	// Output:
	// advantages [0.71 -0.71 0.00 0.00]
	// loss -0.14, gradient of the first group [[-0.14 -0.14] [0.14]]
}
