package flow

import (
	"errors"
	"fmt"
	"slices"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/seed"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/planner"
)

// Task is one call of a stage, to one group of processes. Its rows depend on data and
// config alone, so it gives the same result wherever it runs.
type Task struct {
	Stage *Stage
	// Home is the group that the route gives it to.
	Home int
	// Tokens is its size, where the stage counts that.
	Tokens int
	// RowsDigest tells it from the stage's other tasks, and digest from one whose inputs were computed again.
	RowsDigest, digest uint64

	// shards has one entry for each replica of the group.
	shards []*shard
	taint  uint64
	values []byte
}

// shard is one replica's rows.
type shard struct {
	// positions are the rows' places in the stage's set. Without any, the rows are filler.
	positions []int
	rows      batching.Rows
	encoded   *wire.View
	frames    []*wire.Frame
	result    *rpc.Result
	part      *part
}

func newTask(st *Stage, home int, batches []microBatch) (*Task, error) {
	t := &Task{Stage: st, Home: home, RowsDigest: st.salt()}
	if st.Route.Kind == batching.Broadcast {
		t.RowsDigest = seed.Mix(t.RowsDigest, uint64(home))
	}
	var filler []int
	if at := slices.IndexFunc(batches, func(b microBatch) bool { return len(b.positions) > 0 }); at >= 0 {
		filler = batches[at].positions[:1]
	}
	for _, batch := range batches {
		slices.Sort(batch.positions)
		given := batch.positions
		if len(given) == 0 {
			given = filler
		}
		in, err := st.join(given)
		if err != nil {
			return nil, err
		}
		s := &shard{positions: batch.positions, rows: in.view.Rows()}
		s.encoded, s.frames = wire.EncodeView(in.view, in.frame)
		t.RowsDigest = seed.Mix(seed.Mix(t.RowsDigest, uint64(len(s.positions))), s.encoded.RowIds...)
		// An input that was computed again may differ, so what was made of the
		// first one does not count. An update does, because it cannot be undone.
		for _, frame := range s.frames {
			if !st.Method.Mutates {
				t.digest = seed.Mix(t.digest, frame.Segment.GetGeneration())
			}
		}
		t.shards, t.Tokens, t.taint = append(t.shards, s), t.Tokens+batch.tokens, t.taint+in.taint
	}
	// But an update that has learned from defaults counts only if they are still counted as such.
	t.digest = seed.Mix(t.digest, t.RowsDigest, t.taint)
	return t, nil
}

// Key names the task's call, so that a repeat gets the first result.
func (t *Task) Key() rpc.CallKey {
	return rpc.CallKey{Step: t.Stage.Pass.Step, Stage: t.Stage.Name, Iteration: int64(t.Stage.iteration), Rows: t.digest}
}

// Rows returns those that a replica of the group gets.
func (t *Task) Rows(replica int) batching.Rows { return t.shards[replica].rows }

// Call returns what to send to each rank of a replica, less its address and id.
func (t *Task) Call(replica int) *rpc.Call {
	st, s := t.Stage, t.shards[replica]
	call := &rpc.Call{
		KeepUntil: st.Pass.Step, Weights: st.Weights, Mutates: st.Method.Mutates, Cast: string(st.Cast), Summarize: st.Summarized, Until: st.Until, MayDrop: st.Method.Drops,
		Skip: st.index > 0 && s.rows.Len() == 0,
		Invocation: &wire.Invocation{
			Method: st.Method.Name, Input: s.encoded, Frames: s.frames, Values: t.values, Args: st.Args, Filler: len(s.positions) == 0,
			Step: st.Pass.Step, Iteration: int64(st.iteration), Evaluating: st.Pass.Evaluating, WeightVersion: st.Weights.GetStep(),
		},
	}
	if uses := st.Uses; uses != nil {
		call.Weights, call.Uses = nil, &rpc.Uses{
			Weights: st.Weights, Args: uses.Args, MaxRequests: uses.MaxRequests, MaxTokens: uses.MaxTokens, OneSequenceFor: uses.OneSequenceFor, NoMaskFor: uses.NoMaskFor,
		}
	}
	if st.Method.Mutates {
		call.Invocation.Places = wire.Numbers[uint32](s.positions)
	}
	if st.Model == planner.ReportModel {
		call.Invocation.WeightVersion = st.Pass.Version
	}
	if st.Callee.Trains {
		call.StateVersion = new(st.StateVersion())
		call.Invocation.WeightVersion = st.StateVersion()
	}
	return call
}

// close takes the task off its stage's hands.
func (t *Task) close() {
	t.Stage.Pass.changed = true
	t.Stage.unfinished--
}

// Finish takes the ranks' replies. It returns a message for each call that has dropped rows as unfit.
func (t *Task) Finish(replies []*rpc.Reply) (drops []string, _ error) {
	t.close()
	st := t.Stage
	for replica, s := range t.shards {
		// Of a broadcast only the first replica's results count, and of filler none.
		if len(s.positions) == 0 || st.Route.Kind == batching.Broadcast && t.Home+replica > 0 {
			continue
		}
		s.result, s.part = replies[replica*len(replies)/len(t.shards)].GetResult(), &part{stage: st, taint: t.taint}
		if err := s.readResult(st); err != nil {
			st.Pass.Abandon()
			return nil, fmt.Errorf("%s: %w", st.Describe(), err)
		}
		if st.answered = append(st.answered, s); st.ReadsData() {
			continue
		}
		s.settleRows(st)
		if dropped := s.result.GetDropped(); dropped != nil && !st.Pass.abandoned {
			st.Pass.whyUnfit = fmt.Sprintf("%s drops %s (of %s): %s", st.Describe(), st.Pass.Describe(s.rows.Take(wire.Ints(dropped.Rows))), st.Pass.Data.Path, dropped.Reason)
			drops = append(drops, st.Pass.whyUnfit)
		}
	}
	return drops, nil
}

func (s *shard) settleRows(st *Stage) {
	for row, position := range s.positions {
		if _, dropped := slices.BinarySearch(s.result.GetDropped().GetRows(), uint32(row)); dropped {
			st.dropUnfit(position)
		} else {
			st.settle(position, cell{part: s.part, row: int32(row)})
		}
	}
	for _, row := range s.result.GetEnded() {
		st.cells[s.positions[row]].ended = true
	}
}

func (s *shard) readResult(st *Stage) error {
	rows := len(s.positions)
	if slices.ContainsFunc(slices.Concat(s.result.GetParents(), s.result.GetEnded(), s.result.GetDropped().GetRows()), func(row uint32) bool { return int(row) >= rows }) {
		return fmt.Errorf("it named a row outside its %d", rows)
	}
	if st.Method.Expands {
		rows = len(s.result.GetParents())
	}
	if rows == 0 || st.index > 0 && len(st.Method.Outputs) == 0 {
		return nil
	}
	if len(s.result.GetFrames()) != 1 {
		return errors.New("it returned no batch")
	}
	// Readers go by position, and give the rows their ids.
	s.part.output = s.result.Frames[0]
	return s.part.output.Check(rows)
}
