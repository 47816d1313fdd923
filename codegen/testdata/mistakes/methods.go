package mistakes

import (
	"context"

	"github.com/callboard/callboard/batching"
)

type Good struct{ Text []string }

type private struct{ text []string }

//callboard:actor
type Methods struct{}

func (*Methods) NoError(context.Context) Good { return Good{} } // want: must return error or (RESULT, error)

func (*Methods) NoResults(context.Context) {} // want: //callboard:ignore

func (*Methods) Variadic(context.Context, ...int) error { return nil } // want: take a slice instead

func (*Methods) Late(context.Context, int, Good) error { return nil } // want: must come straight after the context

func (*Methods) LooseArg(context.Context, Good, float64) error { return nil } // want: make this float64 a field

func (*Methods) TwoArgs(context.Context, Good, struct{}, struct{}) error { return nil } // want: only one struct

func (*Methods) Pointer(context.Context, *Good) error { return nil } // want: write Good

func (*Methods) Copy(context.Context, batching.Batch) error { return nil } // want: write *batching.Batch

func (*Methods) Channel(context.Context) (map[string]chan int, error) { return nil, nil } // want: chan int cannot travel as JSON

func (*Methods) Private(context.Context, private) error { return nil } // want: has no exported fields

func (*Methods) Undefined(context.Context, Absent) error { return nil } // want: undefined: Absent

func (*Methods) Typo(contxt.Context) error { return nil } // want: undefined: contxt

func (*Methods) GetID(context.Context) error { return nil }

func (*Methods) GetId(context.Context) error { return nil } // want: both called as "get_id"

func (*Methods) Orphans(context.Context) (Children, error) { return Children{}, nil } // want: its rows have no parents

type Children struct {
	Parent []int `callboard:",parent"`
}
