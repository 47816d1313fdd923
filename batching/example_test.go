package batching_test

import (
	"fmt"
	"log"

	"github.com/callboard/callboard/batching"
)

func Example() {
	batch, err := batching.New(map[string]batching.Column{
		"tokens": batching.FromRagged([][]int32{{1}, {2, 2, 2, 2}, {3}, {4, 4}}),
	})
	if err != nil {
		log.Fatal(err)
	}
	show := func(label string, b *batching.Batch) {
		column, _ := b.Column("tokens")
		tokens, _ := batching.AsRagged[int32](column)
		fmt.Println(label, tokens)
	}

	shards, err := batching.Scatter(batch, batching.Route{Kind: batching.Balance}, 2)
	if err != nil {
		log.Fatal(err)
	}
	for _, shard := range shards {
		show("shard", shard)
	}

	gathered, err := batching.Gather(batch.Rows(), shards...)
	if err != nil {
		log.Fatal(err)
	}
	show("gathered", gathered)
	// Output:
	// shard [[2 2 2 2]]
	// shard [[1] [3] [4 4]]
	// gathered [[1] [2 2 2 2] [3] [4 4]]
}

func ExampleColumn_Pad() {
	padded, err := batching.FromRagged([][]int32{{1}, {2, 3, 4}}).Pad(batching.Padding{Left: true, Value: -1})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(batching.AsRagged[int32](padded))
	// Output: [[-1 -1 1] [2 3 4]] <nil>
}
