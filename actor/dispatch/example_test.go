package dispatch_test

import (
	"context"
	"fmt"
	"log"

	"github.com/callboard/callboard/actor/dispatch"
	"github.com/callboard/callboard/actor/spec"
)

type Counter struct{ Total int }

// actorgen writes such a function for a method Add(ctx, n int) (int, error).
func init() {
	dispatch.Register(dispatch.Actor{
		Name: "Counter",
		New:  func() any { return new(Counter) },
		Methods: []dispatch.Method{{
			Method: spec.Method{Name: "add", Mutates: true},
			Invoke: func(_ context.Context, self any, call *dispatch.Call) error {
				var n int
				if err := call.DecodeValues(&n); err != nil {
					return err
				}
				self.(*Counter).Total += n
				call.Result = self.(*Counter).Total
				return nil
			},
		}},
	})
}

// A host builds an actor and calls it by name.
func Example() {
	actor, err := dispatch.Lookup("Counter")
	if err != nil {
		log.Fatal(err)
	}
	self, err := actor.Build([]byte(`{"total": 40}`))
	if err != nil {
		log.Fatal(err)
	}
	method, err := actor.Method("add")
	if err != nil {
		log.Fatal(err)
	}
	call := dispatch.Call{Values: []byte(`[2]`)}
	_, err = method.Run(context.Background(), self, &call)
	fmt.Println(call.Result, err)
	// Output: 42 <nil>
}
