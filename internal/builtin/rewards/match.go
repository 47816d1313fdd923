// Package rewards holds the built-in actors that score a response by rule, or combine scores.
package rewards

//go:generate go run github.com/callboard/callboard/cmd/actorgen -client=false

import "context"

// In is the responses and what they should have been.
type In struct{ Response, Answer []string }

// Out is a reward for each row.
type Out struct{ Reward []float32 }

// Match rewards each character that is in its right place.
//
//callboard:actor name=match-reward
type Match struct{}

// Score returns the share of right positions in the longer of response and answer.
func (*Match) Score(_ context.Context, in In) (Out, error) {
	rewards := make([]float32, len(in.Response))
	for i := range rewards {
		rewards[i] = shareRight([]rune(in.Response[i]), []rune(in.Answer[i]))
	}
	return Out{rewards}, nil
}

func shareRight(response, answer []rune) float32 {
	positions, right := max(len(response), len(answer)), 0
	if positions == 0 {
		return 1
	}
	for i := range min(len(response), len(answer)) {
		if response[i] == answer[i] {
			right++
		}
	}
	return float32(right) / float32(positions)
}
