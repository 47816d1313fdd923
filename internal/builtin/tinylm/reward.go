package tinylm

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"unicode/utf8"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/internal/builtin/tinylm/model"
	"github.com/callboard/callboard/rl"
)

// RewardModel is a small model that learns a reward from preferences.
//
//callboard:actor name=tiny-reward loads_any_layout
type RewardModel struct{ network }

// SetDefaults chooses those of the language model.
func (m *RewardModel) SetDefaults() { m.setDefaults(rewardKind) }

// judgement is a response's reward: the mean of its tokens' ratings, the end token's included.
type judgement struct {
	*model.Rating
	reward float32
}

func (m *RewardModel) judge(prompt, response string) (judgement, error) {
	tokens, err := m.model.Encode(response)
	if err != nil {
		return judgement{}, invalidRow(prompt, err)
	}
	if len(tokens) < m.model.Config().MaxResponseTokens {
		tokens = append(tokens, m.model.End())
	}
	var j judgement
	if j.Rating, err = m.rate(prompt, tokens); err != nil {
		return judgement{}, err
	}
	for _, value := range j.Values {
		j.reward += value / float32(len(tokens))
	}
	return j, nil
}

func (j judgement) backward(grad []float32, slope float64) error {
	return j.Backward(grad, slices.Repeat([]float32{float32(slope) / float32(len(j.Values))}, len(j.Values)))
}

// Answers is what Score reads.
type Answers struct {
	Prompts
	Response []string
}

// Rewards is what Score writes.
type Rewards struct{ Reward []float32 }

// Score returns each response's reward. Only differences between rewards mean anything.
func (m *RewardModel) Score(_ context.Context, in Answers) (Rewards, error) {
	prompts, err := in.texts()
	if err := cmp.Or(err, m.need(actor.Weights)); err != nil {
		return Rewards{}, err
	}
	out := Rewards{Reward: make([]float32, len(prompts))}
	for row, prompt := range prompts {
		j, err := m.judge(prompt, in.Response[row])
		if err != nil {
			return Rewards{}, err
		}
		out.Reward[row] = j.reward
	}
	return out, nil
}

// Pairs is what Compare and Train read.
type Pairs struct {
	Prompts
	Chosen, Rejected []string
}

// Verdicts is what Compare writes.
type Verdicts struct {
	Margin  []float32
	Correct []bool
}

// Compare returns by how much each chosen response beats the rejected one, and whether it does.
func (m *RewardModel) Compare(ctx context.Context, in Pairs) (Verdicts, error) {
	chosen, err := m.Score(ctx, Answers{in.Prompts, in.Chosen})
	if err != nil {
		return Verdicts{}, err
	}
	rejected, err := m.Score(ctx, Answers{in.Prompts, in.Rejected})
	if err != nil {
		return Verdicts{}, err
	}
	var out Verdicts
	for row := range in.Chosen {
		margin := chosen.Reward[row] - rejected.Reward[row]
		out.Margin, out.Correct = append(out.Margin, margin), append(out.Correct, margin > 0)
	}
	return out, nil
}

// PairArgs are the args of train.
type PairArgs struct {
	actor.Schedule
	rl.PreferenceLoss
}

// SetDefaults keeps the rewards around 0.
func (a *PairArgs) SetDefaults() { a.CenterWeight = 0.01 }

// Validate refuses args that Train would.
func (a *PairArgs) Validate() error {
	return errors.Join(a.PreferenceLoss.Validate(), validateSchedule(a.Schedule))
}

// Train makes one update on the Bradley-Terry loss for each mini-batch.
//
//callboard:method mutates
func (m *RewardModel) Train(ctx context.Context, in Pairs, args PairArgs) error {
	prompts, err := in.texts()
	if err != nil {
		return err
	}
	sizes := make([]actor.RowSize, len(prompts))
	for row, prompt := range prompts {
		// The loss is a mean over pairs, so each counts as one token.
		sizes[row] = actor.RowSize{Tokens: utf8.RuneCountInString(prompt + in.Chosen[row] + prompt + in.Rejected[row]), LossTokens: 1}
	}
	accumulate := func(grad []float32, rows []int, of actor.MiniBatch) ([]float64, error) {
		var loss, accuracy float64
		share := 1 / float64(of.Rows)
		for _, row := range rows {
			chosen, err := m.judge(prompts[row], in.Chosen[row])
			if err != nil {
				return nil, err
			}
			rejected, err := m.judge(prompts[row], in.Rejected[row])
			if err != nil {
				return nil, err
			}
			pairLoss, dChosen, dRejected := args.Compute(float64(chosen.reward), float64(rejected.reward))
			if err := errors.Join(chosen.backward(grad, share*dChosen), rejected.backward(grad, share*dRejected)); err != nil {
				return nil, err
			}
			if loss += share * pairLoss; chosen.reward > rejected.reward {
				accuracy += share
			}
		}
		return []float64{loss, accuracy}, nil
	}
	return m.learn(ctx, objective{sizes, []string{"loss", "accuracy"}, accumulate}, args.Schedule)
}
