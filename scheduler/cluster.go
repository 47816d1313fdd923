package scheduler

import (
	"math"
	"slices"
	"strings"
)

// unit is one whole GPU or CPU. Counting in integers keeps sums exact, and this
// number divides by 1000 and by each of 1 to 16, so that thirds add up to one.
const unit = 36_036_000

// toUnits takes what is negative or not a number for zero.
func toUnits(amount float64) int64 {
	const most = 1 << 20
	if amount > 0 {
		return max(int64(math.Round(min(amount, most)*unit)), 1)
	}
	return 0
}

// cluster tracks what is free on each node.
type cluster struct {
	// hosts are sorted by name, which makes every choice independent of the input's order.
	hosts []host
	// kinds lists each distinct GPU once, so that filters run once for each kind.
	kinds []GPU
	// keeping makes what is kept for waiting runs count as taken.
	keeping bool
}

type host struct {
	*Node
	index        int
	cpus, memory int64
	devices      []device
	// ranks counts the ranks of all runs.
	ranks                int
	keptCPUs, keptMemory int64
	ratings              []rating
}

type device struct {
	kind int
	free int64
	kept bool
	// turns lists the shares of colocated models, which do not simply add up.
	turns []turn
}

type turn struct {
	demand *demand
	share  int64
}

func newCluster(nodes []Node) *cluster {
	sorted := make([]*Node, len(nodes))
	gpus := 0
	for i := range nodes {
		sorted[i] = &nodes[i]
		gpus += len(nodes[i].GPUs)
	}
	slices.SortFunc(sorted, func(a, b *Node) int { return strings.Compare(a.Name, b.Name) })

	c := &cluster{hosts: make([]host, len(nodes))}
	devices := make([]device, 0, gpus)
	kinds := map[GPU]int{}
	for i, node := range sorted {
		first := len(devices)
		for _, gpu := range node.GPUs {
			kind, ok := kinds[gpu]
			if !ok {
				kind = len(c.kinds)
				kinds[gpu], c.kinds = kind, append(c.kinds, gpu)
			}
			devices = append(devices, device{kind: kind, free: unit})
		}
		c.hosts[i] = host{Node: node, index: i, cpus: toUnits(node.CPUs), memory: node.Memory, devices: devices[first:]}
	}
	return c
}

// find returns nil for a node that is not in the cluster.
func (c *cluster) find(name string) *host {
	i, ok := slices.BinarySearchFunc(c.hosts, name, func(h host, name string) int { return strings.Compare(h.Name, name) })
	if !ok {
		return nil
	}
	return &c.hosts[i]
}

// grant is some ranks of one replica on one node.
type grant struct {
	demand  *demand
	replica int
	ranks   []int
	host    int
	// gpus has one entry for each GPU of each rank.
	gpus []int
}

func (c *cluster) take(grants ...grant)    { c.change(grants, 1) }
func (c *cluster) release(grants ...grant) { c.change(grants, -1) }

func (c *cluster) change(grants []grant, sign int) {
	for _, g := range grants {
		h := &c.hosts[g.host]
		h.addRanks(g.demand, sign*len(g.ranks))
		for _, i := range g.gpus {
			h.devices[i].addSeats(g.demand, sign)
		}
	}
}

// addRanks reserves all but the GPUs for n ranks. A negative n gives it back.
func (h *host) addRanks(d *demand, n int) {
	h.ranks += n
	h.cpus -= int64(n) * d.cpus
	h.memory -= int64(n) * d.memory
}

// addSeats reserves n seats, where a seat is one rank's share of one GPU.
func (dev *device) addSeats(d *demand, n int) {
	share := int64(n) * d.shares[dev.kind]
	if d.Colocate == "" {
		dev.free -= share
		return
	}
	before, _ := dev.turnShares(d)
	i := slices.IndexFunc(dev.turns, func(t turn) bool { return t.demand == d })
	if i < 0 {
		i, dev.turns = len(dev.turns), append(dev.turns, turn{demand: d})
	}
	if dev.turns[i].share += share; dev.turns[i].share == 0 {
		dev.turns = slices.Delete(dev.turns, i, i+1)
	}
	after, _ := dev.turnShares(d)
	dev.free -= after - before
}

// turnShares returns what the models that take turns with d reserve of the device, and d's own part.
func (dev *device) turnShares(d *demand) (reserved, own int64) {
	for _, t := range dev.turns {
		if t.demand.run == d.run && t.demand.Colocate == d.Colocate {
			reserved = max(reserved, t.share)
		}
		if t.demand == d {
			own = t.share
		}
	}
	return reserved, own
}

func (h *host) link(a, b int) int {
	if a < len(h.Links) && b < len(h.Links[a]) {
		return h.Links[a][b]
	}
	return 0
}
