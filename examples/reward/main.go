// This program holds a reward of one's own for the quickstart's sorting task.
// pipeline.yaml trains with it.
package main

//go:generate go run github.com/callboard/callboard/cmd/actorgen -client=false

import (
	"context"
	"errors"
	"fmt"

	"github.com/callboard/callboard/actor"
)

// Reward pays for each digit in its right place, and extra for a perfect
// response. Its fields come from the model's config.
//
//callboard:actor
type Reward struct {
	// ExactShare is the part of the reward that only a perfect response earns.
	ExactShare float32
}

// SetDefaults runs before the config is read.
func (r *Reward) SetDefaults() { r.ExactShare = 0.1 }

// Validate runs after it, in "callboard-head check" too.
func (r *Reward) Validate() error {
	if r.ExactShare < 0 || r.ExactShare > 1 {
		return fmt.Errorf("exact_share is %v; it must be from 0 to 1", r.ExactShare)
	}
	return nil
}

// ScoreIn names the columns that Score reads: response from the policy, answer from the data.
type ScoreIn struct{ Response, Answer []string }

// ScoreOut names the column that Score writes.
type ScoreOut struct{ Reward []float32 }

// Score is reward.score in the pipeline.
func (r *Reward) Score(ctx context.Context, in ScoreIn) (ScoreOut, error) {
	out := ScoreOut{Reward: make([]float32, len(in.Response))}
	for i, response := range in.Response {
		if in.Answer[i] == "" {
			// Bad data ends the run; it never becomes a reward of 0.
			return ScoreOut{}, actor.Invalid(errors.New("a row has an empty answer; remove it from the data"))
		}
		var exact float32
		if response == in.Answer[i] {
			exact = 1
		}
		out.Reward[i] = r.ExactShare*exact + (1-r.ExactShare)*shareRight(response, in.Answer[i])
		actor.Metrics(ctx).Mean("exact", float64(exact), 1)
	}
	return out, nil
}

// actorgen: new methods go above this line.

func shareRight(response, answer string) float32 {
	right := 0
	for i := range min(len(response), len(answer)) {
		if response[i] == answer[i] {
			right++
		}
	}
	return float32(right) / float32(max(len(response), len(answer)))
}

func main() { actor.Main() }
