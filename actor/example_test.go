package actor_test

import (
	"context"
	"fmt"
	"log"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/actor/actortest"
	"github.com/callboard/callboard/batching"
)

// Brevity would be marked //callboard:actor in a program of its own.
type Brevity struct{ MaxBytes int }

type ScoreIn struct{ Response []string }
type ScoreOut struct{ Reward []float32 }

func (b *Brevity) Score(ctx context.Context, in ScoreIn) (ScoreOut, error) {
	out := ScoreOut{Reward: make([]float32, len(in.Response))}
	for i, response := range in.Response {
		if len(response) <= b.MaxBytes {
			out.Reward[i] = 1
		}
		actor.Metrics(ctx).Max("longest", float64(len(response)))
	}
	return out, nil
}

func Example() {
	ctx := actortest.Context(context.Background(), actortest.Options{})
	out, err := (&Brevity{MaxBytes: 5}).Score(ctx, ScoreIn{Response: []string{"yes", "it depends"}})
	fmt.Println(out.Reward, actor.Metrics(ctx).Values(), err)
	// Output: [1 0] map[longest:10] <nil>
}

func ExampleMiniBatches() {
	ctx := actortest.Context(context.Background(), actortest.Options{Call: actor.Call{Rows: batching.NumberedRows(5)}})
	size := actor.RowSize{Tokens: 10, LossTokens: 4}
	miniBatches, err := actor.MiniBatches(ctx, []actor.RowSize{size, size, size, size, size}, actor.Schedule{MiniBatchRows: 4, MicroBatchTokens: 20})
	if err != nil {
		log.Fatal(err)
	}
	for _, mini := range miniBatches {
		fmt.Printf("%d rows, %d loss tokens, %d micro-batches\n", mini.Rows, mini.LossTokens, len(mini.Micro))
	}
	// Output:
	// 3 rows, 12 loss tokens, 2 micro-batches
	// 2 rows, 8 loss tokens, 1 micro-batches
}

func ExampleNewOutput() {
	ctx := actortest.Context(context.Background(), actortest.Options{})
	logits, err := actor.NewOutput[float32](ctx, 2, 2)
	if err != nil {
		log.Fatal(err)
	}
	copy(logits.Data, []float32{1, 2, 3}) // in a test, an element that is not set shows as NaN
	fmt.Println(logits.Shape, logits.Data)
	// Output: [2 2] [1 2 3 NaN]
}
