package controller

import (
	"fmt"

	"github.com/callboard/callboard/internal/head/controller/flow"
	"github.com/callboard/callboard/internal/run/history"
)

// A method may drop a row that it cannot take, such as a prompt that is too long. That follows from
// the data, so such prompts are judged by their share of the whole run, and not by a step's luck.
const (
	// A run fails once over one prompt in maxUnfitShare is unfit. It counts as having drawn at least unfitSample, if it ever will.
	maxUnfitShare = 4
	unfitSample   = 64
	// hopelessPrompts is how many fail a run that has had no other.
	hopelessPrompts = 4
)

// noteUnfit makes events of the rows that a stage's calls have dropped. Its first is a warning.
func (c *Controller) noteUnfit(st *flow.Stage, drops []string) {
	for _, message := range drops {
		if topic := "unfit " + st.Name; c.warned[topic] {
			c.note(history.EventError, history.Cause{Message: message})
		} else {
			c.warnOnce(topic, message)
		}
	}
}

// tallyUnfit adds a pass's unfit prompts to the step's count, and fails the run if they are too many.
func (c *Controller) tallyUnfit(s *step, p *flow.Pass, lost flow.Losses) {
	unfit := lost.Unfit
	if unfit == 0 {
		return
	}
	s.givenUp.Rows += unfit * int64(p.Data.SamplesPerPrompt)
	drawn, sample := p.Data.PromptsPerStep, int64(0)
	if !p.Evaluating {
		s.givenUp.Unfit += unfit
		unfit, drawn, sample = s.givenUp.Unfit, p.Cursor(), min(unfitSample, c.plan.Steps*p.Data.PromptsPerStep)
		if p.Data.Limit > 0 {
			sample = min(sample, p.Data.Limit)
		}
	}
	if unfit*maxUnfitShare > max(drawn, sample) || unfit == drawn && unfit >= hopelessPrompts {
		message := fmt.Sprintf("%d of %d prompts had to be dropped, and over a quarter is too many. %s", unfit, drawn, lost.WhyUnfit)
		c.windUp(history.Outcome{State: history.Failed, Invalid: true, Cause: history.Cause{Message: message}})
	}
}
