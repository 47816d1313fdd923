package tinylm

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/batching"
)

// Dialogue is what Turn reads. All but the prompt come from the turn before.
type Dialogue struct {
	Prompts
	Observation    batching.Column `callboard:",optional,holds=messages"`
	ResponseTokens [][]int32       `callboard:",optional"`
	LogProbs       [][]float32     `callboard:",optional"`
	LossMask       [][]bool        `callboard:",optional"`
}

// Turns is what Turn writes. The tokens and messages are those of all turns so far, with the
// observations between them. The response is the actions alone.
type Turns struct {
	Action []string
	Samples
	LossMask [][]bool
	Messages [][]Message
}

// Message is one of a conversation.
type Message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// Turn appends the observation to the response, masked, and samples an action
// after it. A row without room for both stays as it is, with an empty action.
//
//callboard:method drops
func (lm *LM) Turn(ctx context.Context, in Dialogue, args SamplingArgs) (Turns, error) {
	temperature, err := lm.beginSampling(ctx, args.Sampling)
	prompts, promptErr := in.texts()
	observations, observationErr := textsOf("observation", in.Observation)
	if err := cmp.Or(err, promptErr, observationErr); err != nil {
		return Turns{}, err
	}
	if in.ResponseTokens != nil && (in.LogProbs == nil || in.LossMask == nil) {
		return Turns{}, actor.Invalid(errors.New("turn was given response_tokens, so it needs their log_probs and loss_mask too"))
	}
	var out Turns
	room := lm.model.Config().MaxResponseTokens
	for row, text := range prompts {
		prompt, promptErr := lm.model.Encode(text)
		observed, err := lm.model.Encode(rowOf(observations, row))
		if err := cmp.Or(promptErr, err); err != nil {
			return Turns{}, invalidRow(text, err)
		}
		earlier := rowOf(in.ResponseTokens, row)
		var action []int32
		var logProbs []float32
		if lm.drops(ctx, row, text) {
			observed = nil
		} else if len(earlier)+len(observed) >= room {
			observed = nil
			actor.Metrics(ctx).Sum("out_of_room", 1)
		} else if action, logProbs, err = lm.model.Sample(prompt, slices.Concat(earlier, observed), cmp.Or(args.MaxNewTokens, room), temperature, actor.RowRNG(ctx, row)); err != nil {
			return Turns{}, invalidRow(text, err)
		}
		tokens := slices.Concat(earlier, observed, action)
		mask := slices.Concat(rowOf(in.LossMask, row), make([]bool, len(observed)), slices.Repeat([]bool{true}, len(action)))
		if len(mask) != len(tokens) {
			return Turns{}, invalidRow(text, errors.New("loss_mask must have one value for each of its response_tokens"))
		}
		response, messages := lm.transcript(text, tokens, mask)
		out.Action, out.Response, out.Messages = append(out.Action, lm.model.Decode(action)), append(out.Response, response), append(out.Messages, messages)
		out.ResponseTokens = append(out.ResponseTokens, tokens)
		out.LogProbs = append(out.LogProbs, slices.Concat(rowOf(in.LogProbs, row), make([]float32, len(observed)), logProbs))
		out.LossMask, out.Truncated = append(out.LossMask, mask), append(out.Truncated, lm.isCut(action))
	}
	return out, nil
}

// transcript returns what the model has written, and the whole conversation.
func (lm *LM) transcript(prompt string, tokens []int32, sampled []bool) (response string, messages []Message) {
	messages = []Message{{"user", prompt}}
	for start, end := 0, 1; end <= len(tokens); end++ {
		if end < len(tokens) && sampled[end] == sampled[start] && tokens[end-1] != lm.model.End() {
			continue
		}
		said := Message{"user", lm.model.Decode(tokens[start:end])}
		if sampled[start] {
			said.Role, response = "assistant", response+said.Content
		}
		messages, start = append(messages, said), end
	}
	return response, messages
}

// rowOf returns a row of an optional column, or the zero value if the column is absent.
func rowOf[T any](column []T, row int) (value T) {
	if column != nil {
		value = column[row]
	}
	return value
}
