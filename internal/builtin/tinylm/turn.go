package tinylm

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/callboard/callboard/actor"
)

// Dialogue is what Turn reads. All but the prompt come from the turn before.
type Dialogue struct {
	Prompt         []string
	Observation    []string    `callboard:",optional"`
	ResponseTokens [][]int32   `callboard:",optional"`
	LogProbs       [][]float32 `callboard:",optional"`
	LossMask       [][]bool    `callboard:",optional"`
}

// Turns is what Turn writes. The samples hold all turns so far, with the observations between them.
type Turns struct {
	Action []string
	Samples
	LossMask [][]bool
}

// TurnArgs are the args of turn.
type TurnArgs struct {
	Sampling
	// MaxNewTokens bounds one turn. 0 is all the room that is left.
	MaxNewTokens int
}

// Validate refuses args that Turn would.
func (a *TurnArgs) Validate() error {
	return errors.Join(a.Sampling.Validate(), atLeastZero(setting{"max_new_tokens", float64(a.MaxNewTokens)}))
}

// Turn appends the observation to the response, masked, and samples an action
// after it. A row without room for both stays as it is, with an empty action.
func (lm *LM) Turn(ctx context.Context, in Dialogue, args TurnArgs) (Turns, error) {
	if err := lm.need(actor.Weights); err != nil {
		return Turns{}, err
	}
	if in.ResponseTokens != nil && (in.LogProbs == nil || in.LossMask == nil) {
		return Turns{}, actor.Invalid(errors.New("turn was given response_tokens, so it needs their log_probs and loss_mask too"))
	}
	var out Turns
	room := lm.model.Config().MaxResponseTokens
	for row, text := range in.Prompt {
		prompt, promptErr := lm.model.Encode(text)
		observed, err := lm.model.Encode(rowOf(in.Observation, row))
		if err := cmp.Or(promptErr, err); err != nil {
			return Turns{}, invalidRow(text, err)
		}
		earlier := rowOf(in.ResponseTokens, row)
		var action []int32
		var logProbs []float32
		if len(earlier)+len(observed) >= room {
			observed = nil
			actor.Metrics(ctx).Sum("out_of_room", 1)
		} else if action, logProbs, err = lm.model.Continue(prompt, slices.Concat(earlier, observed), cmp.Or(args.MaxNewTokens, room), args.Temperature, actor.RowRNG(ctx, row)); err != nil {
			return Turns{}, invalidRow(text, err)
		}
		tokens := slices.Concat(earlier, observed, action)
		out.Action = append(out.Action, lm.model.Decode(action))
		out.Response = append(out.Response, lm.model.Decode(slices.DeleteFunc(slices.Clone(tokens), func(token int32) bool { return token == lm.model.End() })))
		out.ResponseTokens = append(out.ResponseTokens, tokens)
		out.LogProbs = append(out.LogProbs, slices.Concat(rowOf(in.LogProbs, row), make([]float32, len(observed)), logProbs))
		out.LossMask = append(out.LossMask, slices.Concat(rowOf(in.LossMask, row), make([]bool, len(observed)), slices.Repeat([]bool{true}, len(action))))
	}
	return out, nil
}

// rowOf returns a row of an optional column, or the zero value if the column is absent.
func rowOf[T any](column []T, row int) (value T) {
	if column != nil {
		value = column[row]
	}
	return value
}
