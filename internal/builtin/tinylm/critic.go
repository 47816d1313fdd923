package tinylm

import (
	"cmp"
	"context"
	"errors"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/rl"
)

// Critic is a small model that learns what return to expect before each token.
//
//callboard:actor name=tiny-critic loads_any_layout
type Critic struct{ network }

// SetDefaults chooses those of the language model.
func (c *Critic) SetDefaults() { c.setDefaults(criticKind) }

// Estimates is what Values writes.
type Estimates struct{ Values [][]float32 }

// Values returns the expected return before each token of each response.
func (c *Critic) Values(ctx context.Context, in Responses) (Estimates, error) {
	_, err := c.agree(ctx, Sampling{})
	rows, rowsErr := c.rollouts(in)
	if err := cmp.Or(err, rowsErr, c.need(actor.Weights)); err != nil {
		return Estimates{}, err
	}
	out := Estimates{Values: make([][]float32, len(rows))}
	for i, row := range rows {
		rating, err := c.rateAll(row)
		if err != nil {
			return Estimates{}, err
		}
		out.Values[i] = rating.values
	}
	return out, nil
}

// Outcomes is what Train reads.
type Outcomes struct {
	Responses
	Values, Returns [][]float32
	LossMask        [][]float32 `callboard:",optional"`
}

// CriticArgs are the args of train.
type CriticArgs struct {
	actor.Schedule
	rl.ValueLoss
}

// SetDefaults makes the usual choice.
func (a *CriticArgs) SetDefaults() { a.Clip = 0.5 }

// Validate refuses args that Train would.
func (a *CriticArgs) Validate() error {
	return errors.Join(a.ValueLoss.Validate(), validateSchedule(a.Schedule))
}

// Train makes one update on the clipped value loss for each mini-batch.
//
//callboard:method mutates
func (c *Critic) Train(ctx context.Context, in Outcomes, args CriticArgs) error {
	_, err := c.agree(ctx, Sampling{})
	rollouts, rowsErr := c.rollouts(in.Responses)
	if err := cmp.Or(err, rowsErr); err != nil {
		return err
	}
	sizes, mask, err := measure(rollouts, in.LossMask, perToken{"values", in.Values}, perToken{"returns", in.Returns})
	if err != nil {
		return err
	}
	accumulate := func(grad []float32, rows []int, of actor.MiniBatch) (stats []float64, err error) {
		totals := rl.Totals{Rows: of.LossRows, Tokens: of.LossTokens}
		batch := rl.ValueBatch{OldValues: take(in.Values, rows), Returns: take(in.Returns, rows), Mask: take(mask, rows), Totals: totals}
		ratings := make([]rated, len(rows))
		for i, row := range rows {
			if ratings[i], err = c.rateAll(rollouts[row]); err != nil {
				return nil, err
			}
			batch.Predictions = append(batch.Predictions, ratings[i].values)
		}
		result, err := args.Compute(batch)
		for i := 0; i < len(rows) && err == nil; i++ {
			err = ratings[i].backward(grad, result.Grad[i])
		}
		return []float64{result.Loss, result.ClipFraction}, err
	}
	return c.learn(ctx, objective{sizes, []string{"loss", "clip_fraction"}, accumulate}, args.Schedule)
}
