// Package tinylm holds the built-in models as actors: a language model that can
// serve as policy, reference or trainer, a reward model and a critic.
package tinylm

//go:generate go run github.com/callboard/callboard/cmd/actorgen -client=false

import (
	"context"
	"fmt"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/internal/builtin/tinylm/model"
)

// LM is a small character model that samples, scores and learns.
//
//callboard:actor name=tiny-lm loads_any_layout
type LM struct{ network }

// SetDefaults chooses what learns the quickstart's task.
func (lm *LM) SetDefaults() { lm.setDefaults(languageKind) }

// Sampling is the args that all methods share. Give each stage the same.
type Sampling struct{ Temperature float64 }

// SetDefaults samples from the model's own distribution.
func (s *Sampling) SetDefaults() { s.Temperature = 1 }

// Validate refuses a negative temperature.
func (s *Sampling) Validate() error { return atLeastZero(setting{"temperature", s.Temperature}) }

// Prompts is what Generate reads.
type Prompts struct{ Prompt []string }

// Samples is what Generate writes.
type Samples struct {
	Response       []string
	ResponseTokens [][]int32
	LogProbs       [][]float32
}

// Generate samples a response to each prompt.
func (lm *LM) Generate(ctx context.Context, in Prompts, args Sampling) (Samples, error) {
	if err := lm.need(actor.Weights); err != nil {
		return Samples{}, err
	}
	n := len(in.Prompt)
	out := Samples{Response: make([]string, n), ResponseTokens: make([][]int32, n), LogProbs: make([][]float32, n)}
	for row, text := range in.Prompt {
		prompt, err := lm.model.Encode(text)
		if err == nil {
			out.ResponseTokens[row], out.LogProbs[row], err = lm.model.Sample(prompt, args.Temperature, actor.RowRNG(ctx, row))
		}
		if err != nil {
			return Samples{}, invalidRow(text, err)
		}
		out.Response[row] = lm.model.Decode(out.ResponseTokens[row])
	}
	return out, nil
}

// Responses is what LogProbs reads.
type Responses struct {
	Prompt         []string
	ResponseTokens [][]int32
}

// Scores is what LogProbs writes.
type Scores struct{ LogProbs [][]float32 }

// LogProbs returns the log-probability of each token of each response.
func (lm *LM) LogProbs(_ context.Context, in Responses, args Sampling) (Scores, error) {
	if err := lm.need(actor.Weights); err != nil {
		return Scores{}, err
	}
	out := Scores{LogProbs: make([][]float32, len(in.Prompt))}
	for row := range in.Prompt {
		pass, err := lm.forward(in, row, args)
		if err != nil {
			return Scores{}, err
		}
		out.LogProbs[row] = pass.LogProbs
	}
	return out, nil
}

func (lm *LM) forward(in Responses, row int, sampling Sampling) (*model.Pass, error) {
	prompt, err := lm.model.Encode(in.Prompt[row])
	if err != nil {
		return nil, invalidRow(in.Prompt[row], err)
	}
	pass, err := lm.model.Score(prompt, in.ResponseTokens[row], sampling.Temperature)
	if err != nil {
		return nil, invalidRow(in.Prompt[row], err)
	}
	return pass, nil
}

func invalidRow(prompt string, err error) error {
	return actor.Invalid(fmt.Errorf("the row with the prompt %.60q: %w", prompt, err))
}
