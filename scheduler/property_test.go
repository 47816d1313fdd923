package scheduler

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

func drawNodes(t *rapid.T) []Node {
	nodes := make([]Node, rapid.IntRange(1, 3).Draw(t, "nodes"))
	for i := range nodes {
		n := &nodes[i]
		n.Name = fmt.Sprint("n", i)
		n.CPUs, n.Memory = float64(pick(t, "cpus", 8, 6, 4, 12)), pick[int64](t, "memory", 16, 8, 10)
		n.Labels = map[string]string{"zone": pick(t, "zone", "a", "b")}
		for range pick(t, "gpus", 4, 3, 2, 1, 0) {
			n.GPUs = append(n.GPUs, GPU{
				Model: pick(t, "model", "X", "X", "Y"), Memory: pick[int64](t, "gpu memory", 80, 80, 40),
				Unhealthy: rapid.IntRange(0, 15).Draw(t, "health") == 9,
			})
		}
		if rapid.Bool().Draw(t, "linked") {
			n.Links = links("pairs", len(n.GPUs))
		}
	}
	return nodes
}

func drawRequest(t *rapid.T, name string, mostRanks int) Request {
	r := Request{Run: name, Priority: pick(t, "priority", 0, 0, 1)}
	for i := 0; i < 4 && mostRanks > 0; i++ {
		m := Model{Name: fmt.Sprint("m", i), Spread: pick(t, "spread", false, false, true), Colocate: pick(t, "colocate", "", "", "s", "s", "u")}
		m.Collective = rapid.Bool().Draw(t, "collective")
		m.Ranks = min(pick(t, "ranks", 1, 1, 2, 3), mostRanks)
		m.Replicas = min(pick(t, "replicas", 1, 2, 3), mostRanks/m.Ranks)
		mostRanks -= m.Replicas * m.Ranks
		m.Resources = Resources{
			GPUs: pick(t, "gpus", 0, 0.3, 0.4, 0.5, 0.7, 1, 1, 2), CPUs: pick(t, "cpus", 0, 1, 2, 2.5, 3), Memory: pick[int64](t, "memory", 0, 0, 3, 5),
			GPUMemory: pick[int64](t, "gpu memory", 0, 0, 0, 20, 60), GPUModel: pick(t, "gpu model", "", "", "", "", "X"),
		}
		if zone := pick(t, "zone", "", "", "", "", "a"); zone != "" {
			m.On = map[string]string{"zone": zone}
		}
		r.Models = append(r.Models, m)
	}
	return r
}

func pick[T any](t *rapid.T, label string, choices ...T) T {
	return rapid.SampledFrom(choices).Draw(t, label)
}

// drawHistory returns runs of which some are placed, some wait and some have lost ranks.
func drawHistory(t *rapid.T, nodes []Node) []Request {
	var requests []Request
	for i := range rapid.IntRange(1, 4).Draw(t, "runs") {
		for j, d := range Schedule(nodes, requests) {
			requests[j].Placed = append(requests[j].Placed, d.Slots...)
		}
		requests = append(requests, drawRequest(t, fmt.Sprint("r", i), rapid.IntRange(1, 5).Draw(t, "size")))
	}
	for i := range requests {
		requests[i].Placed = slices.DeleteFunc(requests[i].Placed, func(Slot) bool { return pick(t, "lost", false, false, false, true) })
	}
	return requests
}

// The checks below share no code with the scheduler.

func modelOf(r Request, slot Slot) Model {
	return r.Models[slices.IndexFunc(r.Models, func(m Model) bool { return m.Name == slot.Model })]
}

// violation says what is wrong with the places that the requests hold on a node, if anything.
func violation(n Node, requests []Request) string {
	const slack = 1e-9
	var cpus float64
	var memory int64
	// The share of each GPU, by set of models that take turns and then by model.
	shares := make([]map[string]map[string]float64, len(n.GPUs))
	for _, r := range requests {
		for _, slot := range r.Placed {
			if slot.Node != n.Name {
				continue
			}
			m := modelOf(r, slot)
			want := m.Resources
			cpus, memory = cpus+want.CPUs, memory+want.Memory
			if zone, ok := m.On["zone"]; ok && zone != n.Labels["zone"] {
				return "wrong label"
			}
			if len(slot.GPUs) != int(math.Ceil(want.GPUs)) || !slices.IsSorted(slot.GPUs) {
				return "wrong list of GPUs"
			}
			set := r.Run + " " + m.Colocate
			if m.Colocate == "" {
				set += " " + m.Name
			}
			for _, i := range slot.GPUs {
				gpu := n.GPUs[i]
				if gpu.Unhealthy || want.GPUModel != "" && want.GPUModel != gpu.Model {
					return "wrong GPU"
				}
				if shares[i] == nil {
					shares[i] = map[string]map[string]float64{}
				}
				if shares[i][set] == nil {
					shares[i][set] = map[string]float64{}
				}
				shares[i][set][m.Name] += max(min(want.GPUs, 1), float64(want.GPUMemory)/float64(gpu.Memory))
			}
		}
	}
	if cpus > n.CPUs+slack || memory > n.Memory {
		return "CPUs or memory over-committed"
	}
	for _, sets := range shares {
		var total float64
		for _, models := range sets {
			var largest float64
			for _, share := range models {
				largest = max(largest, share)
			}
			total += largest
		}
		if total > 1+slack {
			return "GPU over-committed"
		}
	}
	return ""
}

