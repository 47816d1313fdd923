package state

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/run/history"
)

const maxDetailBytes = 16 << 10

func (r change) apply(c Command) {
	switch {
	case c.Note != nil:
		r.record(c.Note.Kind, c.Note.Cause)
	case c.End:
		r.end()
	case r.Outcome != nil:
	case c.Decide != nil:
		r.decide(*c.Decide)
	case c.WindUp != nil:
		r.windUp(*c.WindUp)
	case c.Stop:
		r.Stopping = true
	case c.Attempt != r.Attempt:
	case c.Place != nil:
		r.place(c.Place)
	case c.Wait != nil:
		r.wait(c.Wait)
	case c.Commit != nil:
		r.commit(c.Commit)
	case c.Checkpointed != nil:
		r.checkpointed(*c.Checkpointed)
	case c.Damaged != nil:
		r.passOver(*c.Damaged)
	case c.Gone != "":
		r.forget(c.Gone)
	case c.Fault != nil:
		r.fault(c.Fault)
	case c.Move:
		r.move()
	case c.Retired != nil:
		r.moveRetired(c.Retired)
	}
}

func (r change) record(kind string, cause history.Cause) {
	r.LastEvent, cause.Call = r.LastEvent+1, ""
	event := history.Event{Seq: r.LastEvent, Time: r.now, Kind: kind, Step: r.Step, Attempt: r.Attempt, Cause: bounded(cause)}
	r.Events = appendRecent(r.Events, event, recentEvents)
}

func bounded(c history.Cause) history.Cause {
	for _, text := range []*string{&c.Message, &c.Detail} {
		if len(*text) > maxDetailBytes {
			*text = strings.ToValidUTF8((*text)[:maxDetailBytes/2]+"\n[...]\n"+(*text)[len(*text)-maxDetailBytes/2:], "")
		}
	}
	return c
}

func (r change) recordf(kind, format string, args ...any) {
	r.record(kind, history.Cause{Message: fmt.Sprintf(format, args...)})
}

// appendRecent leaves the old slice's elements as they are, since earlier states share them.
func appendRecent[T any](recent []T, next T, limit int) []T {
	return append(slices.Clip(recent[max(len(recent)+1-limit, 0):]), next)
}

func (r change) place(place *Place) {
	for index, slots := range place.Slots {
		if r.Ending != nil || len(r.Groups[index].Slots) > 0 || slices.ContainsFunc(slots, func(slot Slot) bool { return !r.state.usable(slot) }) {
			return // decided on a cluster that has changed since, so the scheduler will look again
		}
	}
	var places []string
	for _, index := range slices.Sorted(maps.Keys(place.Slots)) {
		group := &r.Groups[index]
		group.Slots = place.Slots[index]
		var nodes []string
		for _, slot := range group.Slots {
			if !slices.Contains(r.Nodes, slot.Node) {
				r.Nodes = append(slices.Clip(r.Nodes), slot.Node)
			}
			nodes = append(nodes, slot.Node)
		}
		places = append(places, r.Name(group)+" on "+strings.Join(slices.Compact(nodes), ", "))
	}
	r.Waiting = ""
	r.recordf(history.EventPlaced, "%s", strings.Join(places, "; "))
}

func (s *State) usable(slot Slot) bool {
	node := s.Nodes[slot.Node]
	return node != nil && node.State == Ready &&
		!slices.ContainsFunc(slot.GPUs, func(index int) bool { return index >= len(node.GPUs) || node.GPUs[index].Unhealthy != "" })
}

func (r change) wait(wait *Wait) {
	if wait.Reason != r.Waiting {
		r.Waiting = wait.Reason
		r.recordf(history.EventWaiting, "%s", wait.Reason)
	}
	if wait.Yield && r.Ending == nil && slices.ContainsFunc(r.Groups, func(g Group) bool { return len(g.Slots) > 0 }) {
		r.unplace(func(Slot) bool { return true })
	}
}

func (r change) commit(commit *Commit) {
	if commit.Step != r.Step+1 {
		return
	}
	r.Step, r.Cursor, r.Metrics = commit.Step, commit.Cursor, appendRecent(r.Metrics, commit.Metrics, history.RecentSteps)
	r.GivenUp, r.Standing = commit.GivenUp, commit.Standing
	if commit.Timing != nil {
		r.Timings, r.Spent = appendRecent(r.Timings, commit.Timing, recentTimings), r.Spent.With(commit.Timing)
	}
	if r.Step <= r.Furthest {
		return
	}
	r.Furthest, r.Failures = r.Step, Failures{}
	for i := range r.Groups {
		if r.Groups[i].Failures.First != nil && !slices.Contains(commit.Down, i) {
			r.Groups[i].Failures = Failures{}
		}
	}
}

func (r change) checkpointed(saved history.Checkpoint) {
	if saved.Step <= r.Saved() {
		return
	}
	all, room := append(slices.Clone(r.Checkpoints), saved), max(r.Spec.Plan.Checkpoint.Keep, 1)
	r.Checkpoints = nil
	for _, c := range slices.Backward(all) {
		if !c.OnlyBest {
			room--
		}
		if !c.OnlyBest && room >= 0 || c.Step == saved.Standing.Best.Step || c.Step == saved.Standing.Former.Step {
			r.Checkpoints = slices.Insert(r.Checkpoints, 0, c)
		}
	}
	r.recordf(history.EventCheckpoint, "saved checkpoints/%s", saved.Name)
}

// passOver goes back to the checkpoint before a damaged one. A run that has begun from another's has no set-up to go back to.
func (r change) passOver(damage history.Cause) {
	r.Checkpoints = slices.DeleteFunc(slices.Clone(r.Checkpoints), func(saved history.Checkpoint) bool { return saved.Name == r.Base.Name })
	if len(r.Checkpoints) == 0 && r.Spec.From != "" {
		why, _, _ := strings.Cut(damage.Message, "; ")
		r.decide(history.Outcome{State: history.Failed, Invalid: true, Cause: history.Cause{Message: fmt.Sprintf("%s; it is from %s, so choose another step of that run", why, r.Spec.From)}})
		return
	}
	r.record(history.EventWarning, damage)
	r.rollBack()
}

func (r change) forget(name string) {
	if at := slices.IndexFunc(r.Checkpoints, func(saved history.Checkpoint) bool { return saved.Name == name }); at >= 0 {
		r.Checkpoints, r.Resaves = slices.Delete(slices.Clone(r.Checkpoints), at, at+1), r.Resaves+1
		r.recordf(history.EventWarning, "checkpoints/%s has been removed", name)
	}
}
