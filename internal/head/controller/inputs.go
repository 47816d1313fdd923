package controller

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/internal/wire"
	"github.com/callboard/callboard/internal/wire/rpc"
)

// input is the columns that a stage reads, for some of its rows. It is a view in the form that a call
// carries: going by way of [batching.View] took the head longer than all else that it does for a call.
type input struct {
	rows    batching.Rows
	columns []column
	// taint sums up the defaults that have gone into the columns.
	taint uint64
}

// column says where each row's value is stored.
type column struct {
	planner.Edge
	sources []source
	picks   []pick
}

// source is one part's frame, or for what the controller alone knows, weight versions and defaults, a frame of one row.
type source struct {
	*part
	frame  *wire.Frame
	layout *rpc.ColumnLayout
}

// pick is a row of one of a column's sources.
type pick struct{ source, row int32 }

func (st *stage) join(positions []int) (*input, error) {
	in := &input{rows: st.set.rowsAt(positions), columns: make([]column, 0, len(st.Inputs))}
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
			return nil, fmt.Errorf("reading %q from %s: %w", edge.Column, st.pass.Stages[edge.From].Name, err)
		default:
			in.columns = append(in.columns, c)
		}
	}
	slices.SortFunc(in.columns, func(a, b column) int { return cmp.Compare(a.Name, b.Name) })
	return in, nil
}

func holdsTensors(typ batching.Type) bool {
	return typ.Kind == batching.Dense && slices.ContainsFunc(typ.Shape, func(dim int) bool { return dim != 1 })
}

func (st *stage) find(edge planner.Edge, position int) cell {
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
func (st *stage) locate(edge planner.Edge, positions []int) column {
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
		return c.sources[0].hold(c.Stored, batching.FromScalars([]int64{producer.weights.GetStep()}))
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

// leastSpans counts the changes of source from row to row, each of which begins a span.
func (c *column) leastSpans() (n int) {
	for i, p := range c.picks {
		if i == 0 || p.source != c.picks[i-1].source {
			n++
		}
	}
	return n
}

// encode returns the view, and the frames that its spans index.
func (in *input) encode() (*wire.View, []*wire.Frame) {
	view := wire.EncodeRows(in.rows)
	frames := make([]*wire.Frame, 0, 4)
	index := make(map[*wire.Frame]uint32)
	for _, c := range in.columns {
		places := make([]uint32, len(c.sources))
		for i, from := range c.sources {
			var seen bool
			if places[i], seen = index[from.frame]; !seen {
				places[i] = uint32(len(frames))
				index[from.frame], frames = places[i], append(frames, from.frame)
			}
		}
		encoded := &wire.ViewColumn{Name: c.Name, StoredName: c.Stored, Type: c.sources[0].layout.Type}
		encoded.Spans = make([]uint32, 0, wire.SpanFields*c.leastSpans())
		for _, p := range c.picks {
			encoded.AddRow(places[p.source], uint32(p.row))
		}
		view.Columns = append(view.Columns, encoded)
	}
	return view, frames
}

// measure returns the rows with the types and lengths of the stage's inputs, for counting tokens.
func (st *stage) measure(positions []int) (*batching.View, error) {
	in, err := st.join(positions)
	if err != nil {
		return nil, err
	}
	layouts := make(map[string]batching.Layout, len(in.columns))
	for _, c := range in.columns {
		layout := batching.Layout{Type: c.typ()}
		if layout.Type.Kind != batching.Dense {
			layout.Lengths = make([]int, len(c.picks))
			for i, p := range c.picks {
				layout.Lengths[i] = int(c.sources[p.source].layout.Lengths[p.row])
			}
		}
		layouts[c.Name] = layout
	}
	return batching.NewView(batching.Segment{}, in.rows, layouts)
}

func (st *stage) outputType(name string) batching.Type {
	for _, column := range st.Method.Outputs {
		if column.Name == name {
			return column.Type
		}
	}
	return batching.Type{}
}