func subsets(n, k int) [][]int {
	if k == 0 {
		return [][]int{nil}
	}
	var all [][]int
	for last := k - 1; last < n; last++ {
		for _, rest := range subsets(last, k-1) {
			all = append(all, append(slices.Clone(rest), last))
		}
	}
	return all
}

func missingSlots(r Request) []Slot {
	var missing []Slot
	for _, m := range r.Models {
		for i := range m.Replicas * m.Ranks {
			slot := Slot{Model: m.Name, Replica: i / m.Ranks, Rank: i % m.Ranks}
			if !slices.ContainsFunc(r.Placed, func(s Slot) bool { return sameRank(s, slot) }) {
				missing = append(missing, slot)
			}
		}
	}
	return missing
}

func sameReplica(a, b Slot) bool { return a.Model == b.Model && a.Replica == b.Replica }
func sameRank(a, b Slot) bool    { return sameReplica(a, b) && a.Rank == b.Rank }

// mustShareNode reports whether a slot's replica is new and fits some empty node.
func mustShareNode(nodes []Node, r Request, slot Slot) bool {
	if slices.ContainsFunc(r.Placed, func(s Slot) bool { return sameReplica(s, slot) }) {
		return false
	}
	m := modelOf(r, slot)
	m.Replicas = 1
	alone := Request{Models: []Model{m}}
	return slices.ContainsFunc(nodes, func(n Node) bool {
		return tryAll([]Node{n}, nil, alone, missingSlots(alone), make([]bool, m.Ranks))
	})
}

// bruteForce tries every node and every set of GPUs for each missing rank.
func bruteForce(nodes []Node, others []Request, r Request) bool {
	missing := missingSlots(r)
	follows := make([]bool, len(missing))
	for i, slot := range missing {
		follows[i] = slot.Rank > 0 && mustShareNode(nodes, r, slot)
	}
	return tryAll(nodes, others, r, missing, follows)
}

func tryAll(nodes []Node, others []Request, r Request, missing []Slot, follows []bool) bool {
	if len(missing) == 0 {
		return true
	}
	slot := missing[0]
	for _, n := range nodes {
		if follows[0] && r.Placed[len(r.Placed)-1].Node != n.Name {
			continue
		}
		slot.Node = n.Name
		for _, slot.GPUs = range subsets(len(n.GPUs), int(math.Ceil(modelOf(r, slot).Resources.GPUs))) {
			next := r
			next.Placed = append(slices.Clip(r.Placed), slot)
			if violation(n, append(slices.Clip(others), next)) == "" && tryAll(nodes, others, next, missing[1:], follows[1:]) {
				return true
			}
		}
	}
	return false
}

func checkDecisions(t *rapid.T, nodes []Node, requests []Request, decisions []Decision) {
	after := slices.Clone(requests)
	for i, d := range decisions {
		r := requests[i]
		missing := missingSlots(r)
		switch {
		case d.Run != r.Run:
			t.Fatalf("decision %d is for %s", i, d.Run)
		case d.Reason != "" && (len(d.Slots) > 0 || len(missing) == 0):
			t.Fatalf("%s has places and a reason: %+v", d.Run, d)
		case d.Reason == "" && (d.Never || d.Yield || !slices.EqualFunc(missing, d.Slots, sameRank)):
			t.Fatalf("%s lacks %v and got %+v", d.Run, missing, d)
		}
		for j, slot := range d.Slots {
			if j > 0 && sameReplica(slot, d.Slots[j-1]) && slot.Node != d.Slots[j-1].Node && mustShareNode(nodes, r, slot) {
				t.Fatalf("a replica of %s spans nodes without need: %v", d.Run, d.Slots)
			}
		}
		after[i].Placed = slices.Concat(r.Placed, d.Slots)
	}
	for _, n := range nodes {
		if wrong := violation(n, after); wrong != "" {
			t.Fatalf("%s: %s in %+v", n.Name, wrong, after)
		}
	}
}

func TestAllOrNothingWithoutOverCommitment(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		nodes := drawNodes(t)
		requests := drawHistory(t, nodes)
		checkDecisions(t, nodes, requests, Schedule(nodes, requests))
	})
}

