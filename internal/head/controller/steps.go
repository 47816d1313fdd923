package controller

import (
	"cmp"
	"maps"
	"slices"

	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/controller/flow"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/run/history"
	"github.com/callboard/callboard/internal/run/runfolder"
)

// step is one that is in flight.
type step struct {
	number int64
	own    *flow.Pass
	// passes are its own, and the evaluations before and after it.
	passes []*flow.Pass
	// before is set if the checkpoint that the run has started from holds all of the step but its evaluation.
	before *history.Unevaluated
	// planned means that it is settled whether an evaluation follows.
	planned bool
	// waiting has each stage's tasks in the order to try them. Those that have finished are taken out late.
	waiting map[*flow.Stage][]*task
	// givenUp counts the steps before it too.
	givenUp  history.GivenUp
	skipping op
	// lostEpisodes are those that were given up.
	lostEpisodes []lostRows
	// stored is the bytes of its results so far.
	stored uint64
}

func (c *Controller) newStep(number, cursor int64) *step {
	s := &step{number: number, waiting: map[*flow.Stage][]*task{}}
	if number == c.run.Base.Step {
		s.before = c.run.Base.Standing.Unevaluated
	} else if e := c.plan.Evaluation; e != nil && number == 1 && (e.AtStart || c.plan.OnlyEvaluates()) {
		s.passes, s.planned = append(s.passes, flow.NewEvaluation(c.plan, number, 0)), c.plan.OnlyEvaluates()
	}
	if s.before != nil || c.plan.OnlyEvaluates() {
		s.own = flow.NewFinished(c.plan, number, cursor)
	} else {
		s.own = flow.NewPass(c.plan, number, cursor)
	}
	s.passes = append(s.passes, s.own)
	return s
}

// evaluates reports whether an evaluation follows the step, as far as that is settled.
func (s *step) evaluates() bool { return s.passes[len(s.passes)-1].Evaluating }

func (c *Controller) addEvaluation(s *step) {
	s.passes = append(s.passes, flow.NewEvaluation(c.plan, s.number, s.number))
	c.advancePass(s, s.passes[len(s.passes)-1])
}

// allows keeps the evaluation of a step's weights from competing with the step itself.
func (s *step) allows(p *flow.Pass) bool {
	return !p.Evaluating || p.Version < s.number || s.own.Done()
}

func (s *step) done() bool {
	return !slices.ContainsFunc(s.passes, func(p *flow.Pass) bool { return !p.Done() })
}

// finalStep returns the run's last step, as far as is known: stop_when may end it, or refills use the data up, sooner than planned.
func (c *Controller) finalStep() int64 {
	switch limit := c.plan.Data.Limit; {
	case c.plan.OnlyEvaluates():
		return max(c.run.Base.Step, 1)
	case c.stopsFor != "":
		return max(c.proposed, c.run.Base.Step)
	case limit > 0 && c.run.Cursor >= limit:
		return max(c.run.Step, c.run.Base.Step)
	case limit > 0 && len(c.steps) > 0 && c.steps[len(c.steps)-1].own.Cursor() >= limit:
		return c.steps[len(c.steps)-1].number
	}
	return c.plan.Steps
}

// lastStep returns the step past which no work may begin.
func (c *Controller) lastStep() int64 {
	if c.pauseAt >= 0 {
		return min(c.pauseAt, c.finalStep())
	}
	return c.finalStep()
}

// window returns how many steps may be at work past the last commit. One more than staleness needs lets a commit
// overlap the next step. Where nothing trains, no step waits for weights, so a further one fills the others' pauses.
func (c *Controller) window() int64 {
	if len(c.trainers) == 0 {
		return c.plan.MaxStaleness + 3
	}
	return c.plan.MaxStaleness + 2
}

