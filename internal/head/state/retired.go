package state

import "github.com/callboard/callboard/internal/run/history"

// moveRetired sends a driver's groups back to the scheduler. No budget pays for that.
func (r change) moveRetired(retired []FailedGroup) {
	moved := false
	for _, each := range retired {
		if group := &r.Groups[each.Index]; group.Generation == each.Generation {
			r.recordf(history.EventMoved, "%s leaves a draining worker", r.Name(group))
			group.Slots, group.Generation, moved = nil, group.Generation+1, true
		}
	}
	if moved {
		r.Recoveries++
		r.state.Layout++
	}
}
