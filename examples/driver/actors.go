package main

//go:generate go run github.com/callboard/callboard/cmd/actorgen

import (
	"context"
	"iter"
	"math"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/rl"
)

// The task is to answer each digit with the next one, so 9 with 0.
const digits = 10

// Table is a policy with one row of logits for each digit. It samples and it trains.
//
//callboard:actor
type Table struct {
	LearningRate float32

	logits [digits * digits]float32
}

// Questions is what Sample reads.
type Questions struct{ Digit []int }

// Answers is what Sample writes.
type Answers struct{ Guess []int }

// Lessons is what Train reads.
type Lessons struct {
	Digit, Guess []int
	Advantage    []float32
}

func (t *Table) probabilities(digit int) (p [digits]float32) {
	var total float32
	for i := range p {
		p[i] = float32(math.Exp(float64(t.logits[digit*digits+i])))
		total += p[i]
	}
	for i := range p {
		p[i] /= total
	}
	return p
}

// Sample draws a guess for each row.
func (t *Table) Sample(ctx context.Context, in Questions) (Answers, error) {
	out := Answers{Guess: make([]int, len(in.Digit))}
	for row, digit := range in.Digit {
		p, draw := t.probabilities(digit), actor.RowRNG(ctx, row).Float32()
		for draw -= p[0]; draw > 0 && out.Guess[row] < digits-1; draw -= p[out.Guess[row]] {
			out.Guess[row]++
		}
	}
	return out, nil
}

// Train takes one policy-gradient step, with the gradient summed over all replicas.
//
//callboard:method mutates
func (t *Table) Train(ctx context.Context, in Lessons) error {
	gradient := make([]float32, len(t.logits))
	for row := 0; row < len(in.Digit) && !actor.Current(ctx).Filler; row++ {
		slopes := gradient[in.Digit[row]*digits:]
		slopes[in.Guess[row]] += in.Advantage[row]
		for i, p := range t.probabilities(in.Digit[row]) {
			slopes[i] -= in.Advantage[row] * p
		}
	}
	if err := actor.AllReduce(ctx, gradient); err != nil {
		return err
	}
	for i, slope := range gradient {
		t.logits[i] += t.LearningRate * slope
	}
	return nil
}

// ExportWeights yields from one rank, since all hold the same.
func (t *Table) ExportWeights(ctx context.Context, yield func(actor.Weight) error) error {
	if actor.CurrentProcess(ctx).Rank != 0 {
		return nil
	}
	return yield(actor.NewWeight("logits", []int{digits, digits}, t.logits[:]))
}

// ImportWeights copies them, since they are in shared memory.
func (t *Table) ImportWeights(_ context.Context, buckets iter.Seq[[]actor.Weight]) error {
	for bucket := range buckets {
		logits, err := actor.WeightValues[float32](bucket[0])
		if err != nil {
			return err
		}
		copy(t.logits[:], logits)
	}
	return nil
}

// Teacher rewards guesses, and compares each with the others for its question.
//
//callboard:actor
type Teacher struct{}

// Attempts is what Grade reads.
type Attempts struct{ Digit, Guess []int }

// Grades is what Grade writes.
type Grades struct{ Advantage []float32 }

// Grade needs all guesses for a question together.
//
//callboard:method scope=group
func (*Teacher) Grade(ctx context.Context, in Attempts) (Grades, error) {
	rewards := make([]float32, len(in.Digit))
	for row, digit := range in.Digit {
		if in.Guess[row] == (digit+1)%digits {
			rewards[row] = 1
		}
		actor.Metrics(ctx).Mean("reward", float64(rewards[row]), 1)
	}
	advantages, err := rl.GRPO(rewards, actor.Current(ctx).Rows.Groups, rl.GRPOOptions{Normalize: true, Epsilon: 1e-6})
	return Grades{Advantage: advantages}, err
}
