package main

import (
	"context"
	"encoding/gob"
	"encoding/json"
	"errors"
	"iter"
	"net"
	"os"
	"slices"
	"time"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/internal/base/retry"
	"github.com/callboard/callboard/internal/builtin/tinylm"
)

// Watched is the built-in model with a journal of what it does, and a channel for its weights.
//
//callboard:actor
type Watched struct {
	tinylm.LM
	// Journal is a file that all models append to.
	Journal string
}

// during writes a line before an action and one after it.
func (w *Watched) during(ctx context.Context, action string, parts []actor.Part, run func() error) error {
	file, err := os.OpenFile(w.Journal, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer file.Close()
	self := actor.CurrentProcess(ctx)
	note := func(ended bool) error {
		return json.NewEncoder(file).Encode(map[string]any{"model": self.Model, "pid": os.Getpid(), "gpu": self.GPUs[0], "action": action, "parts": parts, "ended": ended})
	}
	return errors.Join(note(false), run(), note(true))
}

// Setup counts as taking all parts.
func (w *Watched) Setup(ctx context.Context) error {
	return w.during(ctx, "setup", []actor.Part{actor.Weights, actor.Optimizer, actor.Cache}, func() error { return w.LM.Setup(ctx) })
}

// Generate is journalled.
func (w *Watched) Generate(ctx context.Context, in tinylm.Prompts, args tinylm.SamplingArgs) (out tinylm.Samples, err error) {
	err = w.during(ctx, "compute", nil, func() (err error) {
		out, err = w.LM.Generate(ctx, in, args)
		return err
	})
	return out, err
}

// Respond hides the built-in model's, which would not be journalled.
func (*Watched) Respond() {}

// Turn hides the built-in model's, which would not be journalled.
func (*Watched) Turn() {}

// Train is journalled.
//
//callboard:method mutates
func (w *Watched) Train(ctx context.Context, in tinylm.Experience, args tinylm.TrainArgs) error {
	return w.during(ctx, "compute", nil, func() error { return w.LM.Train(ctx, in, args) })
}

// Offload is journalled.
func (w *Watched) Offload(ctx context.Context, parts []actor.Part) error {
	return w.during(ctx, "offload", parts, func() error { return w.LM.Offload(ctx, parts) })
}

// Onload is journalled.
func (w *Watched) Onload(ctx context.Context, parts []actor.Part) error {
	return w.during(ctx, "onload", parts, func() error { return w.LM.Onload(ctx, parts) })
}

// Save is journalled.
func (w *Watched) Save(ctx context.Context, to actor.Checkpoint) error {
	return w.during(ctx, "save", nil, func() error { return w.LM.Save(ctx, to) })
}

// ExportWeights is journalled.
func (w *Watched) ExportWeights(ctx context.Context, yield func(actor.Weight) error) error {
	return w.during(ctx, "export", nil, func() error { return w.LM.ExportWeights(ctx, yield) })
}

// ImportWeights is journalled.
func (w *Watched) ImportWeights(ctx context.Context, buckets iter.Seq[[]actor.Weight]) error {
	return w.during(ctx, "import", nil, func() error { return w.LM.ImportWeights(ctx, buckets) })
}

// SendWeights has member 0 serve the weights to each receiver.
func (w *Watched) SendWeights(ctx context.Context, channel actor.Channel) error {
	return w.during(ctx, "sync", nil, func() error {
		var weights []actor.Weight
		err := w.LM.ExportWeights(ctx, func(weight actor.Weight) error {
			weights = append(weights, weight)
			return nil
		})
		if err != nil || channel.Index != 0 {
			return err
		}
		listener, err := net.Listen("tcp", channel.Address)
		if err != nil {
			return err
		}
		defer listener.Close()
		for range channel.Members[channel.Senders:] {
			conn, err := listener.Accept()
			if err != nil {
				return err
			}
			if err := errors.Join(gob.NewEncoder(conn).Encode(weights), conn.Close()); err != nil {
				return err
			}
		}
		return nil
	})
}

// ReceiveWeights fetches them from member 0.
func (w *Watched) ReceiveWeights(ctx context.Context, channel actor.Channel) error {
	return w.during(ctx, "sync", nil, func() error {
		var conn net.Conn
		err := retry.Policy{Delay: time.Millisecond, MaxDelay: 10 * time.Millisecond}.Do(ctx, func() (err error) {
			conn, err = net.Dial("tcp", channel.Address)
			return err
		})
		if err != nil {
			return err
		}
		defer conn.Close()
		var weights []actor.Weight
		if err := gob.NewDecoder(conn).Decode(&weights); err != nil {
			return err
		}
		return w.LM.ImportWeights(ctx, slices.Values([][]actor.Weight{weights}))
	})
}

// LogProbs is declared only to hide the embedded one from the generator.
//
//callboard:ignore
func (*Watched) LogProbs() {}
