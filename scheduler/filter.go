package scheduler

import (
	"math"
	"strings"
)

func (d *demand) acceptsLabels(h *host) bool {
	for key, want := range d.On {
		if value, ok := h.Labels[key]; !ok || value != want {
			return false
		}
	}
	return true
}

func (d *demand) acceptsModel(gpu GPU) bool {
	return strings.Contains(strings.ToLower(gpu.Model), strings.ToLower(d.Resources.GPUModel))
}

// seats returns how many more seats d can have on a device, and how many of
// those are spare: already reserved by the models that it takes turns with.
func (c *cluster) seats(dev *device, d *demand) (all, spare int) {
	if !d.accepts[dev.kind] || c.keeping && dev.kept || dev.free < 0 {
		return 0, 0
	}
	share := d.shares[dev.kind]
	if d.Colocate == "" {
		return int(dev.free / share), 0
	}
	reserved, own := dev.turnShares(d)
	return int((dev.free + reserved - own) / share), int((reserved - own) / share)
}

// free returns the CPUs and memory of a node that a run may take.
func (c *cluster) free(h *host) (cpus, memory int64) {
	cpus, memory = h.cpus, h.memory
	if c.keeping {
		cpus, memory = cpus-h.keptCPUs, memory-h.keptMemory
	}
	return max(cpus, 0), max(memory, 0)
}

// fit returns how many more ranks of d a node has room for.
func (c *cluster) fit(h *host, d *demand) int {
	n := int64(math.MaxInt32)
	cpus, memory := c.free(h)
	if d.cpus > 0 {
		n = min(n, cpus/d.cpus)
	}
	if d.memory > 0 {
		n = min(n, memory/d.memory)
	}
	if d.seats > 0 && n > 0 {
		seats := 0
		for i := range h.devices {
			all, _ := c.seats(&h.devices[i], d)
			seats += all
		}
		n = min(n, int64(seats/d.seats))
	}
	return int(n)
}

// shortfall is a model that does not fit even by itself.
type shortfall struct {
	// whole tells whether need and room count replicas on one node each, or single ranks.
	whole      bool
	need, room int
}

func (c *cluster) shortfall(d *demand) (shortfall, bool) {
	replicas, ranks := shortfall{whole: true}, shortfall{need: d.missingRanks()}
	for _, g := range d.missing {
		if !d.maySplit(g) {
			replicas.need++
		}
	}
	for _, i := range d.hosts {
		n := c.fit(&c.hosts[i], d)
		replicas.room += n / d.Ranks
		if ranks.room += n; replicas.room >= replicas.need && ranks.room >= ranks.need {
			return shortfall{}, false
		}
	}
	if replicas.room < replicas.need {
		return replicas, true
	}
	return ranks, true
}

// totals is an amount of each resource. Floats cannot overflow on any request.
type totals struct{ gpus, cpus, memory float64 }

// need returns the least that a run's missing ranks take.
func (r *run) need() totals {
	var sum totals
	sets := map[string]float64{}
	for _, g := range r.held {
		// Spare seats may cover all of such a set's need.
		sets[g.demand.Colocate] = math.Inf(1)
	}
	for _, d := range r.demands {
		n := float64(d.missingRanks())
		sum.cpus += n * float64(d.cpus)
		sum.memory += n * float64(d.memory)
		gpus := n * float64(d.gpus())
		if d.Colocate != "" {
			gpus = max(gpus-sets[d.Colocate], 0)
			sets[d.Colocate] += gpus
		}
		sum.gpus += gpus
	}
	return sum
}

// supply returns what is free on the nodes that any of a run's models could use.
func (c *cluster) supply(r *run) totals {
	usable := make([]bool, len(c.hosts))
	for _, d := range r.demands {
		for _, i := range d.hosts {
			usable[i] = usable[i] || !d.reservesNothing()
		}
	}
	var sum totals
	for i, ok := range usable {
		if !ok {
			continue
		}
		h := &c.hosts[i]
		cpus, memory := c.free(h)
		sum.cpus += float64(cpus)
		sum.memory += float64(memory)
		sum.gpus += float64(c.freeGPUs(h))
	}
	return sum
}

func (c *cluster) freeGPUs(h *host) int64 {
	var sum int64
	for i := range h.devices {
		if dev := &h.devices[i]; !c.kinds[dev.kind].Unhealthy && (!c.keeping || !dev.kept) {
			sum += max(dev.free, 0)
		}
	}
	return sum
}

// mayFit is a quick test that no run which fits can fail.
func (c *cluster) mayFit(r *run) bool {
	for _, d := range r.demands {
		if _, short := c.shortfall(d); short {
			return false
		}
	}
	need, supply := r.need(), c.supply(r)
	return need.gpus <= supply.gpus && need.cpus <= supply.cpus && need.memory <= supply.memory
}
