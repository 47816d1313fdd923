package flow

import (
	"slices"

	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/metricsreduce"
)

// loop takes each row of a set through turns, at the row's own pace.
type loop struct {
	*planner.Loop
	set *rowSet
	// stages has one for each planned stage of each turn that some row has reached, turn by turn.
	stages []*Stage
	// until is the planned stage that says when a row has ended, or 0.
	until int
	// turnOf is each row's latest turn, and inTurn the rows that are in each.
	turnOf []int
	inTurn [][]int
	// exits has the last stage's cell for the rows that have left.
	exits outcomes
	// homes has, for each model, the replica of each row.
	homes map[string][]int
	done  bool
}

func newLoop(set *rowSet, planned *planner.Loop) *loop {
	l := &loop{Loop: planned, set: set, turnOf: make([]int, set.Len()), homes: map[string][]int{}}
	mayDrop := false
	for i := l.First; i <= l.Last; i++ {
		if mayDrop = mayDrop || set.pass.Stages[i].May(pipefile.DropGroup); set.pass.Stages[i].Until != "" {
			l.until = i
		}
	}
	l.exits = newOutcomes(set.Rows, mayDrop)
	l.addTurn()
	l.inTurn[0] = positionsUpTo(set.Len())
	return l
}

func (l *loop) addTurn() {
	for i := l.First; i <= l.Last; i++ {
		l.stages = append(l.stages, newStage(l.set, i, l, len(l.inTurn)))
	}
	l.inTurn = append(l.inTurn, nil)
}

func (l *loop) stage(index, turn int) *Stage {
	return l.stages[turn*(l.Last-l.First+1)+index-l.First]
}

func (l *loop) advance() error {
	l.done = true
	for turn := 0; turn < len(l.inTurn); turn++ {
		for i := l.First; i <= l.Last; i++ {
			st := l.stage(i, turn)
			if err := st.advance(); err != nil {
				return err
			}
			l.done = l.done && st.done
		}
		remaining := slices.DeleteFunc(l.inTurn[turn], func(position int) bool { return l.moveOn(position, turn) })
		l.inTurn[turn] = remaining
	}
	return nil
}

// moveOn takes a row that has finished its turn to the next, or out of the loop.
func (l *loop) moveOn(position, turn int) (moved bool) {
	switch last := l.stage(l.Last, turn).at(position); {
	case last.pending():
		return false
	case !last.present():
		l.exits.drop(position)
	case turn+1 == l.MaxTurns || l.ended(position):
		l.exits.settle(position, last)
	default:
		if turn+1 == len(l.inTurn) {
			l.addTurn()
		}
		l.turnOf[position], l.inTurn[turn+1] = turn+1, append(l.inTurn[turn+1], position)
	}
	return true
}

func (l *loop) ended(position int) bool {
	return l.until != 0 && l.stage(l.until, l.turnOf[position]).at(position).ended
}

// entering returns whether a row has a turn after the first, as a cell of the turn before.
func (l *loop) entering(position, turn int) cell {
	switch {
	case l.turnOf[position] >= turn:
		return l.stage(l.Last, turn-1).at(position)
	case l.exits.cells[position].pending():
		return cell{}
	}
	return absent
}

func (l *loop) final(index, position int) cell {
	if exit := l.exits.at(position); !exit.present() {
		return exit
	}
	return l.stage(index, l.turnOf[position]).at(position)
}

func (l *loop) report(metrics *metricsreduce.Set) {
	for position, turn := range l.turnOf {
		if !l.exits.at(position).present() {
			continue
		}
		metrics.Mean("turns/mean", float64(turn+1), 1)
		metrics.Max("turns/max", float64(turn+1))
		if l.until != 0 {
			metrics.Mean("turns/unfinished", map[bool]float64{false: 1}[l.ended(position)], 1)
		}
	}
}
