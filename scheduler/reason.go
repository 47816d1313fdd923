package scheduler

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

// whyNever explains a run that does not fit a cluster that holds no other run.
func (c *cluster) whyNever(r *run) string {
	if len(c.hosts) == 0 {
		return "the cluster has no workers"
	}
	var reason string
	if i := slices.IndexFunc(r.demands, func(d *demand) bool { return len(d.hosts) == 0 }); i >= 0 {
		reason = c.whyNoNode(r.demands[i])
	} else {
		reason = c.whyNoRoom(r, false)
	}
	if n := c.unhealthyGPUs(); n > 0 && slices.ContainsFunc(r.demands, func(d *demand) bool { return d.seats > 0 }) {
		reason += fmt.Sprintf(" (the cluster has %s)", count(float64(n), "unhealthy GPU"))
	}
	return reason
}

func (s *pass) whyWaiting(r *run) string {
	wanted := r.wants(len(s.now.hosts))
	var ahead, holders []string
	for _, other := range s.waiting {
		if other.wantsAnyOf(wanted) {
			ahead = append(ahead, other.Run)
		}
	}
	if len(ahead) > 0 && s.now.fits(r) {
		return fmt.Sprintf("it fits now, but what it needs is kept for %s, ahead of it in the queue", list(ahead))
	}
	for _, other := range s.runs {
		if other != r && other.holdsAnyOf(wanted) {
			holders = append(holders, other.Run)
		}
	}
	reason := s.now.whyNoRoom(r, true)
	if len(holders) > 0 {
		reason += "; the rest is held by " + list(holders)
	}
	if len(ahead) > 0 {
		reason += "; it is behind " + list(ahead) + " in the queue"
	}
	return reason
}

// whyNoNode names the filter that leaves no node for even one rank.
func (c *cluster) whyNoNode(d *demand) string {
	var matching, mostGPUs int
	var mostCPUs float64
	var mostMemory int64
	kinds := map[int]bool{}
	for i := range c.hosts {
		h := &c.hosts[i]
		if !d.acceptsLabels(h) {
			continue
		}
		gpus := 0
		for _, dev := range h.devices {
			kinds[dev.kind] = true
			if d.accepts[dev.kind] {
				gpus++
			}
		}
		matching, mostGPUs = matching+1, max(mostGPUs, gpus)
		mostCPUs, mostMemory = max(mostCPUs, h.CPUs), max(mostMemory, h.Memory)
	}
	want, node := d.Resources, "node"+d.labelled()
	switch {
	case matching == 0:
		return fmt.Sprintf("%s needs a %s; there is none", d.Name, node)
	case d.seats > 0 && len(c.kinds) == 0:
		return d.Name + " needs GPUs, and the cluster has none; to try the placement without them, use --simulate-gpus"
	case d.seats > 0 && mostGPUs == 0:
		return c.whyNoGPU(d, kinds)
	case d.seats > mostGPUs:
		return fmt.Sprintf("%s needs %s on one %s; the largest has %d", d.Name, d.describeGPUs(), node, mostGPUs)
	case d.cpus > toUnits(mostCPUs):
		return fmt.Sprintf("%s needs %s on one %s; the largest has %s", d.Name, count(want.CPUs, "CPU"), node, number(mostCPUs))
	case d.memory > mostMemory:
		return fmt.Sprintf("%s needs %s of memory on one %s; the largest has %s", d.Name, size(float64(d.memory)), node, size(float64(mostMemory)))
	}
	return fmt.Sprintf("%s needs %s on one %s; none has all of that", d.Name, d.describeRank(), node)
}

// whyNoGPU explains why none of the given kinds of GPU will do.
func (c *cluster) whyNoGPU(d *demand, kinds map[int]bool) string {
	models := map[string]bool{}
	mostMemory := int64(-1)
	for kind := range kinds {
		if gpu := c.kinds[kind]; !gpu.Unhealthy {
			models[gpu.Model] = true
			if d.acceptsModel(gpu) {
				mostMemory = max(mostMemory, gpu.Memory)
			}
		}
	}
	need := fmt.Sprintf("%s needs %s on one node%s", d.Name, d.describeGPUs(), d.labelled())
	switch {
	case len(models) == 0:
		return need + "; none has a GPU"
	case mostMemory < 0:
		return need + "; the GPUs there are " + list(slices.Sorted(maps.Keys(models)))
	}
	return need + "; the largest GPU has " + size(float64(mostMemory))
}

