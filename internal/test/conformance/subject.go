// Package conformance holds the suite that both actor hosts must pass. Its Go
// actors have twins in testdata/subject.py, and each test runs on both.
package conformance

//go:generate go run github.com/callboard/callboard/cmd/actorgen -client=false

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/batching"
)

// Subject has a method for each thing that a host does for a call.
//
//callboard:actor
type Subject struct {
	Suffix string

	kept      []float32
	release   func()
	cancelled int
}

// Echo returns its input.
func (*Subject) Echo(_ context.Context, in *batching.Batch) (*batching.Batch, error) { return in, nil }

// Terms is what Typed reads.
type Terms struct {
	Text   []string
	Tokens [][]int32
	Bonus  []float64 `callboard:",optional"`
}

// Totals is what Typed writes.
type Totals struct {
	Label []string
	Total []float64
}

// Scaling is the args of Typed.
type Scaling struct{ Scale float64 }

// Typed converts its inputs, and uses config and args.
func (s *Subject) Typed(_ context.Context, in Terms, args Scaling) (out Totals, _ error) {
	for row, text := range in.Text {
		var total float64
		for _, token := range in.Tokens[row] {
			total += args.Scale * float64(token)
		}
		if in.Bonus != nil {
			total += in.Bonus[row]
		}
		out.Label, out.Total = append(out.Label, text+s.Suffix), append(out.Total, total)
	}
	return out, nil
}

// Spelt is what Spell writes.
type Spelt struct{ Tokens [][]int32 }

// Passed is what Warm writes.
type Passed struct{ Passed [][]int32 }

// Spell makes a token of each byte at a temperature of 0.5, and drops the texts that have over three.
//
//callboard:method drops
func (*Subject) Spell(ctx context.Context, in Texts) (out Spelt, _ error) {
	actor.SetOrigin(ctx, "tokens", actor.Origin{Temperature: new(0.5), Vocabulary: "é", VocabularySize: 9})
	for row, text := range in.Text {
		if out.Tokens = append(out.Tokens, make([]int32, len(text))); len(text) > 3 {
			actor.Drop(ctx, row, text+" is too long")
		}
	}
	return out, nil
}

// Warm reports the origin of its tokens, and returns them.
func (*Subject) Warm(ctx context.Context, in Spelt) (Passed, error) {
	if origin := actor.OriginOf(ctx, "tokens"); origin.Vocabulary == "é" {
		actor.Metrics(ctx).Sum("heat", float64(len(in.Tokens)*origin.VocabularySize)**origin.Temperature)
	}
	return Passed{in.Tokens}, nil
}

// Texts is what Split reads.
type Texts struct{ Text []string }

// Words is what Split writes.
type Words struct {
	Parent []int `callboard:",parent"`
	Word   []string
}

// Split makes a row of each word.
func (*Subject) Split(_ context.Context, in Texts) (out Words, _ error) {
	for row, text := range in.Text {
		for word := range strings.FieldsSeq(text) {
			out.Parent, out.Word = append(out.Parent, row), append(out.Word, word)
		}
	}
	return out, nil
}

// Repeat takes and returns plain values.
//
//callboard:method values
func (*Subject) Repeat(_ context.Context, data []byte, times int) ([]byte, error) {
	return []byte(strings.Repeat(string(data), times)), nil
}

// Where reports the process and the call.
func (*Subject) Where(ctx context.Context) (map[string]int, error) {
	self, call := actor.CurrentProcess(ctx), actor.Current(ctx)
	port, err := actor.LeasePort(ctx)
	return map[string]int{
		"replica": self.Replica, "replicas": self.Replicas, "ranks": self.RanksPerReplica, "rank": self.Rank, "world": self.WorldSize,
		"step": call.Step, "total_steps": call.TotalSteps, "has_port": min(port, 1),
	}, err
}

// Numbers is one column x.
type Numbers struct{ X []float32 }

