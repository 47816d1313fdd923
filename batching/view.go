package batching

import (
	"fmt"
	"maps"
	"slices"
)

// Segment names a frame in a worker's store. The memory behind an ID is
// reused, and the generation tells its successive contents apart.
type Segment struct {
	Node       string
	ID         uint64
	Generation uint64
}

// Layout is what can be known of a column without its bytes.
type Layout struct {
	Type Type
	// Lengths is as [Column.Lengths] returns it.
	Lengths []int
}

// View stands for a batch whose bytes are in stored frames. It is immutable,
// and nothing but [View.Materialize] touches those bytes.
type View struct {
	rows    Rows
	columns map[string]viewColumn
}

type viewColumn struct {
	Layout
	cells []cell
}

// cell locates one row of one column.
type cell struct {
	source *source
	row    int
}

type source struct {
	segment Segment
	column  string
}

// NewView returns the view of a whole stored frame with these rows and columns.
func NewView(segment Segment, rows Rows, columns map[string]Layout) (*View, error) {
	whole := make(map[string]Scattered, len(columns))
	for name, layout := range columns {
		whole[name] = Scattered{Layout: layout, Stored: name, At: func(row int) (Segment, int) { return segment, row }}
	}
	return NewScatteredView(rows, whole)
}

// Scattered is a column whose rows may lie in several frames, under the name Stored.
type Scattered struct {
	Layout
	Stored string
	// At returns a row's frame, and its position there.
	At func(row int) (Segment, int)
}

// NewScatteredView returns the view of rows from any frames.
func NewScatteredView(rows Rows, columns map[string]Scattered) (*View, error) {
	view := &View{rows: rows, columns: make(map[string]viewColumn, len(columns))}
	for name, column := range columns {
		if column.Type.Kind != Dense && len(column.Lengths) != rows.Len() {
			return nil, fmt.Errorf("column %q has %d rows, but the view has %d", name, len(column.Lengths), rows.Len())
		}
		var from *source
		cells := make([]cell, rows.Len())
		for row := range cells {
			segment, at := column.At(row)
			if from == nil || from.segment != segment {
				from = &source{segment: segment, column: column.Stored}
			}
			cells[row] = cell{source: from, row: at}
		}
		view.columns[name] = viewColumn{Layout: column.Layout, cells: cells}
	}
	return view, nil
}

// Len returns the number of rows.
func (v *View) Len() int { return v.rows.Len() }

// Rows returns the rows' ids and groups. The caller must not change them.
func (v *View) Rows() Rows { return v.rows }

// Names returns the column names in alphabetical order.
func (v *View) Names() []string { return sortedNames(v.columns) }

// Layout returns a column's type and row lengths, and whether the view has it.
func (v *View) Layout(name string) (Layout, bool) {
	column, ok := v.columns[name]
	return column.Layout, ok
}

// Select returns the view with only the named columns.
func (v *View) Select(names ...string) (*View, error) {
	selected := make(map[string]viewColumn, len(names))
	for _, name := range names {
		var found bool
		if selected[name], found = v.columns[name]; !found {
			return nil, missingColumn(name, v.Names())
		}
	}
	return &View{rows: v.rows, columns: selected}, nil
}

// Take returns the rows at these positions, which may repeat. Like indexing,
// it panics on a position out of range.
func (v *View) Take(rows []int) *View { return v.takeAs(rows, v.rows.Take(rows)) }

// Inherit returns children with their parents' columns, where parents[i] is
// the position in v of the i-th child's parent.
func (v *View) Inherit(parents []int, children Rows) (*View, error) {
	if len(parents) != children.Len() {
		return nil, fmt.Errorf("%d rows have %d parents", children.Len(), len(parents))
	}
	return v.takeAs(parents, children), nil
}

func (v *View) takeAs(positions []int, rows Rows) *View {
	out := &View{rows: rows, columns: make(map[string]viewColumn, len(v.columns))}
	for name, column := range v.columns {
		column.cells = pick(column.cells, positions)
		if column.Type.Kind != Dense {
			column.Lengths = pick(column.Lengths, positions)
		}
		out.columns[name] = column
	}
	return out
}

// Join returns v with more columns from other, matched by row id. The keys of
// columns are the new names, and its values the names in other.
func (v *View) Join(other *View, columns map[string]string) (*View, error) {
	other, err := other.Select(slices.Sorted(maps.Values(columns))...)
	if err != nil {
		return nil, err
	}
	if other, err = reorder(other, v.rows); err != nil {
		return nil, err
	}
	out := &View{rows: v.rows, columns: make(map[string]viewColumn, len(v.columns)+len(columns))}
	maps.Copy(out.columns, v.columns)
	for name, theirs := range columns {
		if _, taken := v.columns[name]; taken {
			return nil, fmt.Errorf("both sides have a column %q", name)
		}
		out.columns[name] = other.columns[theirs]
	}
	return out, nil
}

func (v *View) typeOf(name string) Type { return v.columns[name].Type }

func (*View) concat(parts []*View, rows Rows, types map[string]Type, _ Padding) (*View, error) {
	out := &View{rows: rows, columns: make(map[string]viewColumn, len(types))}
	for name, typ := range types {
		joined := viewColumn{Layout: Layout{Type: typ}, cells: make([]cell, 0, rows.Len())}
		for _, part := range parts {
			column := part.columns[name]
			joined.cells = append(joined.cells, column.cells...)
			joined.Lengths = append(joined.Lengths, column.Lengths...)
		}
		out.columns[name] = joined
	}
	return out, nil
}
