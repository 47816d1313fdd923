package controller

import (
	"fmt"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/head/state"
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

func (st *stage) dropUnfit(position int) {
	if st.pass.unfit == nil {
		st.pass.unfit = make(map[batching.GroupID]bool)
	}
	st.pass.unfit[st.set.Groups[position]] = true
	st.drop(position)
}

// noteUnfit makes an event of the rows that a task's calls have dropped. A stage's first is also a warning.
func (c *Controller) noteUnfit(t *task) {
	st := t.stage
	for _, s := range t.shards {
		dropped := s.result.GetDropped()
		if dropped == nil || st.pass.stuck {
			continue
		}
		positions := make([]int, len(dropped.Rows))
		for i, row := range dropped.Rows {
			positions[i] = s.positions[row]
		}
		st.pass.whyUnfit = fmt.Sprintf("%s drops %s (of %s): %s", st.describe(), st.pass.describe(st.set.rowsAt(positions)), st.pass.Data.Path, dropped.Reason)
		if topic := "unfit " + st.Name; c.warned[topic] {
			c.note(state.EventError, state.Cause{Message: st.pass.whyUnfit})
		} else {
			c.warnOnce(topic, st.pass.whyUnfit)
		}
	}
}

// tallyUnfit adds a pass's unfit prompts to the step's count, and fails the run if they are too many.
func (c *Controller) tallyUnfit(s *step, p *pass) {
	unfit := int64(len(p.unfit))
	if unfit == 0 {
		return
	}
	s.givenUp.Rows += unfit * int64(p.Data.SamplesPerPrompt)
	drawn, sample := p.Data.PromptsPerStep, int64(0)
	if !p.evaluating {
		s.givenUp.Unfit += unfit
		unfit, drawn, sample = s.givenUp.Unfit, p.cursor(), min(unfitSample, c.plan.Steps*p.Data.PromptsPerStep)
		if p.Data.Limit > 0 {
			sample = min(sample, p.Data.Limit)
		}
	}
	if unfit*maxUnfitShare > max(drawn, sample) || unfit == drawn && unfit >= hopelessPrompts {
		message := fmt.Sprintf("%d of %d prompts had to be dropped, and over a quarter is too many. %s", unfit, drawn, p.whyUnfit)
		c.windUp(state.Outcome{State: state.Failed, Invalid: true, Cause: state.Cause{Message: message}})
	}
}
