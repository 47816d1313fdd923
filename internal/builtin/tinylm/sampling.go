package tinylm

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"unicode/utf8"

	"github.com/callboard/callboard/actor"
)

// Sampling is the args that all methods share.
type Sampling struct {
	// Temperature is by default the one that the tokens were sampled at, or else 1.
	Temperature *float64
}

// Validate refuses a negative temperature.
func (s *Sampling) Validate() error {
	return atLeastZero(setting{"temperature", *cmp.Or(s.Temperature, new(0.0))})
}

func (n *network) vocabulary() string {
	digest := sha256.Sum256([]byte(n.model.Config().Alphabet))
	return fmt.Sprintf("%x", digest[:8])
}

// agree returns the temperature for the call's response_tokens, unless this model or stage would misread them.
func (n *network) agree(ctx context.Context, args Sampling) (temperature float64, _ error) {
	origin := actor.OriginOf(ctx, "response_tokens")
	if origin.Vocabulary != "" && origin.Vocabulary != n.vocabulary() {
		return 0, actor.Invalid(fmt.Errorf("response_tokens were sampled from another vocabulary than the alphabet %.100q; give all models the same", n.model.Config().Alphabet))
	}
	temperature = *cmp.Or(origin.Temperature, args.Temperature, new(1.0))
	if given := args.Temperature; given != nil && cmp.Or(*given, 1) != cmp.Or(temperature, 1) { // at 0, log-probabilities are those of 1
		return 0, actor.Invalid(fmt.Errorf("temperature is %v here, but the tokens were sampled at %v; give it only to the stage that samples", *given, temperature))
	}
	return *cmp.Or(args.Temperature, &temperature), nil
}

// beginSampling returns the temperature, and passes it on with the tokens.
func (lm *LM) beginSampling(ctx context.Context, args Sampling) (float64, error) {
	temperature, err := lm.agree(ctx, args)
	origin := actor.Origin{Temperature: &temperature, Vocabulary: lm.vocabulary(), VocabularySize: int(lm.model.End()) + 1}
	for _, column := range []string{"response_tokens", "response", "messages"} {
		actor.SetOrigin(ctx, column, origin)
	}
	return temperature, cmp.Or(err, lm.need(actor.Weights))
}

// drops reports whether a row's prompt is too long, and if so drops it.
func (lm *LM) drops(ctx context.Context, row int, prompt string) bool {
	length, limit := utf8.RuneCountInString(prompt), lm.model.Config().MaxPromptTokens
	if length > limit {
		actor.Drop(ctx, row, fmt.Sprintf("the prompt %.60q has %d tokens, above the limit of %d; shorten it, or raise max_prompt_tokens", prompt, length, limit))
	}
	return length > limit
}
