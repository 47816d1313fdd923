package controller

import (
	"cmp"
	"slices"

	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/controller/flow"
	"github.com/callboard/callboard/internal/run/history"
)

// task is a call that the flow has asked for, and the tries at it.
type task struct {
	*flow.Task
	op
	step *step
	// readying is the group whose weights or GPUs are being moved for it. It keeps to that one, so that the move is not wasted.
	readying *group
	hunt     hunt
	// of is set if it is a task that has failed for good, or a part of one.
	of *salvage
}

func (s *step) enqueue(tasks []*flow.Task, of *salvage) {
	for _, t := range tasks {
		queue := s.waiting[t.Stage]
		at := len(queue)
		if t.Stage.Queued && len(t.Stage.Route.By) > 0 { // the longest first, so that the last to finish is short
			at, _ = slices.BinarySearchFunc(queue, t.Tokens, func(queued *task, tokens int) int { return cmp.Or(cmp.Compare(tokens, queued.Tokens), -1) })
		}
		s.waiting[t.Stage] = slices.Insert(queue, at, &task{Task: t, step: s, of: of})
	}
}

func (t *task) key(g *group) rpc.CallKey { return g.own(t.Key()) }

// take gives the flow a task's results.
func (c *Controller) take(t *task, replies []*rpc.Reply) {
	st := t.Stage
	if t.of != nil {
		t.of.answered = true
	}
	for _, reply := range replies {
		for _, output := range reply.GetResult().GetFrames() {
			t.step.stored += output.Frame.GetSize()
		}
	}
	drops, err := t.Finish(replies)
	if err != nil {
		c.failRun(history.Cause{Message: err.Error()})
	}
	if st.Method.Mutates {
		c.trainer(st.Model).version = st.Pass.Step
	}
	c.noteUnfit(st, drops)
	c.checkSalvaged(t)
}
