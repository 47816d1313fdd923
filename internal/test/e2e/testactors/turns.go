package main

import (
	"context"
	"fmt"
	"time"

	"github.com/callboard/callboard/actor"
)

// Countdown takes as many turns as its prompt has characters.
//
//callboard:actor
type Countdown struct{}

// Turn is a row's state before a turn.
type Turn struct {
	Prompt []string
	Trail  []string `callboard:",optional"`
}

// TurnTaken is its state afterwards.
type TurnTaken struct {
	Prompt, Trail []string
	Turn          []int64
	Done          []bool
}

// Bite takes the prompt's first character, and adds it to the trail with the number of the turn.
func (*Countdown) Bite(ctx context.Context, in Turn) (out TurnTaken, _ error) {
	turn := actor.Current(ctx).Iteration
	for row, prompt := range in.Prompt {
		trail := ""
		if in.Trail != nil {
			trail = in.Trail[row]
		}
		out.Prompt, out.Trail = append(out.Prompt, prompt[1:]), append(out.Trail, fmt.Sprintf("%s%d:%s ", trail, turn, prompt[:1]))
		out.Turn, out.Done = append(out.Turn, int64(turn)), append(out.Done, len(prompt) == 1)
	}
	return out, nil
}

// Pause is how long Dawdle takes.
type Pause struct{ For time.Duration }

// Dawdle is a stage that is slow on purpose.
func (*Countdown) Dawdle(_ context.Context, _ Prompts, args Pause) error {
	time.Sleep(args.For)
	return nil
}

// CallSizes says of each row how large its call was.
type CallSizes struct{ CallRows, CallBytes []int64 }

// Measure returns the size of the call.
func (*Countdown) Measure(_ context.Context, in Prompts) (out CallSizes, _ error) {
	bytes := 0
	for _, prompt := range in.Prompt {
		bytes += len(prompt)
	}
	for range in.Prompt {
		out.CallRows, out.CallBytes = append(out.CallRows, int64(len(in.Prompt))), append(out.CallBytes, int64(bytes))
	}
	return out, nil
}
