package rewards

import (
	"context"
	"fmt"
	"unicode/utf8"
)

// Brevity rewards short responses.
//
//callboard:actor name=brevity-reward
type Brevity struct {
	// The reward falls from 1 at FreeCharacters to 0 at MaxCharacters.
	FreeCharacters int
	MaxCharacters  int `callboard:"required"`
}

// Validate refuses bounds that leave no slope.
func (b *Brevity) Validate() error {
	if b.FreeCharacters < 0 || b.MaxCharacters <= b.FreeCharacters {
		return fmt.Errorf("free_characters is %d and max_characters %d; the first must be at least 0, and below the second", b.FreeCharacters, b.MaxCharacters)
	}
	return nil
}

// Responses is what a reward reads that needs no answer.
type Responses struct{ Response []string }

// Score returns a reward from 0 to 1 for each response's length.
func (b *Brevity) Score(_ context.Context, in Responses) (Out, error) {
	rewards := make([]float32, len(in.Response))
	for i, response := range in.Response {
		spare := float32(b.MaxCharacters-utf8.RuneCountInString(response)) / float32(b.MaxCharacters-b.FreeCharacters)
		rewards[i] = min(max(spare, 0), 1)
	}
	return Out{rewards}, nil
}