// advanceSteps keeps the window of steps full, moves their stages along, and commits those that are done.
func (c *Controller) advanceSteps() {
	c.steps = slices.DeleteFunc(c.steps, func(s *step) bool { return s.number <= c.run.Step })
	c.announceCommit()
	c.forgetMisses()
	for i, cursor, givenUp := 0, c.run.Cursor, c.run.GivenUp; i < int(c.window()) && !c.halted; i++ {
		if next := c.run.Step + int64(i) + 1; i == len(c.steps) {
			if next > c.lastStep() {
				return
			}
			c.steps = append(c.steps, c.newStep(next, cursor))
		}
		s := c.steps[i]
		c.advanceStep(s, givenUp)
		if cursor, givenUp = s.own.Cursor(), s.givenUp; !s.own.Drawn() { // steps draw in order
			return
		}
	}
}

func (c *Controller) advanceStep(s *step, before history.GivenUp) {
	for _, p := range s.passes {
		c.advancePass(s, p)
	}
	if c.cluster.WindsUp(c.run) {
		c.tally(s, before)
	}
	if e := c.plan.Evaluation; e != nil && s.own.Drawn() && !s.planned {
		if s.planned = true; s.number == c.finalStep() || e.Follows(s.number) {
			c.addEvaluation(s)
		}
	}
	if !c.mayCommit(s) {
		return
	}
	values := make(map[string]float64)
	for _, p := range s.passes {
		if err := p.AddMetrics(values, c.warnOnce); err != nil {
			c.failRun(history.Cause{Message: err.Error()})
			return
		}
	}
	standing := c.standingAfter(s, values)
	if c.plan.Evaluation != nil && !s.evaluates() && standing.Stops(c.plan.StopWhen) != "" { // it turns out to be the last
		c.addEvaluation(s)
		return
	}
	mistake := cmp.Or(c.expect(bestKey, &standing.Best, s, values), c.expect(stopKey, &standing.Stop, s, values))
	c.noteLostEpisodes(s)
	if c.commit(s, values, standing); mistake != "" {
		c.failForGoal(mistake)
	}
}

func (c *Controller) advancePass(s *step, p *flow.Pass) {
	tasks, err := p.Advance()
	if err != nil {
		c.failRun(history.Cause{Message: err.Error()})
	}
	s.enqueue(tasks, nil)
}

func (c *Controller) mayCommit(s *step) bool {
	isNext := s.number == c.proposed+1 && s.number <= c.lastStep()
	return isNext && s.done() && !c.owesCheckpoint(s.number-1) && !c.halted
}

// unsettled reports whether a task has ended since its pass was last moved along.
func (c *Controller) unsettled() bool {
	return slices.ContainsFunc(c.steps, func(s *step) bool { return slices.ContainsFunc(s.passes, (*flow.Pass).Changed) })
}

// announceCommit lets workers free the results of committed steps.
func (c *Controller) announceCommit() {
	if c.announced == c.run.Step {
		return
	}
	c.announced = c.run.Step
	for _, node := range c.run.Nodes {
		if c.fenced[node] {
			c.send(node, &rpc.Request{Order: &rpc.Request_Committed{Committed: c.run.Step}}, nil)
		}
	}
}

func (c *Controller) commit(s *step, values map[string]float64, standing history.Standing) {
	commit := &state.Commit{Step: s.number, Cursor: s.own.Cursor(), GivenUp: s.givenUp, Timing: c.lap(s, values)}
	if s.before != nil {
		maps.Copy(values, runfolder.Scalars(s.before.Metrics))
	}
	commit.Metrics, standing.Totals = c.metricsLine(s.number, values), c.addToTotals(s)
	if !s.passes[len(s.passes)-1].Done() && s.evaluates() {
		standing.Unevaluated = &history.Unevaluated{Metrics: commit.Metrics, GivenUp: c.givenUpBeforeEvaluation(s)}
	}
	commit.Standing = standing
	c.stand(standing)
	for _, g := range c.groups {
		if g.phase != ready {
			commit.Down = append(commit.Down, g.index)
		}
	}
	c.proposed, c.heaviestStep = s.number, max(c.heaviestStep, s.stored)
	c.propose(state.Command{Commit: commit})
}
