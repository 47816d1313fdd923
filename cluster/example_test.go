package cluster_test

import (
	"context"
	"fmt"
	"log"

	"github.com/callboard/callboard/cluster"
	"github.com/callboard/callboard/cluster/internal/fixture"
	"github.com/callboard/callboard/cluster/local"
)

// Counter and Scribe are this program's own actors, and actorgen has written their clients.
func Example() {
	ctx := context.Background()
	c, err := local.Start(ctx, local.Options{Workers: 2}) // or cluster.Connect
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()

	counter, err := fixture.SpawnCounter(ctx, c.Client, &fixture.Counter{Count: 10}, cluster.SpawnOptions{})
	if err != nil {
		log.Panic(err)
	}
	counter.Add(ctx, 1) // calls run in order, so there is no need to wait for this one
	fmt.Println(counter.Add(ctx, 2).Get(ctx))

	scribes, err := fixture.SpawnScribe(ctx, c.Client, &fixture.Scribe{}, cluster.SpawnOptions{Replicas: 2})
	if err != nil {
		log.Panic(err)
	}
	words := scribes.Split(ctx, fixture.Texts{Text: []string{"good morning", "hello"}})
	shouts := scribes.ShoutFrom(ctx, cluster.Rename(words, "word", "text")) // words is not fetched
	out, err := shouts.Get(ctx)
	fmt.Println(out.Shout, err)

	// Output:
	// 13 <nil>
	// [GOOD MORNING HELLO] <nil>
}
