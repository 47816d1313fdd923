package mistakes

import (
	"context"

	"github.com/callboard/callboard/actor"
)

//callboard:actor
type Hooks struct{ Runs }

func (*Hooks) Close() error { return nil } // want: declare Close(context.Context) error

func (*Hooks) ImportWeights(context.Context, []actor.Weight) error { return nil } // want: iter.Seq[[]actor.Weight]

func (*Hooks) Save(context.Context, actor.Checkpoint) error { return nil } // want: add Load(context.Context, actor.Checkpoint) error

func (*Hooks) Onload(context.Context, []actor.Part) error { return nil } // want: Onload never runs without Offload

func (*Hooks) SendWeights(context.Context, actor.Chanel) error { return nil } // want: undefined: actor.Chanel

//callboard:ignore // want: Setup is a hook
func (*Hooks) Setup(context.Context) error { return nil }

func (Hooks) SetDefaults() {} // want: give it a pointer receiver

func (*Hooks) Validate() bool { return true } // want: declare Validate() error

type HookArgs struct{ N int }

func (HookArgs) SetDefaults() {} // want: give it a pointer receiver

func (*Hooks) Tune(context.Context, Good, HookArgs) error { return nil }
