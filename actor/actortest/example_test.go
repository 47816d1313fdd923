package actortest_test

import (
	"context"
	"fmt"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/actor/actortest"
)

func ExampleContext() {
	ctx := actortest.Context(context.Background(), actortest.Options{Call: actor.Call{Step: 3, TotalSteps: 10}})
	call := actor.Current(ctx)
	fmt.Printf("step %d of %d\n", call.Step, call.TotalSteps)
	// Output: step 3 of 10
}

func ExampleGroup() {
	gradients := [][]float32{{1, 2}, {10, 20}}
	err := actortest.Group(context.Background(), make([]actortest.Options, 2), func(ctx context.Context, rank int) error {
		return actor.AllReduce(ctx, gradients[rank])
	})
	fmt.Println(gradients, err)
	// Output: [[11 22] [11 22]] <nil>
}
