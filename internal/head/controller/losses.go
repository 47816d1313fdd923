package controller

import (
	"fmt"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/head/state"
)

// maxLossStreak is how many steps, or evaluations, on end fail a run by giving up most of their rows.
const maxLossStreak = 3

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

// losses returns how many rows a pass has given up, and what share of its work that is. Those lost before a stage that expands take their offspring along.
func (p *pass) losses() (rows int64, share float64) {
	kept := 1.0
	for maker := range p.Stages {
		lost, of := 0, 0
		for _, set := range p.sets {
			if set.maker == maker {
				lost, of = lost+len(set.lost), of+set.Len()
			}
		}
		rows, kept = rows+int64(lost), kept*(1-float64(lost)/float64(max(of, 1)))
	}
	return rows, 1 - kept
}

// tally adds what the step has given up so far to that of the steps before. It fails the
// run as soon as that is too much, which is before an update can learn from those rows.
func (c *Controller) tally(s *step, before state.GivenUp) {
	s.givenUp = before
	s.givenUp.Streak = 0
	for _, p := range s.passes {
		c.tallyUnfit(s, p)
		rows, share := p.losses()
		s.givenUp.Rows += rows
		switch {
		case p.drawn && share > 0.5 && p.evaluating:
			s.givenUp.Evaluations++
		case p.drawn && share > 0.5:
			s.givenUp.Streak = before.Streak + 1
		case p.done && p.evaluating:
			s.givenUp.Evaluations = 0
			continue
		default:
			continue
		}
		if share == 1 && !p.evaluating {
			s.givenUp.Barren++
		}
		switch total := s.givenUp.Rows; {
		case share == 1 && p.evaluating:
			c.failForLosses(fmt.Sprintf("all %d rows of the evaluation of step %d were given up", rows, s.number))
		case share == 1 && len(p.draws[0].records) > 1: // a lone prompt may just be a bad one
			c.failForLosses(fmt.Sprintf("all %d rows of step %d were given up", rows, s.number))
		case s.givenUp.Barren == c.finalStep():
			c.failForLosses(fmt.Sprintf("all of the run's %d rows were given up", total))
		case s.givenUp.Streak >= maxLossStreak:
			c.failForLosses(fmt.Sprintf("most rows were given up in each of the steps %d to %d, and %d in the run so far", s.number-maxLossStreak+1, s.number, total))
		case p.evaluating && s.givenUp.Evaluations >= maxLossStreak:
			c.failForLosses(fmt.Sprintf("most rows were given up in each of the last %d evaluations, and %d in the run so far", maxLossStreak, total))
		}
	}
}

func (c *Controller) failForLosses(what string) {
	c.failRun(state.Cause{Message: what + ", which is more than on_error and on_deadline are for; events.jsonl says why each failed"})
}
