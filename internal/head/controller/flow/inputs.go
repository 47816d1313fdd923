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
	sources []*source
	// from has each row's source, and rows its position there.
	from []*source
	rows []int
}

// source is one part's frame, or one that the head makes of what it knows: weight versions, defaults and lengths.
type source struct {
	*part
	frame   *wire.Frame
	layout  *rpc.ColumnLayout
	segment batching.Segment
}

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
		err := c.open()
		if err == nil && edge.Lengths {
			err = c.measure()
		}
		switch {
		case st.Model == planner.ReportModel && (err != nil || holdsTensors(c.typ())):
			// A report does without what turns out to have no summary, which replicas need not agree on.
		case err != nil:
			return in, fmt.Errorf("reading %q from %s: %w", edge.Column, st.Pass.Stages[edge.From].Name, err)
		default:
			columns[c.Name] = in.add(c, ids)
		}
	}
	in.view, err = batching.NewScatteredView(st.set.Take(positions), columns)
	return in, err
}

// add numbers the column's frames, going on from the ids that others have.
func (in *input) add(c column, ids map[*wire.Frame]int) batching.Scattered {
	for _, from := range c.sources {
		if _, seen := ids[from.frame]; !seen {
			ids[from.frame], in.frames = len(in.frames), append(in.frames, from.frame)
		}
		from.segment.ID = uint64(ids[from.frame])
	}
	layout := batching.Layout{Type: c.typ()}
	for i := 0; i < len(c.rows) && layout.Type.Kind != batching.Dense; i++ {
		layout.Lengths = append(layout.Lengths, int(c.from[i].layout.Lengths[c.rows[i]]))
	}
	return batching.Scattered{Layout: layout, Stored: c.Stored, At: func(i int) (batching.Segment, int) { return c.from[i].segment, c.rows[i] }}
}

func (c column) typ() batching.Type { return c.sources[0].layout.Type.Decode() }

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
	c, sources := column{Edge: edge, from: make([]*source, len(positions)), rows: make([]int, len(positions))}, make(map[*part]*source)
	for i, position := range positions {
		made := st.find(edge, position)
		if sources[made.part] == nil {
			sources[made.part] = &source{part: made.part}
			c.sources = append(c.sources, sources[made.part])
		}
		c.from[i], c.rows[i] = sources[made.part], int(made.row)
	}
	return c
}

func (c *column) open() error {
	producer := c.sources[0].stage
	if producer.Versioned && c.Stored == planner.WeightVersionColumn {
		c.sources, c.from = c.sources[:1], slices.Repeat(c.sources[:1], len(c.from))
		clear(c.rows)
		return c.sources[0].hold(c.Stored, batching.FromScalars([]int64{producer.Weights.GetStep()}))
	}
	var answered *rpc.ColumnLayout
	for _, from := range c.sources {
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
	// A default takes the type of the answers beside it, which may be known only at run time.
	typ := producer.outputType(c.Stored)
	if answered != nil {
		typ = answered.Type.Decode()
	}
	for _, from := range c.sources {
		if !from.defaults {
			continue
		}
		value, err := planner.Constant(from.stage.Defaults[c.Stored], typ)
		if err != nil {
			return fmt.Errorf("its default %w", err)
		}
		if err := from.hold(c.Stored, value); err != nil {
			return err
		}
	}
	return nil
}

// measure puts the lengths of the column's values in their place, so that none is fetched.
func (c *column) measure() error {
	if c.typ().Kind == batching.Dense {
		return errors.New("its values have no lengths")
	}
	lengths, held := make([]int32, len(c.rows)), &source{}
	for i, from := range c.from {
		lengths[i], c.from[i], c.rows[i] = int32(from.layout.Lengths[c.rows[i]]), held, i
	}
	c.sources = []*source{held}
	return held.hold(c.Stored, batching.FromScalars(lengths))
}

func (s *source) read(name string, stored *rpc.StoredFrame) error {
	at := slices.IndexFunc(stored.GetColumns(), func(layout *rpc.ColumnLayout) bool { return layout.Name == name })
	if at < 0 {
		return errors.New("a call has not returned that column")
	}
	s.frame, s.layout = stored.Frame, stored.Columns[at]
	return nil
}

// hold makes the source a frame of this one column.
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
