package controller

import (
	"errors"
	"fmt"
	"slices"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/planner"
	"github.com/callboard/callboard/internal/wire"
)

// input joins the columns that a stage reads, for some of its rows.
type input struct {
	*stage
	// constants are the frames of what the controller alone knows: weight versions
	// and defaults. Their segments have no node, and their ids index this list.
	constants []*wire.Frame
	// taint sums up the defaults that have gone into the columns.
	taint uint64
}

// source is the rows that are read from one part.
type source struct {
	*part
	// rows are places in the part, and places those among the rows that are read.
	rows, places []int
}

func (in *input) join(positions []int) (*batching.View, error) {
	rows := in.set.rowsAt(positions)
	view, err := batching.NewView(batching.Segment{}, rows, nil)
	for _, edge := range in.Inputs {
		if len(positions) == 0 || edge.Turns == planner.FirstTurn && in.iteration > 0 || edge.Turns == planner.LaterTurns && in.iteration == 0 {
			continue
		}
		column, err := in.column(edge, positions, rows)
		if in.Model == planner.ReportModel && (err != nil || holdsTensors(column, edge.Stored)) {
			continue // a report does without what turns out to have no summary, which replicas need not agree on
		}
		if err == nil {
			view, err = view.Join(column, map[string]string{edge.Name: edge.Stored})
		}
		if err != nil {
			return nil, fmt.Errorf("reading %q from %s: %w", edge.Column, in.pass.Stages[edge.From].Name, err)
		}
	}
	return view, err
}

func holdsTensors(view *batching.View, name string) bool {
	layout, _ := view.Layout(name)
	return layout.Type.Kind == batching.Dense && slices.ContainsFunc(layout.Type.Shape, func(dim int) bool { return dim != 1 })
}

func (in *input) find(edge planner.Edge, position int) cell {
	switch l := in.loop; {
	case l == nil || edge.From < l.First:
		return in.set.find(edge.From, position)
	case edge.Turns == planner.LaterTurns:
		return l.stage(edge.From, in.iteration-1).at(position)
	default:
		return l.stage(edge.From, in.iteration).at(position)
	}
}

func (in *input) sources(edge planner.Edge, positions []int) (sources []*source) {
	byPart := make(map[*part]*source)
	var last *source
	for place, position := range positions {
		c := in.find(edge, position)
		if last == nil || last.part != c.part {
			if last = byPart[c.part]; last == nil {
				last = &source{part: c.part}
				byPart[c.part], sources, in.taint = last, append(sources, last), in.taint+c.part.taint
			}
		}
		last.rows, last.places = append(last.rows, int(c.row)), append(last.places, place)
	}
	return sources
}

func (in *input) column(edge planner.Edge, positions []int, rows batching.Rows) (*batching.View, error) {
	sources := in.sources(edge, positions)
	producer := sources[0].stage
	if producer.Versioned && edge.Stored == planner.WeightVersionColumn {
		return in.constant(edge.Stored, batching.FromScalars([]int64{producer.weights.GetStep()}), rows)
	}
	// A default takes the type of the answers beside it, which may be known only at run time.
	typ := producer.outputType(edge.Stored)
	if at := slices.IndexFunc(sources, func(s *source) bool { return s.view != nil }); at >= 0 {
		layout, _ := sources[at].view.Layout(edge.Stored)
		typ = layout.Type
	}
	// The order is known, so the rows get their ids only once they are in it.
	views, order, read := make([]*batching.View, len(sources)), make([]int, len(positions)), 0
	for i, from := range sources {
		var err error
		n := len(from.rows)
		if views[i], err = in.read(from, edge.Stored, typ, batching.Rows{IDs: rows.IDs[:n], Groups: rows.Groups[:n]}); err != nil {
			return nil, err
		}
		for _, place := range from.places {
			order[place], read = read, read+1
		}
	}
	if len(views) == 1 {
		return views[0], nil
	}
	all, err := batching.Concat(views...)
	if err != nil {
		return nil, err
	}
	return all.Inherit(order, rows)
}

func (in *input) read(from *source, name string, typ batching.Type, rows batching.Rows) (*batching.View, error) {
	if from.defaults {
		value, err := planner.Constant(from.stage.Defaults[name], typ)
		if err != nil {
			return nil, fmt.Errorf("its default %w", err)
		}
		return in.constant(name, value, rows)
	}
	if from.view == nil {
		return nil, errors.New("it returned no columns")
	}
	view, err := from.view.Select(name)
	if err != nil {
		return nil, err
	}
	return view.Inherit(from.rows, rows)
}

// constant gives all rows the one value of a column.
func (in *input) constant(name string, value batching.Column, rows batching.Rows) (*batching.View, error) {
	batch, err := batching.New(map[string]batching.Column{name: value})
	if err != nil {
		return nil, err
	}
	frame, err := batch.Frame()
	if err != nil {
		return nil, err
	}
	layout, _ := batch.Layout(name)
	view, err := batching.NewView(batching.Segment{ID: uint64(len(in.constants))}, batch.Rows(), map[string]batching.Layout{name: layout})
	if err != nil {
		return nil, err
	}
	in.constants = append(in.constants, &wire.Frame{Inline: frame.AppendTo(nil), Size: uint64(frame.Size())})
	return view.Inherit(make([]int, rows.Len()), rows)
}

// frameOf returns how a call names a segment.
func (in *input) frameOf(segment batching.Segment) *wire.Frame {
	if segment.Node == "" {
		return in.constants[segment.ID]
	}
	return &wire.Frame{Segment: wire.EncodeSegment(segment)}
}

func (st *stage) outputType(name string) batching.Type {
	for _, column := range st.Method.Outputs {
		if column.Name == name {
			return column.Type
		}
	}
	return batching.Type{}
}
