package scheduler_test

import (
	"fmt"

	"github.com/callboard/callboard/scheduler"
)

func ExampleSchedule() {
	nodes := []scheduler.Node{{Name: "a", GPUs: make([]scheduler.GPU, 2)}}
	gpus := func(n float64) scheduler.Resources { return scheduler.Resources{GPUs: n} }
	decisions := scheduler.Schedule(nodes, []scheduler.Request{
		{Run: "r1", Models: []scheduler.Model{
			{Name: "policy", Replicas: 2, Ranks: 1, Resources: gpus(1), Colocate: "main"},
			{Name: "trainer", Replicas: 1, Ranks: 1, Resources: gpus(2), Colocate: "main"},
		}},
		{Run: "r2", Models: []scheduler.Model{{Name: "reward", Replicas: 1, Ranks: 1, Resources: gpus(1)}}},
		{Run: "r3", Models: []scheduler.Model{{Name: "trainer", Replicas: 1, Ranks: 1, Resources: gpus(4)}}},
	})
	for _, d := range decisions {
		for _, slot := range d.Slots {
			fmt.Printf("%s: %s %d is on %s, GPUs %v\n", d.Run, slot.Model, slot.Replica, slot.Node, slot.GPUs)
		}
		if d.Reason != "" {
			fmt.Printf("%s: %s (never: %v)\n", d.Run, d.Reason, d.Never)
		}
	}
	// Output:
	// r1: policy 0 is on a, GPUs [0]
	// r1: policy 1 is on a, GPUs [1]
	// r1: trainer 0 is on a, GPUs [0 1]
	// r2: reward needs 1 replica of 1 GPU; the nodes have room for none now; the rest is held by r1 (never: false)
	// r3: trainer needs 4 GPUs on one node; the largest has 2 (never: true)
}
