package batching

import (
	"cmp"
	"fmt"
	"slices"
)

// Column holds one value per row. It is immutable, and may share memory with
// the slices or the frame that it was made from.
type Column struct {
	typ  Type
	rows int
	data []byte
	// offsets counts items from the start of data. Dense columns have none.
	offsets []int64
	origin  string
}

// NewColumn makes a column over little-endian data without copying it. Unless
// the column is dense, row i is the items from offsets[i] to offsets[i+1].
func NewColumn(typ Type, rows int, data []byte, offsets []int64) (Column, error) {
	if err := typ.validate(); err != nil {
		return Column{}, err
	}
	items := rows
	if typ.Kind == Dense {
		offsets = nil
	} else {
		if rows < 0 || len(offsets) != rows+1 || offsets[0] != 0 || !slices.IsSorted(offsets) {
			return Column{}, fmt.Errorf("%d rows need %d offsets that rise from 0", rows, rows+1)
		}
		items = int(offsets[rows])
	}
	size, err := checkedSize(typ.itemSize(), []int{items})
	if err != nil {
		return Column{}, err
	}
	if size != len(data) {
		return Column{}, fmt.Errorf("%d rows of %s take %d bytes, not %d", rows, typ, size, len(data))
	}
	return Column{typ: typ, rows: rows, data: aligned(data, typ.DType.Size()), offsets: offsets}, nil
}

// Type returns the column's type.
func (c Column) Type() Type { return c.typ }

// Origin returns what the column's maker has said of it for its readers. It goes
// with the rows through frames and routes, unless they are joined with rows of another origin.
func (c Column) Origin() string { return c.origin }

// WithOrigin returns the column with this origin.
func (c Column) WithOrigin(origin string) Column {
	c.origin = origin
	return c
}

// Len returns the number of rows.
func (c Column) Len() int { return c.rows }

// Data returns the rows' bytes, end to end. The caller must not change them.
func (c Column) Data() []byte { return c.data }

// Lengths returns each row's items (ragged) or bytes (string, bytes, JSON),
// and nil for a dense column.
func (c Column) Lengths() []int {
	if c.typ.Kind == Dense {
		return nil
	}
	lengths := make([]int, c.rows)
	for i := range lengths {
		lengths[i] = int(c.offsets[i+1] - c.offsets[i])
	}
	return lengths
}

// items returns where rows [from, to) start and end, in items.
func (c *Column) items(from, to int) (start, end int) {
	if c.typ.Kind == Dense {
		return from, to
	}
	return int(c.offsets[from]), int(c.offsets[to])
}

// rowShape returns the shape of one row of a dense or ragged column.
func (c Column) rowShape(row int) []int {
	if c.typ.Kind == Dense {
		return slices.Clone(c.typ.Shape)
	}
	start, end := c.items(row, row+1)
	return append([]int{end - start}, c.typ.Shape...)
}

func (c Column) rowBytes(from, to int) []byte {
	start, end := c.items(from, to)
	size := c.typ.itemSize()
	return c.data[start*size : end*size : end*size]
}

// slice returns rows [from, to) without copying their data.
func (c Column) slice(from, to int) Column {
	out := Column{typ: c.typ, rows: to - from, data: c.rowBytes(from, to), origin: c.origin}
	if c.typ.Kind == Dense {
		return out
	}
	out.offsets = c.offsets[from : to+1]
	if base := out.offsets[0]; base != 0 {
		out.offsets = slices.Clone(out.offsets)
		for i := range out.offsets {
			out.offsets[i] -= base
		}
	}
	return out
}

// run is count rows of a column, step apart.
type run struct {
	column             *Column
	start, step, count int
}

func (r run) contiguous() bool { return r.step == 1 || r.count <= 1 }

// ranges yields the run as half-open ranges of adjacent rows.
func (r run) ranges(yield func(from, to int) bool) {
	if r.contiguous() {
		yield(r.start, r.start+r.count)
		return
	}
	for i := range r.count {
		if row := r.start + i*r.step; !yield(row, row+1) {
			return
		}
	}
}

// assemble joins runs of one type. A lone contiguous run is not copied.
func assemble(allocate func(int) []byte, typ Type, runs []run) Column {
	if len(runs) == 1 && runs[0].contiguous() {
		return runs[0].column.slice(runs[0].start, runs[0].start+runs[0].count)
	}
	out, size, itemSize := Column{typ: typ, origin: commonOrigin(runs)}, 0, typ.itemSize()
	for _, r := range runs {
		out.rows += r.count
		for from, to := range r.ranges {
			start, end := r.column.items(from, to)
			size += (end - start) * itemSize
		}
	}
	out.data = aligned(allocate(size)[:size:size], typ.DType.Size())[:0]
	if typ.Kind != Dense {
		out.offsets = make([]int64, 1, out.rows+1)
	}
	for _, r := range runs {
		for from, to := range r.ranges {
			start, end := r.column.items(from, to)
			out.data = append(out.data, r.column.data[start*itemSize:end*itemSize]...)
			for row := from; row < to && typ.Kind != Dense; row++ {
				length := r.column.offsets[row+1] - r.column.offsets[row]
				out.offsets = append(out.offsets, out.offsets[len(out.offsets)-1]+length)
			}
		}
	}
	return out
}

// commonOrigin passes over runs without one, which is how defaults come.
func commonOrigin(runs []run) (origin string) {
	for _, r := range runs {
		if origin = cmp.Or(origin, r.column.origin); r.column.origin != "" && r.column.origin != origin {
			return ""
		}
	}
	return origin
}

func (c Column) take(rows []int) Column {
	var runs []run
	for _, row := range rows {
		if n := len(runs); n > 0 && runs[n-1].start+runs[n-1].count == row {
			runs[n-1].count++
		} else {
			runs = append(runs, run{column: &c, start: row, step: 1, count: 1})
		}
	}
	return assemble(alloc, c.typ, runs)
}

// commonType returns the type that parts have once joined. Dense shapes of one
// rank may differ only if padding was asked for.
func commonType(types []Type, padded bool) (Type, error) {
	widest := types[0]
	widest.Shape = slices.Clone(widest.Shape)
	for i, typ := range types {
		if typ.Equal(widest) {
			continue
		}
		if typ.Kind != Dense || widest.Kind != Dense || typ.DType != widest.DType || len(typ.Shape) != len(widest.Shape) {
			return Type{}, fmt.Errorf("part %d is %s, but part 0 is %s", i, typ, types[0])
		}
		if !padded {
			return Type{}, fmt.Errorf("part %d is %s, but part 0 is %s; make the column ragged, or pad it", i, typ, types[0])
		}
		for axis, dim := range typ.Shape {
			widest.Shape[axis] = max(widest.Shape[axis], dim)
		}
	}
	return widest, nil
}
