package dispatch_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/callboard/callboard/actor/dispatch"
	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
)

func errOf[T any](_ T, err error) error { return err }

var twoRows = batching.Rows{IDs: []batching.RowID{10, 20}, Groups: []batching.GroupID{1, 2}}

// run gives twoRows to a method that writes its output with write.
func run(t *testing.T, expands bool, write func(*dispatch.Writer)) (*batching.Batch, error) {
	input, err := batching.NewWithRows(twoRows, nil)
	if err != nil {
		t.Fatal(err)
	}
	method := dispatch.Method{
		Method: spec.Method{Name: "m", Takes: spec.Columns, Returns: spec.Columns, Expands: expands},
		Invoke: func(_ context.Context, _ any, call *dispatch.Call) error { write(&call.Output); return nil },
	}
	return method.Run(t.Context(), nil, &dispatch.Call{Input: input})
}

func TestOutputsGetTheIDsOfTheirRows(t *testing.T) {
	for _, c := range []struct {
		expands bool
		parents []int
		want    []batching.RowID
	}{
		{false, nil, twoRows.IDs},
		{true, nil, nil},
		{true, []int{1, 1}, []batching.RowID{twoRows.IDs[1].Child(0), twoRows.IDs[1].Child(1)}},
	} {
		output, err := run(t, c.expands, func(w *dispatch.Writer) {
			w.Set("x", batching.FromScalars(make([]int, len(c.want))))
			w.Parents = c.parents
		})
		if err != nil || !slices.Equal(output.Rows().IDs, c.want) {
			t.Errorf("%+v: got %v, %v", c, output, err)
		}
	}
}

func TestMistakes(t *testing.T) {
	counter, _ := dispatch.Lookup("Counter")
	numbers, _ := batching.New(map[string]batching.Column{"x": batching.FromScalars([]int{1})})
	text := func(name string) error {
		codec := dispatch.Codec[[]string]{Read: func(r *dispatch.Reader) []string { return dispatch.Read(r, name, batching.AsStrings) }}
		return errOf(codec.Decode(numbers, nil))
	}
	for want, err := range map[string]error{
		`did you mean "Counter"?`:         errOf(dispatch.Lookup("Countr")),
		`no method "ad"; choose from add`: errOf(counter.Method("ad")),
		`did you mean "total"?`:           errOf(counter.Build([]byte(`{"totl": 1}`))),
		"not a pointer to an actor":       errOf(dispatch.Of(Counter{})),
		"takes no args":                   errOf(counter.Methods[0].ParseArgs([]byte(`{"a": 1}`))),
		"and was given 2":                 (&dispatch.Call{Values: []byte(`[1, 2]`)}).DecodeValues(new(int)),
		"argument 1":                      (&dispatch.Call{Values: []byte(`["a"]`)}).DecodeValues(new(int)),
		`the column "y" is missing`:       text("y"),
		`column "x": the column is i64`:   text("x"),
		"one value per row":               errOf(run(t, false, func(w *dispatch.Writer) { w.Set("x", batching.FromScalars([]int{1})) })),
		"names row 2 as a parent":         errOf(run(t, true, func(w *dispatch.Writer) { w.Parents = []int{2} })),
		`column "x": row 0`:               errOf(run(t, false, func(w *dispatch.Writer) { dispatch.Write(w, "x", []func(){nil, nil}, batching.FromJSON) })),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestANameIsRegisteredOnce(t *testing.T) {
	defer func() {
		if message := fmt.Sprint(recover()); !strings.Contains(message, "name=OTHER") {
			t.Errorf("got %s", message)
		}
	}()
	dispatch.Register(dispatch.Actor{Name: "Counter"})
}
