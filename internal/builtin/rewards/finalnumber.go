package rewards

import (
	"context"

	"github.com/callboard/callboard/actor"
)

// FinalNumber rewards the right final number of a worked solution.
//
//callboard:actor name=final-number-reward
type FinalNumber struct{}

// Solutions is the responses, and the numbers that they should end in.
type Solutions struct {
	Response []string
	Answer   []string `callboard:",holds=final-number"`
}

// Score returns 1 where the response's final number equals the answer's, and else 0.
func (*FinalNumber) Score(_ context.Context, in Solutions) (Out, error) {
	rewards := make([]float32, len(in.Response))
	var want *quantity
	for i, answer := range in.Answer {
		if i == 0 || answer != in.Answer[i-1] {
			var err error
			if want, err = readAnswer(answer); err != nil {
				return Out{}, actor.Invalid(err)
			}
		}
		if readResponse(in.Response[i]).answers(want) {
			rewards[i] = 1
		}
	}
	return Out{rewards}, nil
}
