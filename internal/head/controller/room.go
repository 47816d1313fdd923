package controller

import (
	"fmt"
	"maps"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/callboard/callboard/internal/run/history"
)

// largeWeights take far longer to publish than a commit takes.
const largeWeights = 64 << 20

// storesHaveRoom reports whether a version of the weights may be published now. Unless the stores could hold all
// that running ahead of the commits might add, it waits for the commit that frees an older version.
// So whether the weights fit does not depend on how long a commit takes.
func (c *Controller) storesHaveRoom(version int64) bool {
	weights, roomy := int64(0), true
	for _, t := range c.trainers {
		weights, roomy = weights+t.size, roomy && (t.size > 0 || !t.publishes)
	}
	for _, size := range c.storeSize { // half is left for rounding and for batches
		roomy = roomy && weights*(c.plan.MaxStaleness+1+c.window()) <= size/2
	}
	// Once only its commit is missing, a step holds up nothing that is worth room for a second large model.
	if weights >= largeWeights && slices.ContainsFunc(c.steps, func(s *step) bool { return s.number == version && s.done() }) {
		roomy = false
	}
	evaluated := slices.ContainsFunc(c.steps, func(s *step) bool {
		return s.number == version && (!s.planned || s.evaluates())
	})
	return roomy || version <= c.run.Step || version == c.run.Step+1 && evaluated && c.plan.Evaluation != nil
}

// storesHaveRoomFor reports whether a step may work now. The further one of a run that does not train
// only gains a little speed, so it waits unless finished steps have shown that it fits many times over.
func (c *Controller) storesHaveRoomFor(s *step) bool {
	const margin = 16
	roomy := c.heaviestStep > 0
	for _, size := range c.storeSize {
		roomy = roomy && c.heaviestStep <= uint64(size/margin)
	}
	return roomy || s.number <= c.run.Step+c.plan.MaxStaleness+2
}

// measure notes the size of a trainer's weights, and fails the run at once if a store could never hold enough versions.
func (c *Controller) measure(t *trainer, p *publication) {
	if t.size > 0 {
		return
	}
	onNode := make(map[string]int64)
	for _, frame := range p.frames {
		onNode[frame.GetSegment().GetNode()] += int64(frame.Size)
		t.size += int64(frame.Size)
	}
	t.size = max(t.size, 1)
	for _, g := range c.groups {
		for _, slot := range g.slots {
			if g.model.WeightsFrom == t.model.Name && !g.model.OwnChannel {
				onNode[slot.Node] = t.size
			}
		}
	}
	versions := c.plan.WeightVersions()
	for _, node := range slices.Sorted(maps.Keys(onNode)) {
		if need, size := onNode[node]*versions, c.storeSize[node]; size > 0 && need > size {
			c.windUp(history.Outcome{State: history.Failed, Cause: history.Cause{Message: fmt.Sprintf(
				"the store on %s is too small: it has %s, and must hold %d versions of %s's weights, of %s each; raise --store-size, or lower max_staleness (an evaluation adds a version)",
				node, humanize.IBytes(uint64(size)), versions, t.model.Name, humanize.IBytes(uint64(onNode[node])))}})
		}
	}
}
