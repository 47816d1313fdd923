// Package flow takes rows through a plan's stages. A [Pass] hands out a [Task] for each call whose inputs
// exist, and is told what came of it. Which rows share a task follows from the data and the plan, whatever
// the order of those answers. It knows nothing of workers, retries or time.
package flow

import (
	"fmt"
	"slices"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/metricsreduce"
)

// Pass takes prompts through a flow: a step's own, or those of one evaluation.
type Pass struct {
	*planner.Flow
	plan *planner.Plan
	Step int64
	// An evaluation uses the weights after step Version, and its metrics start with prefix.
	Evaluating bool
	Version    int64
	prefix     string
	// Metrics are set by [Pass.AddMetrics].
	Metrics *metricsreduce.Set

	// draws has one entry for each round, and reads the stages that fetch them.
	draws []draw
	reads []*Stage
	// kept gathers what the stage that refills has let through, over all rounds.
	kept  *rowSet
	drawn bool
	// sets are in the order of their making, which timing does not change.
	sets []*rowSet
	// fresh are the tasks that Advance has not returned yet.
	fresh                    []*Task
	changed, done, abandoned bool
	// unfit has the prompts that a method has dropped, and whyUnfit the last reason that one gave.
	unfit    map[batching.GroupID]bool
	whyUnfit string
}

// NewPass returns a step's own pass, which draws the prompts that follow cursor.
func NewPass(plan *planner.Plan, step, cursor int64) *Pass {
	p := &Pass{Flow: &plan.Flow, plan: plan, Step: step, drawn: plan.Refiller() == 0}
	if !p.drawn {
		p.kept = &rowSet{pass: p, maker: plan.Refiller()}
	}
	p.beginRound(drawPrompts(plan, cursor, plan.Data.PromptsPerStep))
	return p
}

// NewFinished stands in for a step's own pass where there is none to make. It has no rows and no metrics.
func NewFinished(plan *planner.Plan, step, cursor int64) *Pass {
	return &Pass{Flow: &plan.Flow, plan: plan, Step: step, draws: []draw{{cursor: cursor}}, drawn: true, done: true}
}

// NewEvaluation returns the pass over the held-out prompts, before a step or after it.
func NewEvaluation(plan *planner.Plan, step, version int64) *Pass {
	p := &Pass{Flow: &plan.Evaluation.Flow, plan: plan, Step: step, Evaluating: true, Version: version, prefix: pipefile.EvaluationMetrics, drawn: true}
	if version < step {
		p.prefix = pipefile.BaselineMetrics
	}
	p.beginRound(drawHeldOut(plan))
	return p
}

// Drawn reports whether it will draw no more prompts.
func (p *Pass) Drawn() bool { return p.drawn }

// Done reports whether every row has been through every stage.
func (p *Pass) Done() bool { return p.done }

// Changed reports whether a task has ended since the last [Pass.Advance].
func (p *Pass) Changed() bool { return p.changed }

// Abandon lets nothing more come of the pass. One whose results make no sense abandons itself.
func (p *Pass) Abandon() { p.abandoned = true }

func (p *Pass) beginRound(d draw) {
	p.reads = append(p.reads, newReadStage(p, d, len(p.draws)))
	p.draws = append(p.draws, d)
}

// Cursor counts the prompts that the run has drawn, this step's so far included.
func (p *Pass) Cursor() int64 { return p.draws[len(p.draws)-1].cursor }

// Advance moves every stage along as far as the finished tasks allow, and returns the new tasks.
func (p *Pass) Advance() (tasks []*Task, err error) {
	if p.changed && !p.abandoned {
		err = p.advance()
		p.abandoned = err != nil
	}
	tasks, p.fresh, p.changed = p.fresh, nil, false
	return tasks, err
}

func (p *Pass) advance() error {
	if read := p.reads[len(p.reads)-1]; !read.done && read.unfinished == 0 {
		read.done = true
		p.open(read.sampled(p.draws[read.iteration]))
	}
	for moved := 0; moved < len(p.sets); { // a stage that expands adds one
		if err := p.sets[moved].advance(); err != nil {
			return err
		}
		moved++
	}
	p.done = p.drawn && len(p.sets) > 0 && !slices.ContainsFunc(p.sets, func(set *rowSet) bool { return !set.done })
	return nil
}

// open lets the stages begin on new rows, unless more rounds are to add to them.
func (p *Pass) open(set *rowSet) {
	if p.kept != nil && set.maker == p.kept.maker {
		p.kept.append(set)
		missing := p.Data.PromptsPerStep - int64(len(p.kept.ByGroup()))
		if next := drawPrompts(p.plan, p.Cursor(), missing); len(next.records) > 0 && len(p.draws) <= p.Stages[set.maker].RefillRounds {
			p.beginRound(next)
			return
		}
		p.drawn, set = true, p.kept
	}
	set.addStages()
	p.sets = append(p.sets, set)
}

// Waiting yields the stages that have unfinished tasks, the earliest first.
func (p *Pass) Waiting(yield func(*Stage) bool) {
	for st := range p.stages {
		if p.done || p.abandoned || st.unfinished > 0 && !yield(st) {
			return
		}
	}
}

// stages yields those that exist so far, in an order that timing does not change.
func (p *Pass) stages(yield func(*Stage) bool) {
	for _, read := range p.reads {
		if !yield(read) {
			return
		}
	}
	for _, set := range p.sets {
		for st := range set.stages {
			if !yield(st) {
				return
			}
		}
	}
}

// Finished reports whether a planned stage has had all of its rounds and turns.
func (p *Pass) Finished(index int) bool {
	if p.done || index == 0 {
		return p.done || p.drawn && p.reads[len(p.reads)-1].done
	}
	sets := 0
	for _, set := range p.sets {
		if set.maker == p.Stages[index].RowsOf {
			if sets++; !set.finished(index) {
				return false
			}
		}
	}
	return p.drawn && sets > 0
}

// Needs reports whether a stage on a model that matches is still to finish.
func (p *Pass) Needs(matches func(*planner.Model) bool) bool {
	for i := range p.Stages {
		if !p.done && matches(p.plan.Model(p.Stages[i].Sampler())) && !p.Finished(i) {
			return true
		}
	}
	return false
}

// Describe names rows by their records in the data, counted from 1 as an editor counts lines.
func (p *Pass) Describe(rows batching.Rows) string {
	return describeRows(rows, p.Data.SamplesPerPrompt, func(group batching.GroupID) int64 {
		for _, d := range p.draws {
			if at := slices.Index(d.groups, group); at >= 0 {
				return d.records[at] + 1
			}
		}
		panic(fmt.Sprintf("step %d has not drawn the group %#x", p.Step, group))
	})
}
