package controller

import (
	"fmt"

	"github.com/callboard/callboard/internal/run/history"
)

// maxLossStreak is how many steps, or evaluations, on end fail a run by giving up most of their rows.
const maxLossStreak = 3

// tally adds what the step has given up so far to that of the steps before. It fails the
// run as soon as that is too much, which is before an update can learn from those rows.
func (c *Controller) tally(s *step, before history.GivenUp) {
	if s.givenUp = before; s.before == nil {
		s.givenUp.Streak = 0
	}
	for _, p := range s.passes {
		lost := p.Losses()
		c.tallyUnfit(s, p, lost)
		rows, share := lost.Rows, lost.Share
		s.givenUp.Rows += rows
		switch {
		case p.Drawn() && share > 0.5 && p.Evaluating:
			s.givenUp.Evaluations++
		case p.Drawn() && share > 0.5:
			s.givenUp.Streak = before.Streak + 1
		case p.Done() && p.Evaluating:
			s.givenUp.Evaluations = 0
			continue
		default:
			continue
		}
		if share == 1 && !p.Evaluating {
			s.givenUp.Barren++
		}
		switch total := s.givenUp.Rows; {
		case share == 1 && p.Evaluating:
			c.failForLosses(fmt.Sprintf("all %d rows of the evaluation of step %d were given up", rows, s.number))
		case share == 1 && lost.Prompts > 1: // a lone prompt may just be a bad one
			c.failForLosses(fmt.Sprintf("all %d rows of step %d were given up", rows, s.number))
		case s.givenUp.Barren == c.finalStep():
			c.failForLosses(fmt.Sprintf("all of the run's %d rows were given up", total))
		case s.givenUp.Streak >= maxLossStreak:
			c.failForLosses(fmt.Sprintf("most rows were given up in each of the steps %d to %d, and %d in the run so far", s.number-maxLossStreak+1, s.number, total))
		case p.Evaluating && s.givenUp.Evaluations >= maxLossStreak:
			c.failForLosses(fmt.Sprintf("most rows were given up in each of the last %d evaluations, and %d in the run so far", maxLossStreak, total))
		}
	}
}

// givenUpBeforeEvaluation is for a step that is cut short, whose evaluation will be made again.
func (c *Controller) givenUpBeforeEvaluation(s *step) history.GivenUp {
	earlier := *s
	earlier.passes = s.passes[:len(s.passes)-1]
	if c.tally(&earlier, c.run.GivenUp); !earlier.done() {
		earlier.givenUp.CutShort = s.number
	}
	return earlier.givenUp
}

func (c *Controller) failForLosses(what string) {
	c.failRun(history.Cause{Message: what + ", which is more than on_error and on_deadline are for; events.jsonl says why each failed"})
}
