package flow

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/planner"
)

// input is the columns that a stage reads, for some of its rows.
type input struct {
	view *batching.View
	// frames has those that the view's segments stand for, by id.
	frames []*wire.Frame
	// taint sums up the defaults that have gone into the columns.
	taint uint64
}

func (in *input) frame(segment batching.Segment) *wire.Frame { return in.frames[segment.ID] }

// column says where each row's value is stored.
type column struct {
	planner.Edge
	sources []source
	picks   []pick
}

// source is one part's frame, or for what the head alone knows, weight versions and defaults, a frame of one row.
type source struct {
	*part
	frame   *wire.Frame
	layout  *rpc.ColumnLayout
	segment batching.Segment
}

// pick is a row of one of a column's sources.
type pick struct{ source, row int32 }

func (st *Stage) join(positions []int) (in input, err error) {
	columns, ids := make(map[string]batching.Scattered, len(st.Inputs)), make(map[*wire.Frame]int)
	for _, edge := range st.Inputs {
		if len(positions) == 0 || edge.Turns == planner.FirstTurn && st.iteration > 0 || edge.Turns == planner.LaterTurns && st.iteration == 0 {
			continue
		}
		c := st.locate(edge, positions)
		for _, from := range c.sources {
			in.taint += from.taint
		}
		switch err := c.open(); {
		case st.Model == planner.ReportModel && (err != nil || holdsTensors(c.typ())):
			// A report does without what turns out to have no summary, which replicas need not agree on.
		case err != nil:
			return in, fmt.Errorf("reading %q from %s: %w", edge.Column, st.Pass.Stages[edge.From].Name, err)
		default:
			columns[c.Name] = in.add(&c, ids)
		}
	}
	in.view, err = batching.NewScatteredView(st.set.Take(positions), columns)
	return in, err
}

// add numbers the column's frames, going on from the ids that others have.
func (in *input) add(c *column, ids map[*wire.Frame]int) batching.Scattered {
	for i, from := range c.sources {
		id, seen := ids[from.frame]
		if !seen {
			id = len(in.frames)
			ids[from.frame], in.frames = id, append(in.frames, from.frame)
		}
		c.sources[i].segment.ID = uint64(id)
	}
	layout := batching.Layout{Type: c.typ()}
	if layout.Type.Kind != batching.Dense {
		layout.Lengths = make([]int, len(c.picks))
		for i, p := range c.picks {
			layout.Lengths[i] = int(c.sources[p.source].layout.Lengths[p.row])
		}
	}
	return batching.Scattered{Layout: layout, Stored: c.Stored, At: func(row int) (batching.Segment, int) {
		return c.sources[c.picks[row].source].segment, int(c.picks[row].row)
	}}
}

func holdsTensors(typ batching.Type) bool {
	return typ.Kind == batching.Dense && slices.ContainsFunc(typ.Shape, func(dim int) bool { return dim != 1 })
}

func (st *Stage) find(edge planner.Edge, position int) cell {
	switch l := st.loop; {
	case l == nil || edge.From < l.First:
		return st.set.find(edge.From, position)
	case edge.Turns == planner.LaterTurns:
		return l.stage(edge.From, st.iteration-1).at(position)
	default:
		return l.stage(edge.From, st.iteration).at(position)
	}
}

// locate returns a column whose sources are still to be opened.
func (st *Stage) locate(edge planner.Edge, positions []int) column {
	c := column{Edge: edge, picks: make([]pick, len(positions)), sources: make([]source, 0, 4)}
	index := make(map[*part]int32)
	var last *part
	var at int32
	for i, position := range positions {
		made := st.find(edge, position)
		if made.part != last {
			var seen bool
			if at, seen = index[made.part]; !seen {
				at = int32(len(c.sources))
				index[made.part], c.sources = at, append(c.sources, source{part: made.part})
			}
			last = made.part
		}
		c.picks[i] = pick{at, made.row}
	}
	return c
}

func (c *column) open() error {
	producer := c.sources[0].stage
	if producer.Versioned && c.Stored == planner.WeightVersionColumn {
		c.sources = c.sources[:1]
		clear(c.picks)
		return c.sources[0].hold(c.Stored, batching.FromScalars([]int64{producer.Weights.GetStep()}))
	}
	var answered *rpc.ColumnLayout
	for i := range c.sources {
		from := &c.sources[i]
		if from.defaults {
			continue
		}
		if err := from.read(c.Stored, from.output); err != nil {
			return err
		}
		if answered = cmp.Or(answered, from.layout); !from.layout.Type.Equal(answered.Type) {
			return fmt.Errorf("one call made it %s, and another %s; if its rows differ in length, make it ragged, or pad it", answered.Type.Decode(), from.layout.Type.Decode())
		}
	}
	if !slices.ContainsFunc(c.sources, func(from source) bool { return from.defaults }) {
		return nil
	}
	// A default takes the type of the answers beside it, which may be known only at run time.
	if answered != nil {
		return c.openDefaults(answered.Type.Decode())
	}
	return c.openDefaults(producer.outputType(c.Stored))
}

func (c *column) openDefaults(typ batching.Type) error {
	for i := range c.sources {
		if from := &c.sources[i]; from.defaults {
			value, err := planner.Constant(from.stage.Defaults[c.Stored], typ)
			if err != nil {
				return fmt.Errorf("its default %w", err)
			}
			if err := from.hold(c.Stored, value); err != nil {
				return err
			}
		}
	}
	for i, p := range c.picks {
		if c.sources[p.source].defaults {
			c.picks[i].row = 0
		}
	}
	return nil
}

func (c *column) typ() batching.Type { return c.sources[0].layout.Type.Decode() }

func (s *source) read(name string, stored *rpc.StoredFrame) error {
	at := slices.IndexFunc(stored.GetColumns(), func(layout *rpc.ColumnLayout) bool { return layout.Name == name })
	if at < 0 {
		return errors.New("a call has not returned that column")
	}
	s.frame, s.layout = stored.Frame, stored.Columns[at]
	return nil
}

// hold makes the source a frame of this one value.
func (s *source) hold(name string, value batching.Column) error {
	batch, err := batching.New(map[string]batching.Column{name: value})
	if err != nil {
		return err
	}
	frame, err := batch.Frame()
	if err != nil {
		return err
	}
	return s.read(name, rpc.Describe(&wire.Frame{Inline: frame.AppendTo(nil), Size: uint64(frame.Size())}, batch))
}

func (st *Stage) outputType(name string) batching.Type {
	for _, column := range st.Method.Outputs {
		if column.Name == name {
			return column.Type
		}
	}
	return batching.Type{}
}
