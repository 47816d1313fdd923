package main

import (
	"context"
	"iter"
	"time"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/batching"
)

// Sleeper is a simulated model, which sleeps where a real one would compute.
//
//callboard:actor
type Sleeper struct {
	// FirstSlowerBy multiplies the time of replica 0.
	FirstSlowerBy float64
}

// Work is how long each row takes. The scheduler cannot see that.
type Work struct{ Seconds []float64 }

// Done is the same, as a column for the next stage to wait for.
type Done struct{ Slept []float64 }

// Sample takes as long as its rows say.
func (s *Sleeper) Sample(ctx context.Context, in Work) (Done, error) {
	total := 0.0
	for _, seconds := range in.Seconds {
		total += seconds
	}
	if actor.CurrentProcess(ctx).Replica == 0 {
		total *= max(s.FirstSlowerBy, 1)
	}
	time.Sleep(time.Duration(total * float64(time.Second)))
	return Done{in.Seconds}, nil
}

// Train takes as long as its args say.
//
//callboard:method mutates
func (*Sleeper) Train(_ context.Context, _ Done, args Pause) error {
	time.Sleep(args.For)
	return nil
}

// ExportWeights yields one byte.
func (*Sleeper) ExportWeights(_ context.Context, yield func(actor.Weight) error) error {
	return yield(actor.Weight{Name: "w", DType: batching.U8, Shape: []int{1}, Data: []byte{1}})
}

// ImportWeights has no use for them.
func (*Sleeper) ImportWeights(context.Context, iter.Seq[[]actor.Weight]) error { return nil }
