// Package features uses every form that the generator knows.
package features

import (
	stdcontext "context"
	"encoding/json"
	"iter"
	"time"

	"github.com/callboard/callboard/actor"
	b "github.com/callboard/callboard/batching"
)

// These take names that generated code would like.
var spec, dispatch, cluster, call, codecOfEvery = 0, 0, 0, 0, 0

type (
	Ctx      = stdcontext.Context
	Rewards  []float32
	Messages []Message
	Message  struct{ Role string }
	TokenID  = int32
	args     struct{ Times int }
	in       struct{ Text []string }
)

func (a *args) SetDefaults() { a.Times = 2 }

type Every struct {
	in
	Flags    []bool
	Bytes    []byte
	Counts   []int
	Halves   []b.BFloat16
	Score    Rewards `callboard:"reward"`
	TokenIDs [][]TokenID
	Hidden   b.Tensor[float32]
	Patches  []b.Tensor[uint8]
	Blobs    [][]byte
	Chat     Messages
	Raw      []json.RawMessage
	Words    [][]string
	Either   b.Column
	Skipped  float64 `callboard:"-"`
	private  int
}

type Maybe struct {
	Mask   [][]bool          `callboard:",optional"`
	Hidden b.Tensor[float64] `callboard:"state,optional"`
	Either b.Column          `callboard:",optional"`
}

type Repeated struct {
	Copy []string
	From []int `callboard:",parent"`
}

type Stats struct {
	Total  time.Duration
	Layers []int
}

type base struct{ total int }

//callboard:method mutates
func (s *base) Add(_ Ctx, n int, _ string, options bool) (int, error) {
	s.total += n
	return s.total, nil
}

// All is an actor.
//
//callboard:actor name=all-forms concurrency=4 loads_any_layout
type All struct {
	base
	Offset int
}

func (*All) Echo(_ Ctx, every Every) (Every, error) { return every, nil }

func (*All) Present(_ Ctx, maybe Maybe) ([2]bool, error) {
	return [2]bool{maybe.Mask != nil, maybe.Hidden.Shape != nil}, nil
}

//callboard:method scope=group
func (*All) Repeat(_ Ctx, rows in, how args) (out Repeated, err error) {
	for parent, text := range rows.Text {
		for range how.Times {
			out.Copy, out.From = append(out.Copy, text), append(out.From, parent)
		}
	}
	return out, nil
}

func (a All) Number(ctx Ctx, _ struct{}) (out struct{ N []int }, err error) {
	for i := range actor.Current(ctx).Rows.Len() {
		out.N = append(out.N, a.Offset+i)
	}
	return out, nil
}

//callboard:method scope=batch
func (*All) Pass(_ Ctx, batch *b.Batch) (*b.Batch, error) { return batch, nil }

type choice struct {
	Names []string `json:"columns"`
}

type Kept struct {
	From []int `callboard:",parent"`
}

//callboard:method inputs_from=columns
func (*All) Keep(Ctx, *b.Batch, choice) (Kept, error) { return Kept{[]int{0, 0}}, nil }

//callboard:method values
func (*All) Describe(_ Ctx, rows in, time time.Duration) (Stats, error) {
	return Stats{Total: time, Layers: []int{len(rows.Text)}}, nil
}

func (*All) Ping(Ctx) error { return nil }

//callboard:ignore
func (*All) Watch(Ctx, chan int) {}

func (*All) Helper() {}

func (*All) Setup(Ctx) error                                     { return nil }
func (*All) Close(Ctx) error                                     { return nil }
func (*All) Save(Ctx, actor.Checkpoint) error                    { return nil }
func (*All) Load(Ctx, actor.Checkpoint) error                    { return nil }
func (*All) ExportWeights(Ctx, func(w actor.Weight) error) error { return nil }
func (*All) ImportWeights(Ctx, iter.Seq[[]actor.Weight]) error   { return nil }
func (*All) SendWeights(Ctx, actor.Channel) error                { return nil }
func (*All) ReceiveWeights(Ctx, actor.Channel) error             { return nil }
func (*All) Offload(Ctx, []actor.Part) error                     { return nil }
func (*All) Onload(Ctx, []actor.Part) error                      { return nil }

// The generator's table of hooks must agree with these interfaces.
var _ interface {
	actor.Starter
	actor.Closer
	actor.Checkpointer
	actor.WeightExporter
	actor.WeightImporter
	actor.WeightSender
	actor.WeightReceiver
	actor.Offloader
} = new(All)

type (
	//callboard:actor
	hidden struct{ base }
)

// This does not compile until the code is generated.
var _ = codecOfMaybe
