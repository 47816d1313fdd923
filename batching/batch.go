// Package batching holds batches of named columns, the views that stand for
// them while their bytes stay in a store, and the routes that deal either out
// to replicas and gather them back.
package batching

import (
	"fmt"
	"maps"
	"slices"
)

// Batch is named columns with one row count. It is immutable.
type Batch struct {
	rows Rows
	// names are sorted, and columns follow them. The smallest map would take more memory than a small batch's values.
	names   []string
	columns []Column
}

// find returns nil if there is no such column.
func (b *Batch) find(name string) *Column {
	if at, found := slices.BinarySearch(b.names, name); found {
		return &b.columns[at]
	}
	return nil
}

// New makes a batch of equally long columns, with [NumberedRows].
func New(columns map[string]Column) (*Batch, error) {
	n := 0
	if len(columns) > 0 {
		n = columns[sortedNames(columns)[0]].rows
	}
	return NewWithRows(NumberedRows(n), columns)
}

// NewWithRows makes a batch whose rows have the given ids and groups.
func NewWithRows(rows Rows, columns map[string]Column) (*Batch, error) {
	batch := &Batch{rows: rows, names: sortedNames(columns), columns: make([]Column, len(columns))}
	for i, name := range batch.names {
		batch.columns[i] = columns[name]
	}
	if err := batch.check(); err != nil {
		return nil, err
	}
	return batch, nil
}

func (b *Batch) check() error {
	if len(b.rows.Groups) != len(b.rows.IDs) {
		return fmt.Errorf("there are %d row ids but %d group ids", len(b.rows.IDs), len(b.rows.Groups))
	}
	for i, name := range b.names {
		switch column := &b.columns[i]; {
		case name == "" || isReserved(name):
			return fmt.Errorf("column name %q is empty, or reserved for frames", name)
		case column.typ.Kind == "":
			return fmt.Errorf("column %q was never filled", name)
		case column.rows != b.Len():
			return fmt.Errorf("column %q has %d rows, but the batch has %d", name, column.rows, b.Len())
		}
	}
	return nil
}

// Len returns the number of rows.
func (b *Batch) Len() int { return b.rows.Len() }

// Rows returns the rows' ids and groups. The caller must not change them.
func (b *Batch) Rows() Rows { return b.rows }

// Names returns the column names in alphabetical order.
func (b *Batch) Names() []string { return slices.Clone(b.names) }

// Column returns a column, and whether the batch has it.
func (b *Batch) Column(name string) (Column, bool) {
	if column := b.find(name); column != nil {
		return *column, true
	}
	return Column{}, false
}

// Select returns the batch with only the named columns.
func (b *Batch) Select(names ...string) (*Batch, error) {
	selected := make(map[string]Column, len(names))
	for _, name := range names {
		var found bool
		if selected[name], found = b.Column(name); !found {
			return nil, missingColumn(name, b.Names())
		}
	}
	return NewWithRows(b.rows, selected)
}

// Take returns the rows at these positions, which may repeat. Adjacent rows
// are not copied. Like indexing, it panics on a position out of range.
func (b *Batch) Take(rows []int) *Batch {
	out := &Batch{rows: b.rows.Take(rows), names: b.names, columns: slices.Clone(b.columns)}
	for i, column := range b.columns {
		out.columns[i] = column.take(rows)
	}
	return out
}

// Layout returns a column's type and row lengths, and whether the batch has it.
func (b *Batch) Layout(name string) (Layout, bool) {
	column := b.find(name)
	if column == nil {
		return Layout{}, false
	}
	return Layout{Type: column.typ, Lengths: column.Lengths()}, true
}

func (b *Batch) typeOf(name string) Type { return b.find(name).typ }

func (b *Batch) concat(parts []*Batch, rows Rows, types map[string]Type, padding Padding) (*Batch, error) {
	out := &Batch{rows: rows, names: b.names, columns: slices.Clone(b.columns)}
	for i, name := range b.names {
		typ := types[name]
		var runs []run
		for _, part := range parts {
			if part.Len() == 0 {
				continue
			}
			column, err := part.columns[i].widen(typ.Shape, padding)
			if err != nil {
				return nil, fmt.Errorf("column %q: %w", name, err)
			}
			runs = append(runs, run{column: &column, step: 1, count: column.rows})
		}
		out.columns[i] = assemble(alloc, typ, runs)
	}
	return out, nil
}

func sortedNames[C any](columns map[string]C) []string { return slices.Sorted(maps.Keys(columns)) }

func missingColumn(name string, have []string) error {
	return fmt.Errorf("there is no column %q, only %q", name, have)
}
