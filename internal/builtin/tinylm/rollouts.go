package tinylm

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/builtin/tinylm/model"
)

// Responses is what LogProbs reads: a response to each prompt, or else the sequences of each episode.
type Responses struct {
	Prompt          batching.Column `callboard:",unless=sequence_lengths,holds=messages"`
	ResponseTokens  [][]int32
	PromptTokens    batching.Column `callboard:",optional"`
	SequenceLengths [][]int32       `callboard:",optional"`
}

// rollout is one row. Its prompt only names it in errors.
type rollout struct {
	prompt    string
	sequences []sequence
}

type sequence struct{ prompt, response []int32 }

func (n *network) rollouts(in Responses) ([]rollout, error) {
	if in.SequenceLengths != nil {
		return n.episodes(in)
	}
	prompts, err := textsOf("prompt", in.Prompt)
	if err == nil && len(prompts) != len(in.ResponseTokens) {
		err = actor.Invalid(errors.New(`the column "prompt" is missing`))
	}
	if err != nil {
		return nil, err
	}
	rows, sequences := make([]rollout, len(prompts)), make([]sequence, len(prompts))
	for i, text := range prompts {
		prompt, err := n.model.Encode(text)
		if err != nil {
			return nil, invalidRow(text, err)
		}
		sequences[i], rows[i] = sequence{prompt, in.ResponseTokens[i]}, rollout{text, sequences[i : i+1]}
	}
	return rows, nil
}

func (n *network) episodes(in Responses) ([]rollout, error) {
	allPrompts, err := batching.AsRagged[int32](in.PromptTokens)
	if err != nil {
		return nil, actor.Invalid(fmt.Errorf("sequence_lengths needs prompt_tokens: %w", err))
	}
	rows := make([]rollout, len(allPrompts))
	for i, prompts := range allPrompts {
		responses, lengths := in.ResponseTokens[i], in.SequenceLengths[i]
		rows[i].prompt = n.model.Decode(prompts)
		for ; len(lengths) > 1 && uint(lengths[0]) <= uint(len(prompts)) && uint(lengths[1]) <= uint(len(responses)); lengths = lengths[2:] {
			rows[i].sequences = append(rows[i].sequences, sequence{prompts[:lengths[0]], responses[:lengths[1]]})
			prompts, responses = prompts[lengths[0]:], responses[lengths[1]:]
		}
		if cmp.Or(len(lengths), len(prompts), len(responses)) > 0 {
			return nil, invalidRow(rows[i].prompt, errors.New("sequence_lengths do not add up to its prompt_tokens and response_tokens"))
		}
	}
	return rows, nil
}

// scored is the language model's passes over a rollout, with their values end to end.
type scored struct {
	passes            []*model.Pass
	logProbs, entropy []float32
}

func (lm *LM) score(row rollout, temperature float64) (s scored, _ error) {
	for _, each := range row.sequences {
		pass, err := lm.model.Score(each.prompt, each.response, temperature)
		if err != nil {
			return s, invalidRow(row.prompt, err)
		}
		s.passes, s.logProbs, s.entropy = append(s.passes, pass), append(s.logProbs, pass.LogProbs...), append(s.entropy, pass.Entropy...)
	}
	return s, nil
}

func (s scored) backward(grad, slopes []float32, entropySlope float64, mask []bool) error {
	for _, pass := range s.passes {
		n := len(pass.LogProbs)
		if err := pass.Backward(grad, cut(&slopes, n), entropySlope, cut(&mask, n)); err != nil {
			return err
		}
	}
	return nil
}

// rated is the same for the critic.
type rated struct {
	ratings []*model.Rating
	values  []float32
}

func (c *Critic) rateAll(row rollout) (r rated, _ error) {
	for _, each := range row.sequences {
		rating, err := c.model.Rate(each.prompt, each.response)
		if err != nil {
			return r, invalidRow(row.prompt, err)
		}
		r.ratings, r.values = append(r.ratings, rating), append(r.values, rating.Values...)
	}
	return r, nil
}

func (r rated) backward(grad, slopes []float32) error {
	for _, rating := range r.ratings {
		if err := rating.Backward(grad, cut(&slopes, len(rating.Values))); err != nil {
			return err
		}
	}
	return nil
}

// cut takes the first n values off a row, which may be nil.
func cut[T any](values *[]T, n int) (first []T) {
	if *values != nil {
		first, *values = (*values)[:n], (*values)[n:]
	}
	return first
}
