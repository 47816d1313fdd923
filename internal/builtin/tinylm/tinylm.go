// Package tinylm holds the built-in models as actors: a language model that can
// serve as policy, reference or trainer, a reward model and a critic.
package tinylm

//go:generate go run github.com/callboard/callboard/cmd/actorgen -client=false

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/callboard/callboard/actor"
)

// LM is a small character model that samples, scores and learns.
//
//callboard:actor name=tiny-lm loads_any_layout
type LM struct{ network }

// SetDefaults chooses what learns the quickstart's task.
func (lm *LM) SetDefaults() { lm.setDefaults(languageKind) }

// SamplingArgs are the args of generate and turn.
type SamplingArgs struct {
	Sampling
	// MaxNewTokens bounds a response, or one turn. 0 is all the room that is left.
	MaxNewTokens int
}

// Validate refuses args that those would.
func (a *SamplingArgs) Validate() error {
	return errors.Join(a.Sampling.Validate(), atLeastZero(setting{"max_new_tokens", float64(a.MaxNewTokens)}))
}

// Samples is what Generate writes.
type Samples struct {
	Response       []string
	ResponseTokens [][]int32
	LogProbs       [][]float32
	// Truncated says that the response, or its last turn, stopped before an end token.
	Truncated []bool
}

// Generate samples a response to each prompt.
//
//callboard:method drops
func (lm *LM) Generate(ctx context.Context, in Prompts, args SamplingArgs) (Samples, error) {
	temperature, err := lm.beginSampling(ctx, args.Sampling)
	prompts, promptErr := in.texts()
	if err := cmp.Or(err, promptErr); err != nil {
		return Samples{}, err
	}
	n, limit := len(prompts), cmp.Or(args.MaxNewTokens, lm.model.Config().MaxResponseTokens)
	out := Samples{Response: make([]string, n), ResponseTokens: make([][]int32, n), LogProbs: make([][]float32, n), Truncated: make([]bool, n)}
	for row, text := range prompts {
		if lm.drops(ctx, row, text) {
			continue
		}
		prompt, err := lm.model.Encode(text)
		if err == nil {
			out.ResponseTokens[row], out.LogProbs[row], err = lm.model.Sample(prompt, nil, limit, temperature, actor.RowRNG(ctx, row))
		}
		if err != nil {
			return Samples{}, invalidRow(text, err)
		}
		out.Response[row], out.Truncated[row] = lm.model.Decode(out.ResponseTokens[row]), lm.isCut(out.ResponseTokens[row])
	}
	return out, nil
}

func (lm *LM) isCut(sampled []int32) bool {
	return len(sampled) == 0 || sampled[len(sampled)-1] != lm.model.End()
}

// Scores is what LogProbs writes.
type Scores struct{ LogProbs [][]float32 }

// LogProbs returns the log-probability of each token of each response.
func (lm *LM) LogProbs(ctx context.Context, in Responses, args Sampling) (Scores, error) {
	temperature, err := lm.agree(ctx, args)
	rows, rowsErr := lm.rollouts(in)
	if err := cmp.Or(err, rowsErr, lm.need(actor.Weights)); err != nil {
		return Scores{}, err
	}
	out := Scores{LogProbs: make([][]float32, len(rows))}
	for i, row := range rows {
		scored, err := lm.score(row, temperature)
		if err != nil {
			return Scores{}, err
		}
		out.LogProbs[i] = scored.logProbs
	}
	return out, nil
}

func invalidRow(prompt string, err error) error {
	return actor.Invalid(fmt.Errorf("the row with the prompt %.60q: %w", prompt, err))
}
