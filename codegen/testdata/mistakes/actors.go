// Package mistakes has a line for each error, with the text that it must contain.
package mistakes

import (
	"context"
	"database/sql/driver"
)

type Runs struct{}

func (Runs) Run(context.Context) error { return nil }

//callboard:actor
type NotAStruct int // want: declare it as a struct type

//callboard:actor
type Generic[T any] struct{} // want: without type parameters

//callboard:actor
type Idle struct{} // want: has nothing to call

//callboard:actor name=same
type TwinA struct{ Runs }

//callboard:actor name=same
type TwinB struct{ Runs } // want: TwinA and TwinB are both named "same"

//callboard:actor name="quoted" // want: without quotes
type Quoted struct{ Runs }

//callboard:actor concurrency=0 // want: a whole number from 1
type Serial struct{ Runs }

//callboard:actor loads_any_layout // want: add Save and Load
type Stateless struct{ Runs }

//callboard:actor
type Embeds struct{ driver.Pinger } // want: embeds Ping from another package

//callboard:actor
type Clash struct{ Runs }

type ClashClient struct{} // want: -client=false

func (*Clash) Replica(context.Context) error { return nil } // want: ClashClient has its own Replica

func (*Clash) Score(context.Context, Good) error { return nil }

func (*Clash) ScoreFrom(context.Context) error { return nil } // want: ClashClient has its own ScoreFrom