// Observe records x with every reducer.
func (*Subject) Observe(ctx context.Context, in Numbers) error {
	metrics := actor.Metrics(ctx)
	for _, x := range in.X {
		value := float64(x)
		metrics.Mean("mean", value, value)
		metrics.Sum("sum", value)
		metrics.Min("min", value)
		metrics.Max("max", value)
		metrics.Last("last", value)
		metrics.Std("std", value)
		metrics.Norm("norm", value)
		metrics.Quantiles("spread", 7)
	}
	metrics.Max("infinite", math.Inf(1))
	return metrics.Record("a", map[string]any{"b": []any{1, nil, true}})
}

// Draw returns the first number of each row's stream.
func (*Subject) Draw(ctx context.Context, in Numbers) (out Numbers, _ error) {
	for row := range in.X {
		out.X = append(out.X, actor.RowRNG(ctx, row).Float32())
	}
	return out, nil
}

// Reduce sums n numbers over the group, and returns the first and the last.
func (*Subject) Reduce(ctx context.Context, n int) ([]float64, error) {
	values := make([]float64, n)
	for i := range values {
		values[i] = float64((actor.CurrentProcess(ctx).Rank + 1) * (i + 1))
	}
	err := errors.Join(actor.AllReduce(ctx, values), actor.Barrier(ctx))
	return []float64{values[0], values[n-1]}, err
}

// Places is what Plan writes.
type Places struct{ Place []string }

// Plan says where in the mini-batches each row comes, given x as its length.
func (*Subject) Plan(ctx context.Context, in Numbers) (Places, error) {
	var sizes []actor.RowSize
	for _, x := range in.X {
		sizes = append(sizes, actor.RowSize{Tokens: int(x), LossTokens: int(x) - 1})
	}
	batches, err := actor.MiniBatches(ctx, sizes, actor.Schedule{Epochs: 2, MiniBatchRows: 8, MicroBatchRows: 3, MicroBatchTokens: 30})
	out := Places{make([]string, len(sizes))}
	for i, batch := range batches {
		for j, micro := range batch.Micro {
			for k, row := range micro.Rows {
				if !micro.Filler {
					out.Place[row] += fmt.Sprintln(batch.Epoch, i, j, k, len(batch.Micro), batch.Rows, batch.LossTokens)
				}
			}
		}
	}
	return out, err
}

// Keep holds on to its input.
func (s *Subject) Keep(ctx context.Context, in Numbers) error {
	s.kept, s.release = in.X[1:], actor.Retain(ctx)
	return nil
}

// Drop sums what Keep held, and lets go of it.
func (s *Subject) Drop(context.Context) (sum float64, _ error) {
	defer s.release()
	for _, x := range s.kept {
		sum += float64(x)
	}
	return sum, nil
}

// Scribble writes to its input.
func (*Subject) Scribble(_ context.Context, in Numbers) error {
	in.X[0] = 0
	return nil
}

// Fail fails in the way named.
func (*Subject) Fail(_ context.Context, how string) error {
	if how == "exit" {
		fmt.Fprintln(os.Stderr, "last words")
		os.Exit(3)
	}
	return errors.New("asked to fail")
}

// Linger makes a file, and returns once it is cancelled.
func (s *Subject) Linger(ctx context.Context, path string) error {
	err := os.WriteFile(path, nil, 0o600)
	<-ctx.Done()
	s.cancelled++
	return err
}

// Cancelled counts the calls that Linger saw cancelled.
func (s *Subject) Cancelled(context.Context) (int, error) { return s.cancelled, nil }

// Pair answers calls only two at a time.
//
//callboard:actor concurrency=2
type Pair struct{ other chan struct{} }

// Setup makes the meeting point.
func (p *Pair) Setup(context.Context) error {
	p.other = make(chan struct{})
	return nil
}

// Meet returns its input once another call is running too.
func (p *Pair) Meet(_ context.Context, in Numbers) (Numbers, error) {
	select {
	case p.other <- struct{}{}:
	case <-p.other:
	}
	return in, nil
}
