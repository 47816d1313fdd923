package main

import (
	"context"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"time"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/callctx"
	"github.com/callboard/callboard/internal/builtin/tinylm"
)

// Traced is the built-in model, with the same results. While it is in a phase
// that faults should land in, a file PHASE.PID exists in Marks.
//
//callboard:actor loads_any_layout
type Traced struct {
	LM    tinylm.LM
	Marks string
	// Dwell makes each phase last long enough to be hit.
	Dwell time.Duration
}

// SetDefaults is the model's.
func (t *Traced) SetDefaults() { t.LM.SetDefaults() }

// Setup is the model's.
func (t *Traced) Setup(ctx context.Context) error { return t.LM.Setup(ctx) }

// Load is the model's.
func (t *Traced) Load(ctx context.Context, from actor.Checkpoint) error { return t.LM.Load(ctx, from) }

// ExportWeights is the model's.
func (t *Traced) ExportWeights(ctx context.Context, yield func(actor.Weight) error) error {
	return t.LM.ExportWeights(ctx, yield)
}

func (t *Traced) during(phase string, work func() error) error {
	mark := filepath.Join(t.Marks, fmt.Sprintf("%s.%d", phase, os.Getpid()))
	if err := os.WriteFile(mark, nil, 0o644); err != nil {
		return err
	}
	defer os.Remove(mark)
	time.Sleep(t.Dwell)
	return work()
}

// Generate leaves a file began-STEP, whose time says when the step last began.
func (t *Traced) Generate(ctx context.Context, in tinylm.Prompts, args tinylm.SamplingArgs) (tinylm.Samples, error) {
	if err := t.begin(ctx); err != nil {
		return tinylm.Samples{}, err
	}
	return t.LM.Generate(ctx, in, args)
}

// Respond does too.
func (t *Traced) Respond(ctx context.Context, in tinylm.Requests, args tinylm.SamplingArgs) (tinylm.Replies, error) {
	if err := t.begin(ctx); err != nil {
		return tinylm.Replies{}, err
	}
	return t.LM.Respond(ctx, in, args)
}

func (t *Traced) begin(ctx context.Context) error {
	return os.WriteFile(filepath.Join(t.Marks, fmt.Sprint("began-", actor.Current(ctx).Step)), []byte("."), 0o644)
}

// Train marks its all-reduces.
//
//callboard:method mutates
func (t *Traced) Train(ctx context.Context, in tinylm.Experience, args tinylm.TrainArgs) error {
	call := *callctx.From(ctx)
	call.Host = tracedHost{Host: call.Host, model: t, rank: actor.CurrentProcess(ctx).Rank}
	return t.LM.Train(callctx.With(ctx, &call), in, args)
}

type tracedHost struct {
	callctx.Host
	model *Traced
	rank  int
}

// Exchange holds up the other ranks, so that rank 0 really waits for them in the all-reduce.
func (h tracedHost) Exchange(ctx context.Context, sum batching.DType, data []byte) (result [][]byte, err error) {
	exchange := func() (err error) {
		result, err = h.Host.Exchange(ctx, sum, data)
		return err
	}
	if sum == "" || h.rank == 0 {
		err = exchange()
		return result, err
	}
	err = h.model.during("all-reduce", exchange)
	return result, err
}

// Linger, listed after Train, runs between a step's update and its commit.
func (t *Traced) Linger(context.Context, struct{}) error {
	return t.during("uncommitted", func() error { return nil })
}

// Save marks the checkpoint.
func (t *Traced) Save(ctx context.Context, to actor.Checkpoint) error {
	if err := t.LM.Save(ctx, to); err != nil {
		return err
	}
	return t.during("checkpoint", func() error { return nil })
}

// ImportWeights marks the transfer.
func (t *Traced) ImportWeights(ctx context.Context, buckets iter.Seq[[]actor.Weight]) error {
	return t.during("transfer", func() error { return t.LM.ImportWeights(ctx, buckets) })
}
