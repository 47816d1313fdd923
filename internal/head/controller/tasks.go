package controller

import (
	"errors"
	"fmt"
	"slices"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/seed"
	"github.com/callboard/callboard/internal/wire"
	"github.com/callboard/callboard/internal/wire/rpc"
)

// task is some rows of a stage, for one group. Its rows depend on data and
// config alone, so it gives the same result wherever it runs.
type task struct {
	op
	stage *stage
	// home is the group that the route gives it to. Another takes it while that one is down.
	home int
	// readying is the group whose weights or GPUs are being moved for it. It keeps to that one, so that the move is not wasted.
	readying *group
	// shards has one entry for each replica of the group.
	shards []*shard
	tokens int
	// rows is a digest of its rows, and digest of their inputs too.
	rows, digest uint64
	taint        uint64
	values       []byte

	hunt hunt
	// of is set if it is a task that has failed for good, or a part of one.
	of *salvage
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

func newTask(st *stage, home int, batches []microBatch) (*task, error) {
	t := &task{stage: st, home: home, rows: st.salt()}
	if st.Route.Kind == batching.Broadcast {
		t.rows = seed.Mix(t.rows, uint64(home))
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
		s := &shard{positions: batch.positions, rows: in.rows}
		s.encoded, s.frames = in.encode()
		t.rows = seed.Mix(seed.Mix(t.rows, uint64(len(s.positions))), s.encoded.RowIds...)
		// An input that was computed again may differ, so what was made of the
		// first one does not count. An update does, because it cannot be undone.
		for _, frame := range s.frames {
			if !st.Method.Mutates {
				t.digest = seed.Mix(t.digest, frame.Segment.GetGeneration())
			}
		}
		t.shards, t.tokens, t.taint = append(t.shards, s), t.tokens+batch.tokens, t.taint+in.taint
	}
	// But an update that has learned from defaults counts only if they are still counted as such.
	t.digest = seed.Mix(t.digest, t.rows, t.taint)
	return t, nil
}

// some returns a task for some of the rows of one that has a single shard.
func (t *task) some(positions []int) *task {
	narrowed, err := newTask(t.stage, t.home, []microBatch{{positions: slices.Clone(positions)}})
	if err != nil {
		panic(fmt.Sprintf("some rows of a task cannot be joined, though all could: %v", err))
	}
	return narrowed
}

func (t *task) units() (each [][]int) {
	all := t.stage.units(t.shards[0].positions)
	for i := range all.count() {
		each = append(each, all.at(i))
	}
	return each
}

func (t *task) key(g *group) rpc.CallKey {
	key := keyFor(g, t.stage.pass.step, t.stage.Name, t.digest)
	key.Iteration = int64(t.stage.iteration)
	return key
}

func (t *task) call(s *shard) *rpc.Call {
	st := t.stage
	call := &rpc.Call{
		KeepUntil: st.pass.step, Weights: st.weights, Mutates: st.Method.Mutates, Cast: string(st.Cast), Summarize: st.Summarized, Until: st.Until, MayDrop: st.Method.Drops,
		Skip: st.index > 0 && s.rows.Len() == 0, WholeShare: !st.Queued && st.MicroBatchRows == 0 && st.MicroBatchTokens == 0,
		Invocation: &wire.Invocation{
			Method: st.Method.Name, Input: s.encoded, Frames: s.frames, Values: t.values, Args: st.Args, Filler: len(s.positions) == 0,
			Step: st.pass.step, Iteration: int64(st.iteration), Evaluating: st.pass.evaluating, WeightVersion: st.weights.GetStep(),
		},
	}
	if st.model.Trains {
		call.StateVersion = new(st.stateVersion())
		call.Invocation.WeightVersion = st.stateVersion()
	}
	return call
}

// close takes the task off its stage's hands.
func (t *task) close() {
	t.finished, t.stage.pass.changed = true, true
	t.stage.unfinished--
}

// take settles the task's rows. Of a broadcast only the first replica's results count, and of filler none.
func (t *task) take(replies []*rpc.Reply) error {
	t.close()
	st := t.stage
	for replica, s := range t.shards {
		if len(s.positions) == 0 || st.Route.Kind == batching.Broadcast && t.home+replica > 0 {
			continue
		}
		s.result, s.part = replies[replica*len(replies)/len(t.shards)].GetResult(), &part{stage: st, taint: t.taint}
		if err := s.readResult(st); err != nil {
			return fmt.Errorf("%s: %w", st.describe(), err)
		}
		if st.answered = append(st.answered, s); st.index == 0 {
			continue
		}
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
	return nil
}

func (s *shard) readResult(st *stage) error {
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