func TestOrderOfInputDoesNotMatter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		nodes := drawNodes(t)
		requests := drawHistory(t, nodes)
		input := fmt.Sprint(nodes, requests)
		want := Schedule(nodes, requests)
		if fmt.Sprint(nodes, requests) != input {
			t.Fatal("Schedule changed its input")
		}
		for i := range requests {
			requests[i].Models = rapid.Permutation(requests[i].Models).Draw(t, "models")
			requests[i].Placed = rapid.Permutation(requests[i].Placed).Draw(t, "placed")
		}
		if diff := cmp.Diff(want, Schedule(rapid.Permutation(nodes).Draw(t, "nodes"), requests)); diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestPlacesWheneverBruteForceDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		nodes := drawNodes(t)
		var requests []Request
		if other := drawRequest(t, "other", 2); rapid.Bool().Draw(t, "busy") {
			if other.Placed = Schedule(nodes, []Request{other})[0].Slots; other.Placed != nil {
				requests = append(requests, other)
			}
		}
		// A run that grows until it no longer fits passes through the tight cases.
		whole := drawRequest(t, "r", 7)
		for n := 1; n <= len(whole.Models); n++ {
			r := Request{Run: "r", Models: whole.Models[:n]}
			all := append(slices.Clip(requests), r)
			decisions := Schedule(nodes, all)
			checkDecisions(t, nodes, all, decisions)
			d := decisions[len(requests)]
			if d.Reason == "" {
				continue
			}
			if bruteForce(nodes, requests, r) {
				t.Fatalf("brute force places a run that got %+v", d)
			}
			if d.Never == bruteForce(nodes, nil, r) {
				t.Fatalf("brute force disagrees with %+v on the empty cluster", d)
			}
			return
		}
	})
}

// A placement is planted, and the nodes are cut down to just what it uses, so
// that choosing the best node for each replica in turn often fails.
func TestFindsAPlantedPerfectPacking(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		nodes := make([]Node, rapid.IntRange(2, 4).Draw(t, "nodes"))
		for i := range nodes {
			nodes[i].Name = fmt.Sprint("n", i)
		}
		r := Request{Run: "r"}
		for i := range rapid.IntRange(2, 4).Draw(t, "models") {
			m := Model{Name: fmt.Sprint("m", i), Replicas: rapid.IntRange(1, 4).Draw(t, "replicas"), Ranks: pick(t, "ranks", 1, 2), Resources: Resources{
				GPUs: pick[float64](t, "gpus", 0, 1, 2, 3), CPUs: pick[float64](t, "cpus", 2, 3, 5, 7),
			}}
			for range m.Replicas {
				n := &nodes[rapid.IntRange(0, len(nodes)-1).Draw(t, "node")]
				n.CPUs += float64(m.Ranks) * m.Resources.CPUs
				n.GPUs = append(n.GPUs, slices.Repeat([]GPU{{Memory: 1}}, m.Ranks*int(m.Resources.GPUs))...)
			}
			r.Models = append(r.Models, m)
		}
		d := Schedule(nodes, []Request{r})[0]
		if r.Placed = d.Slots; len(missingSlots(r)) > 0 {
			t.Fatalf("not placed: %s", d.Reason)
		}
		for _, n := range nodes {
			if wrong := violation(n, []Request{r}); wrong != "" {
				t.Fatal(wrong)
			}
		}
	})
}

// Small runs keep arriving and ending. The large one must start by the time
// that the runs which were there before it have ended.
func TestLargeRunIsNotStarved(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const longest = 5
		nodes := drawNodes(t)
		large := drawRequest(t, "large", 6)
		large.Priority = 1
		if Schedule(nodes, []Request{large})[0].Never {
			large.Models = large.Models[:1]
		}
		var requests []Request
		ends := map[string]int{}
		for now := range 2*longest + 1 {
			requests = slices.DeleteFunc(requests, func(r Request) bool { return r.Placed != nil && ends[r.Run] <= now })
			if now == longest {
				requests = append(requests, large)
			}
			requests = append(requests, drawRequest(t, fmt.Sprint("small", now), 2))
			requests[len(requests)-1].Priority = 0
			for i, d := range Schedule(nodes, requests) {
				if d.Run == "large" && (d.Reason == "" || d.Never) {
					return
				}
				if d.Slots != nil {
					requests[i].Placed, ends[d.Run] = d.Slots, now+rapid.IntRange(1, longest).Draw(t, "length")
				}
			}
		}
		t.Fatal("the large run still waits")
	})
}

func TestRanksGetTheBestConnectedGPUs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		node := Node{Name: "n", Links: links(pick(t, "topology", "pairs", "mesh"), 8), GPUs: make([]GPU, 8)}
		for _, i := range rapid.SliceOfN(rapid.IntRange(0, 7), 0, 3).Draw(t, "taken") {
			node.GPUs[i].Unhealthy = true
		}
		weakest := func(gpus []int) int {
			least := math.MaxInt
			for _, pair := range subsets(len(gpus), 2) {
				least = min(least, node.Links[gpus[pair[0]]][gpus[pair[1]]])
			}
			return least
		}
		n, best := rapid.IntRange(2, 5).Draw(t, "gpus"), 0
		for _, gpus := range subsets(8, n) {
			if !slices.ContainsFunc(gpus, func(i int) bool { return node.GPUs[i].Unhealthy }) {
				best = max(best, weakest(gpus))
			}
		}
		got := Schedule([]Node{node}, []Request{{Models: []Model{{Resources: Resources{GPUs: float64(n)}}}}})[0].Slots[0].GPUs
		if weakest(got) != best {
			t.Fatalf("the weakest link of %v is %d, and %d is possible", got, weakest(got), best)
		}
	})
}