// whyNoRoom explains a run whose ranks each have a node, but not all at once.
// busy says that other runs hold a part of the cluster.
func (c *cluster) whyNoRoom(r *run, busy bool) string {
	var now, state string
	if busy {
		now, state = " now", " free"
	}
	var names []string
	for _, d := range r.demands {
		if short, ok := c.shortfall(d); ok {
			return d.describeShortfall(short) + now
		}
		if !d.reservesNothing() {
			names = append(names, d.Name)
		}
	}
	need, supply := r.need(), c.supply(r)
	together := func(need, supply string) string {
		return fmt.Sprintf("%s need %s together; the nodes they can use have %s%s", list(names), need, supply, state)
	}
	switch {
	case need.gpus > supply.gpus:
		return together(count(need.gpus/unit, "GPU"), number(supply.gpus/unit))
	case need.cpus > supply.cpus:
		return together(count(need.cpus/unit, "CPU"), number(supply.cpus/unit))
	case need.memory > supply.memory:
		return together(size(need.memory)+" of memory", size(supply.memory))
	}
	return fmt.Sprintf("%s each fit alone, but no way was found to fit them together into what the nodes have%s", list(names), state)
}

func (d *demand) describeShortfall(short shortfall) string {
	what := fmt.Sprintf("%s of %s", count(float64(short.need), "rank"), d.describeRank())
	switch {
	case short.whole && d.Ranks == 1:
		what = fmt.Sprintf("%s of %s", count(float64(short.need), "replica"), d.describeRank())
	case short.whole:
		what = fmt.Sprintf("%s with %d ranks of %s on one node", count(float64(short.need), "replica"), d.Ranks, d.describeRank())
	}
	room := "none"
	if short.room > 0 {
		room = strconv.Itoa(short.room)
	}
	return fmt.Sprintf("%s needs %s; the nodes%s have room for %s", d.Name, what, d.labelled(), room)
}

func (d *demand) describeRank() string {
	var parts []string
	if d.seats > 0 {
		parts = append(parts, d.describeGPUs())
	}
	if d.cpus > 0 {
		parts = append(parts, count(d.Resources.CPUs, "CPU"))
	}
	if d.memory > 0 {
		parts = append(parts, size(float64(d.memory))+" of memory")
	}
	return list(parts)
}

func (d *demand) describeGPUs() string {
	text := count(float64(d.gpus())/unit, strings.TrimSpace(d.Resources.GPUModel+" GPU"))
	if d.Resources.GPUMemory > 0 {
		text += " with " + size(float64(d.Resources.GPUMemory))
	}
	return text
}

func (d *demand) labelled() string {
	var labels []string
	for _, key := range slices.Sorted(maps.Keys(d.On)) {
		labels = append(labels, key+"="+d.On[key])
	}
	if len(labels) == 0 {
		return ""
	}
	return " labelled " + list(labels)
}

func (c *cluster) unhealthyGPUs() int {
	n := 0
	for i := range c.hosts {
		for _, gpu := range c.hosts[i].GPUs {
			if gpu.Unhealthy {
				n++
			}
		}
	}
	return n
}

func number(n float64) string { return strconv.FormatFloat(math.Round(n*1000)/1000, 'f', -1, 64) }

func count(n float64, noun string) string {
	if n > 1 {
		noun += "s"
	}
	return number(n) + " " + noun
}

func size(bytes float64) string {
	units := []string{"bytes", "KiB", "MiB", "GiB", "TiB"}
	for bytes >= 1024 && len(units) > 1 {
		bytes, units = bytes/1024, units[1:]
	}
	return number(math.Round(bytes*100)/100) + " " + units[0]
}

// list joins names as in a sentence, and counts those past the first few.
func list(names []string) string {
	const most = 5
	switch last := len(names) - 1; {
	case last < 1:
		return strings.Join(names, "")
	case last >= most:
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most-1], ", "), len(names)-most+1)
	default:
		return strings.Join(names[:last], ", ") + " and " + names[last]
	}
}
