package controller

import (
	"fmt"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/head/state"
)

const (
	// maxLossStreak is how many steps on end may give up most of their rows.
	maxLossStreak = 3
	// A pass with fewer than outagePrompts may lose them all by chance.
	outagePrompts = 4
)

// noteLost records rows that a stage has given up, alone or with their groups.
func (s *rowSet) noteLost(positions []int, wholeGroups bool) {
	if s.lost == nil {
		s.lost = make(map[int]bool)
	}
	groups := make(map[batching.GroupID]bool)
	for _, position := range positions {
		s.lost[position], groups[s.Groups[position]] = true, wholeGroups
	}
	for position, group := range s.Groups {
		if groups[group] {
			s.lost[position] = true
		}
	}
}

// losses is the rows that a pass has given up, and the largest share that they make of the drawn rows or of some stage's new ones.
type losses struct {
	rows  int64
	share float64
}

func (p *pass) losses() (l losses) {
	for _, set := range p.sets {
		if len(set.lost) == 0 {
			continue
		}
		lost, of := 0, 0
		for _, round := range p.sets {
			if round.maker == set.maker {
				lost, of = lost+len(round.lost), of+round.Len()
			}
		}
		l.rows, l.share = l.rows+int64(len(set.lost)), max(l.share, float64(lost)/float64(of))
	}
	return l
}

// tally adds what the step has given up so far to that of the steps before. It fails the
// run as soon as that is too much, which is before an update can learn from those rows.
func (c *Controller) tally(s *step, before state.GivenUp) {
	s.givenUp = state.GivenUp{Rows: before.Rows, Barren: before.Barren}
	for _, p := range s.passes {
		lost := p.losses()
		if s.givenUp.Rows += lost.rows; !p.drawn || lost.share <= 0.5 {
			continue
		}
		what := "step"
		if p.evaluating {
			what = "the evaluation of step"
		} else if s.givenUp.Streak = before.Streak + 1; lost.share == 1 {
			s.givenUp.Barren++
		}
		switch {
		case lost.share == 1 && len(p.draws[0].records) >= outagePrompts:
			c.failForLosses(fmt.Sprintf("all %d rows of %s %d were given up", lost.rows, what, s.number))
		case s.givenUp.Barren == c.finalStep():
			c.failForLosses(fmt.Sprintf("all of the run's %d rows were given up", s.givenUp.Rows))
		case s.givenUp.Streak >= maxLossStreak:
			c.failForLosses(fmt.Sprintf("most rows were given up in each of the steps %d to %d, and %d in the run so far", s.number-maxLossStreak+1, s.number, s.givenUp.Rows))
		}
	}
}

func (c *Controller) failForLosses(what string) {
	c.failRun(state.Cause{Message: what + ", which is more than on_error and on_deadline are for; events.jsonl says why each failed"})
}
