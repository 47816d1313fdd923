package mistakes

import (
	"context"

	"github.com/callboard/callboard/batching"
)

//callboard:actr // want: did you mean "actor"?
type Misspelt struct{}

//callboard:actor // want: directly above a top-level struct type

type Detached struct{}

//callboard:method mutates // want: a method of a type marked //callboard:actor
func (Detached) Train(context.Context) error { return nil }

//callboard:actor
type Directives struct{}

//callboard:method mutate // want: did you mean "mutates"?
func (*Directives) A(context.Context) error { return nil }

//callboard:method mutates=false // want: takes no value
func (*Directives) B(context.Context) error { return nil }

//callboard:method scope // want: write scope=VALUE
func (*Directives) C(context.Context, Good) error { return nil }

//callboard:method scope=groups // want: did you mean "group"?
func (*Directives) D(context.Context, Good) error { return nil }

//callboard:method scope=row scope=batch // want: given twice
func (*Directives) E(context.Context, Good) error { return nil }

//callboard:method scope=batch // want: takes no batch, so it has no scope
func (*Directives) F(context.Context) error { return nil }

//callboard:method mutates
//callboard:method values // want: put all options on one line
func (*Directives) G(context.Context) error { return nil }

//callboard:ignore always // want: takes no options
func (*Directives) H(context.Context) error { return nil }

// want below: write //callboard:method mutates
// callboard:method mutates
func (*Directives) I(context.Context) error { return nil }

//callboard:method inputs_from=weights // want: take a *batching.Batch
func (*Directives) J(context.Context, Good) error { return nil }

//callboard:method inputs_from=weights // want: takes no args
func (*Directives) K(context.Context, *batching.Batch) error { return nil }

//callboard:method inputs_from=weight // want: did you mean "weights"?
func (*Directives) L(context.Context, *batching.Batch, struct{ Weights []string }) error { return nil }

//callboard:method
func (*Directives) hidden(context.Context) error { return nil } // want: export it
