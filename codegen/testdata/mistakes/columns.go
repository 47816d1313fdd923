package mistakes

import "context"

//callboard:actor
type Columns struct{}

func (*Columns) Run(context.Context, In) (Out, error) { return Out{}, nil }

type In struct {
	Text   []string
	Scale  float64  // want: In.Scale is a single float64 among columns; make it a slice with a value for each row, move it to the args, or mark the method //callboard:method values
	Again  []string `callboard:"text"`     // want: a second column named "text"
	Typo   []string `callboard:",optinal"` // want: did you mean "optional"?
	Comma  []string `callboard:"optional"` // want: write `callboard:",optional"`
	Parent []int    `callboard:",parent"`  // want: only results have a parent field
	Funcs  []func() // want: func() cannot travel as JSON
	Broken []Absent // want: undefined: Absent
}

type Out struct {
	Maybe  []int   `callboard:",optional"` // want: only inputs can be optional
	Narrow []int32 `callboard:",parent"`   // want: declare Narrow as []int
	First  []int   `callboard:",parent"`
	Second []int   `callboard:",parent"` // want: a second parent field
}
