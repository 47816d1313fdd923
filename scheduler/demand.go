package scheduler

import (
	"cmp"
	"math"
	"slices"
	"strings"
)

// run is a request with its places matched to the cluster.
type run struct {
	*Request
	decision *Decision
	// demands has the models that lack places, and held the places that are in the cluster.
	demands []*demand
	held    []grant
}

// demand is one model's need, in the cluster's units.
type demand struct {
	Model
	run          *run
	cpus, memory int64
	// seats is how many GPUs a rank takes. By the kind of GPU, shares is how
	// much of each it takes, and accepts is whether the kind will do.
	seats   int
	shares  []int64
	accepts []bool
	missing []gang

	// survey sets the rest.

	// hosts lists the nodes that could hold a part of the model when empty.
	hosts []int
	// mostPerHost is how many ranks the largest of them could hold.
	mostPerHost int
}

// gang is the ranks of one replica that lack a place.
type gang struct {
	replica int
	ranks   []int
	// beside lists the nodes that hold the replica's other ranks.
	beside []int
}

func newRun(c *cluster, request *Request, decision *Decision) *run {
	r := &run{Request: request, decision: decision}
	placed := map[string][]*Slot{}
	for i, slot := range request.Placed {
		placed[slot.Model] = append(placed[slot.Model], &request.Placed[i])
	}
	byName := func(a, b Model) int { return strings.Compare(a.Name, b.Name) }
	for _, m := range slices.SortedFunc(slices.Values(request.Models), byName) {
		d := newDemand(c, r, m)
		d.account(c, placed[m.Name])
		if len(d.missing) > 0 {
			r.demands = append(r.demands, d)
		}
	}
	return r
}

func newDemand(c *cluster, r *run, m Model) *demand {
	m.Replicas, m.Ranks = max(m.Replicas, 1), max(m.Ranks, 1)
	want := m.Resources
	gpus := toUnits(want.GPUs)
	d := &demand{Model: m, run: r, cpus: toUnits(want.CPUs), memory: max(want.Memory, 0), seats: int((gpus + unit - 1) / unit)}
	for _, kind := range c.kinds {
		share := min(gpus, unit)
		if want.GPUMemory > 0 && kind.Memory >= want.GPUMemory {
			share = max(share, int64(math.Ceil(float64(want.GPUMemory)*unit/float64(kind.Memory))))
		}
		d.shares = append(d.shares, min(share, unit))
		d.accepts = append(d.accepts, d.seats > 0 && !kind.Unhealthy && d.acceptsModel(kind) && kind.Memory >= want.GPUMemory)
	}
	return d
}

// account sorts the model's ranks into those that hold a place and those that lack one.
func (d *demand) account(c *cluster, placed []*Slot) {
	ranks := make([]int, d.Ranks)
	for i := range ranks {
		ranks[i] = i
	}
	slices.SortFunc(placed, func(a, b *Slot) int { return cmp.Or(cmp.Compare(a.Replica, b.Replica), cmp.Compare(a.Rank, b.Rank)) })
	kept := make([]int, d.Replicas)
	beside := map[int][]int{}
	has := make([]bool, d.Replicas*d.Ranks)
	for _, slot := range placed {
		if slot.Replica < 0 || slot.Replica >= d.Replicas || slot.Rank < 0 || slot.Rank >= d.Ranks || has[slot.Replica*d.Ranks+slot.Rank] {
			continue
		}
		has[slot.Replica*d.Ranks+slot.Rank] = true
		kept[slot.Replica]++
		if h := c.find(slot.Node); h != nil {
			gpus := slices.DeleteFunc(slices.Clone(slot.GPUs), func(i int) bool { return i < 0 || i >= len(h.devices) })
			d.run.held = append(d.run.held, grant{demand: d, replica: slot.Replica, ranks: ranks[slot.Rank : slot.Rank+1], host: h.index, gpus: gpus})
			if d.Ranks > 1 {
				beside[slot.Replica] = append(beside[slot.Replica], h.index)
			}
		}
	}
	for replica, n := range kept {
		switch n {
		case d.Ranks:
		case 0:
			d.missing = append(d.missing, gang{replica: replica, ranks: ranks})
		default:
			lacking := slices.DeleteFunc(slices.Clone(ranks), func(rank int) bool { return has[replica*d.Ranks+rank] })
			d.missing = append(d.missing, gang{replica: replica, ranks: lacking, beside: slices.Compact(beside[replica])})
		}
	}
}

// survey finds where the model could go if the cluster were empty.
func (d *demand) survey(empty *cluster) {
	d.hosts = make([]int, 0, len(empty.hosts))
	for i := range empty.hosts {
		if h := &empty.hosts[i]; d.acceptsLabels(h) {
			if n := empty.fit(h, d); n > 0 {
				d.hosts, d.mostPerHost = append(d.hosts, i), max(d.mostPerHost, n)
			}
		}
	}
	if !slices.ContainsFunc(d.missing, d.maySplit) {
		d.hosts = slices.DeleteFunc(d.hosts, func(i int) bool { return empty.fit(&empty.hosts[i], d) < d.Ranks })
	}
}

// maySplit reports whether a gang's ranks may go on different nodes.
func (d *demand) maySplit(g gang) bool { return d.Ranks > d.mostPerHost || len(g.ranks) < d.Ranks }

func (d *demand) reservesNothing() bool { return d.seats == 0 && d.cpus == 0 && d.memory == 0 }

func (d *demand) sharesGPUs() bool { return d.seats == 1 && d.Resources.GPUs < 1 }

// gpus is the least that one rank takes of all its GPUs together.
func (d *demand) gpus() int64 {
	if d.sharesGPUs() {
		return toUnits(d.Resources.GPUs)
	}
	return int64(d.seats) * unit
}

func (d *demand) missingRanks() int {
	n := 0
	for _, g := range d.missing {
		n += len(g.ranks)
	}
	return n
}
