package local_test

import (
	"context"
	"fmt"
	"log"

	"github.com/callboard/callboard/actor/dispatch"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/cluster"
	"github.com/callboard/callboard/cluster/local"
)

func Example() {
	ctx := context.Background()
	c, err := local.Start(ctx, local.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()

	reward, err := c.Spawn(ctx, cluster.External{Actor: "builtin:match-reward"}, cluster.SpawnOptions{Replicas: 2})
	if err != nil {
		log.Panic(err)
	}
	rows, _ := batching.New(map[string]batching.Column{
		"response": batching.FromStrings([]string{"12", "13"}),
		"answer":   batching.FromStrings([]string{"12", "12"}),
	})
	scored, err := cluster.CallBatch(ctx, reward, "score", cluster.Request{Input: cluster.Data(rows)}, dispatch.BatchCodec).Get(ctx)
	if err != nil {
		log.Panic(err)
	}
	column, _ := scored.Column("reward")
	fmt.Println(batching.AsScalars[float32](column))
	// Output: [1 0.5] <nil>
}
