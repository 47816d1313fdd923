package controller

import (
	"fmt"
	"slices"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/planner"
)

// pass takes prompts through a flow: a step's own, or those of one evaluation.
type pass struct {
	*planner.Flow
	plan *planner.Plan
	step int64
	// An evaluation uses the weights after step version, and its metrics start with prefix.
	evaluating bool
	version    int64
	prefix     string

	// draws has one entry for each round, and reads the stages that fetch them.
	draws []draw
	reads []*stage
	// kept gathers what the stage that refills has let through, over all rounds. Once drawn is set, no round follows.
	kept  *rowSet
	drawn bool
	// sets are in the order of their making, which timing does not change.
	sets []*rowSet
	// changed means that a task has ended since the stages were last moved along.
	changed, done bool
	// unfit has the prompts that a method has dropped, and whyUnfit the last reason that one gave.
	unfit    map[batching.GroupID]bool
	whyUnfit string
	// stuck means that its results make no sense, so that nothing more may come of them.
	stuck bool
}

func newPass(plan *planner.Plan, step, cursor int64) *pass {
	p := &pass{Flow: &plan.Flow, plan: plan, step: step, drawn: plan.Refiller() == 0}
	if !p.drawn {
		p.kept = &rowSet{pass: p, maker: plan.Refiller()}
	}
	p.beginRound(drawPrompts(plan, cursor, plan.Data.PromptsPerStep))
	return p
}

func newEvaluation(plan *planner.Plan, step, version int64, prefix string) *pass {
	p := &pass{Flow: &plan.Evaluation.Flow, plan: plan, step: step, evaluating: true, version: version, prefix: prefix, drawn: true}
	p.beginRound(drawHeldOut(plan))
	return p
}

func (p *pass) beginRound(d draw) {
	p.reads = append(p.reads, newReadStage(p, d, len(p.draws)))
	p.draws = append(p.draws, d)
}

// cursor counts the prompts that the run has drawn, this step's so far included.
func (p *pass) cursor() int64 { return p.draws[len(p.draws)-1].cursor }

// advance moves every stage along as far as the finished tasks allow.
func (p *pass) advance() error {
	due := p.changed && !p.stuck
	if p.changed = false; !due {
		return nil
	}
	if read := p.reads[len(p.reads)-1]; !read.done && read.unfinished == 0 {
		read.done = true
		p.open(read.sampled(p.draws[read.iteration]))
	}
	for moved := 0; moved < len(p.sets); { // a stage that expands adds one
		if err := p.sets[moved].advance(); err != nil {
			p.stuck = true
			return err
		}
		moved++
	}
	p.done = p.drawn && len(p.sets) > 0 && !slices.ContainsFunc(p.sets, func(set *rowSet) bool { return !set.done })
	return nil
}

// open lets the stages begin on new rows, unless more rounds are to add to them.
func (p *pass) open(set *rowSet) {
	if p.kept != nil && set.maker == p.kept.maker {
		p.kept.append(set)
		missing := p.Data.PromptsPerStep - int64(len(p.kept.ByGroup()))
		if next := drawPrompts(p.plan, p.cursor(), missing); len(next.records) > 0 && len(p.draws) <= p.Stages[set.maker].RefillRounds {
			p.beginRound(next)
			return
		}
		p.drawn, set = true, p.kept
	}
	set.addStages()
	p.sets = append(p.sets, set)
}

// stages yields those that exist so far, in an order that timing does not change.
func (p *pass) stages(yield func(*stage) bool) {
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

// finished reports whether a planned stage has had all of its rounds and turns.
func (p *pass) finished(index int) bool {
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

// needs reports whether a stage on a model that matches is still to finish.
func (p *pass) needs(matches func(*planner.Model) bool) bool {
	for i := range p.Stages {
		if !p.done && matches(p.plan.Model(p.Stages[i].Model)) && !p.finished(i) {
			return true
		}
	}
	return false
}

// describe names rows by their records in the data, counted from 1 as an editor counts lines.
func (p *pass) describe(rows batching.Rows) string {
	return describeRows(rows, p.Data.SamplesPerPrompt, func(group batching.GroupID) int64 {
		for _, d := range p.draws {
			if at := slices.Index(d.groups, group); at >= 0 {
				return d.records[at] + 1
			}
		}
		panic(fmt.Sprintf("step %d has not drawn the group %#x", p.step, group))
	})
}
