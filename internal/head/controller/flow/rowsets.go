package flow

import (
	"slices"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

// rowSet is the rows that a draw or an expanding stage has made, and the
// stages that work on them. These refer to a row by its position here.
type rowSet struct {
	batching.Rows
	pass  *Pass
	round int
	// maker is the planned stage that made the rows, and made its output for each.
	maker int
	made  []cell
	// parents is empty for drawn rows.
	parents []parent

	// plain and loops are by planned stage, and nil for those that work on other rows.
	plain []*Stage
	loops []*loop
	done  bool
	// lost has the rows that some stage has given up.
	lost map[int]bool
}

type parent struct {
	set      *rowSet
	position int
}

// cell is what a stage has made of one row. The zero value is a row that it has not settled yet.
type cell struct {
	part *part
	row  int32
	// ended is the value of the stage's column Until.
	ended bool
}

// part is the output of one call, or defaults in its place.
type part struct {
	stage *Stage
	// output is nil for defaults, and if the stage writes no columns.
	output   *rpc.StoredFrame
	defaults bool
	// taint sums up the defaults that have gone into it.
	taint uint64
}

// absent is the cell of a row that a stage does not get, since it was dropped or has had its last turn.
var absent = cell{part: &part{}}

func (c cell) pending() bool { return c.part == nil }
func (c cell) present() bool { return c.part != nil && c.part != absent.part }

func (s *rowSet) append(more *rowSet) {
	s.IDs, s.Groups = append(s.IDs, more.IDs...), append(s.Groups, more.Groups...)
	s.made, s.parents = append(s.made, more.made...), append(s.parents, more.parents...)
}

func (s *rowSet) addStages() {
	planned := s.pass.Stages
	s.plain, s.loops = make([]*Stage, len(planned)), make([]*loop, len(planned))
	for i := 1; i < len(planned); i++ {
		switch body := s.pass.LoopOf(i); {
		case planned[i].RowsOf != s.maker:
		case body == nil:
			s.plain[i] = newStage(s, i, nil, s.round)
		case i == body.First:
			s.loops[i] = newLoop(s, body)
		default:
			s.loops[i] = s.loops[body.First]
		}
	}
}

func (s *rowSet) advance() (err error) {
	if s.done {
		return nil
	}
	s.done = true
	for i := 0; i < len(s.plain) && err == nil; i++ {
		switch st, l := s.plain[i], s.loops[i]; {
		case st != nil:
			err = st.advance()
		case l != nil && i == l.First:
			err = l.advance()
		default:
			continue
		}
		s.done = s.done && s.finished(i)
	}
	return err
}

func (s *rowSet) finished(index int) bool {
	if l := s.loops[index]; l != nil {
		return l.done
	}
	return s.plain[index].done
}

func (s *rowSet) stages(yield func(*Stage) bool) {
	for i, st := range s.plain {
		if st != nil && !yield(st) {
			return
		}
		if l := s.loops[i]; l != nil && i == l.First && slices.ContainsFunc(l.stages, func(st *Stage) bool { return !yield(st) }) {
			return
		}
	}
}

// find returns what a planned stage has made of a row, or of its ancestor. Of a loop it returns the last turn.
func (s *rowSet) find(index, position int) cell {
	for {
		switch {
		case index == s.maker:
			return s.made[position]
		case s.plain[index] != nil:
			return s.plain[index].at(position)
		case s.loops[index] != nil:
			return s.loops[index].final(index, position)
		}
		s, position = s.parents[position].set, s.parents[position].position
	}
}

// outcomes has a cell for each row of a set. Where groups may be dropped, it
// shows none of a group's rows until all are settled.
type outcomes struct {
	cells     []cell
	groups    []batching.GroupID
	unsettled map[batching.GroupID]int
	dropped   map[batching.GroupID]bool
}

func newOutcomes(rows batching.Rows, mayDrop bool) outcomes {
	o := outcomes{cells: make([]cell, rows.Len()), groups: rows.Groups}
	if mayDrop {
		o.unsettled, o.dropped = make(map[batching.GroupID]int), make(map[batching.GroupID]bool)
		for _, group := range rows.Groups {
			o.unsettled[group]++
		}
	}
	return o
}

func (o *outcomes) settle(position int, c cell) {
	if o.cells[position] = c; o.unsettled != nil {
		o.unsettled[o.groups[position]]--
	}
}

func (o *outcomes) drop(position int) {
	if o.settle(position, absent); o.dropped != nil {
		o.dropped[o.groups[position]] = true
	}
}

func (o *outcomes) at(position int) cell {
	switch {
	case o.unsettled == nil:
	case o.unsettled[o.groups[position]] > 0:
		return cell{}
	case o.dropped[o.groups[position]]:
		return absent
	}
	return o.cells[position]
}
