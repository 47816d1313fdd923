// Package guessing holds the built-in environment for multi-turn pipelines.
package guessing

//go:generate go run github.com/callboard/callboard/cmd/actorgen -client=false

import (
	"context"
	"regexp"
	"strconv"
)

// Game has a policy find a secret number, and tells it which way each guess was off.
// All of its state is in columns, so any replica can take any turn.
//
//callboard:actor name=guessing-game
type Game struct {
	// Higher, Lower and Unreadable are the observations.
	Higher, Lower, Unreadable string
	// MissCost is taken off the reward of 1 for each guess before the right one.
	MissCost float32
}

// SetDefaults chooses replies for a model that reads English.
func (g *Game) SetDefaults() {
	*g = Game{Higher: "Higher.", Lower: "Lower.", Unreadable: "Reply with a whole number."}
}

// Move is what Step reads.
type Move struct {
	Action  []string
	Secret  []int64
	Guesses []int32 `callboard:",optional"`
}

// State is what Step writes.
type State struct {
	Observation []string
	Done        []bool
	Reward      []float32
	Guesses     []int32
}

var number = regexp.MustCompile(`\B-\d+|\d+`)

// Step takes the last whole number in each action as its guess.
func (g *Game) Step(_ context.Context, in Move) (State, error) {
	n := len(in.Action)
	out := State{Observation: make([]string, n), Done: make([]bool, n), Reward: make([]float32, n), Guesses: make([]int32, n)}
	copy(out.Guesses, in.Guesses)
	for row, action := range in.Action {
		var last string
		if numbers := number.FindAllString(action, -1); len(numbers) > 0 {
			last = numbers[len(numbers)-1]
		}
		switch guess, err := strconv.ParseInt(last, 10, 64); {
		case err != nil:
			out.Observation[row] = g.Unreadable
		case guess < in.Secret[row]:
			out.Observation[row] = g.Higher
		case guess > in.Secret[row]:
			out.Observation[row] = g.Lower
		default:
			out.Done[row], out.Reward[row] = true, 1-g.MissCost*float32(out.Guesses[row])
		}
		out.Guesses[row]++
	}
	return out, nil
}
