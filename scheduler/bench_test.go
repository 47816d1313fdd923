package scheduler

import (
	"fmt"
	"slices"
	"testing"
)

func eightGPUNodes(n int) []Node {
	nodes := make([]Node, n)
	for i := range nodes {
		nodes[i] = Node{
			Name: fmt.Sprint("node-", i), CPUs: 128, Memory: 1 << 40, Links: links("mesh", 8),
			GPUs: slices.Repeat([]GPU{{Model: "H100", Memory: 80 << 30}}, 8),
		}
	}
	return nodes
}

// rlRun takes every one of a multiple of 200 GPUs.
func rlRun(name string, gpus int) Request {
	each := func(gpus float64) Resources { return Resources{GPUs: gpus, CPUs: 4, Memory: 16 << 30} }
	return Request{Run: name, Models: []Model{
		{Name: "trainer", Replicas: gpus * 2 / 5 / 16, Ranks: 16, Resources: each(1)},
		{Name: "policy", Replicas: gpus * 2 / 5 / 4, Ranks: 2, Resources: each(2)},
		{Name: "reference", Replicas: gpus / 10, Ranks: 1, Resources: each(1), Spread: true},
		{Name: "reward", Replicas: gpus / 10 * 2, Ranks: 1, Resources: each(0.5)},
		{Name: "judge", Replicas: gpus / 10, Ranks: 1, Resources: each(0)},
		{Name: "advantage", Replicas: gpus / 100, Ranks: 1},
	}}
}

// BenchmarkSchedule fills an empty cluster to its last GPU.
func BenchmarkSchedule(b *testing.B) {
	for _, c := range []struct{ gpus, runs int }{{10_000, 1}, {100_000, 1}, {10_000, 10}, {100_000, 10}, {10_000, 50}} {
		b.Run(fmt.Sprintf("gpus=%d/runs=%d", c.gpus, c.runs), func(b *testing.B) {
			nodes := eightGPUNodes(c.gpus / 8)
			var requests []Request
			for i := range c.runs {
				r := rlRun(fmt.Sprint("r", i), c.gpus/c.runs)
				r.Models[2].Spread = c.runs == 1 // several spread runs would leave the last no whole node
				requests = append(requests, r)
			}
			for b.Loop() {
				for _, d := range Schedule(nodes, requests) {
					if d.Reason != "" {
						b.Fatal(d.Reason)
					}
				}
			}
		})
	}
}

// BenchmarkHopelessSearch runs into the search's step limit: the totals allow
// the run, but no node of 8 GPUs takes both a replica of 5 and one of 4.
func BenchmarkHopelessSearch(b *testing.B) {
	nodes := eightGPUNodes(1250)
	requests := []Request{{Run: "r", Models: []Model{
		{Name: "a", Replicas: 1000, Ranks: 5, Resources: Resources{GPUs: 1}},
		{Name: "b", Replicas: 1000, Ranks: 4, Resources: Resources{GPUs: 1}},
	}}}
	for b.Loop() {
		if !Schedule(nodes, requests)[0].Never {
			b.Fatal("the run cannot fit")
		}
	}
}
