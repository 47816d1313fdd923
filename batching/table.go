package batching

import (
	"errors"
	"fmt"
	"slices"
)

// Table is a batch or a view. Every route works on both.
type Table[T any] interface {
	*Batch | *View
	Len() int
	Rows() Rows
	Names() []string
	Layout(name string) (Layout, bool)
	Take(rows []int) T

	typeOf(name string) Type
	concat(parts []T, rows Rows, types map[string]Type, padding Padding) (T, error)
}

// SliceStride returns the rows start, start+step, start+2*step and so on.
func SliceStride[T Table[T]](table T, start, step int) (T, error) {
	if start < 0 || step < 1 {
		return nil, fmt.Errorf("a stride needs a start of at least 0 and a step of at least 1, not %d and %d", start, step)
	}
	return table.Take(strided(table.Len(), start, step)), nil
}

func strided(n, start, step int) []int {
	positions := make([]int, 0, max(n-start, 0)/max(step, 1)+1)
	for at := start; at < n; at += min(step, n) {
		positions = append(positions, at)
	}
	return positions
}

// Concat appends the parts' rows. All must have the same columns, of the same
// types, except that the shapes of a part without rows do not count.
func Concat[T Table[T]](parts ...T) (T, error) { return concat(parts, Padding{}, false) }

// ConcatPadded is [Concat] for dense columns whose shapes differ between
// parts: each dimension is padded to the largest.
func ConcatPadded(padding Padding, parts ...*Batch) (*Batch, error) {
	return concat(parts, padding, true)
}

func concat[T Table[T]](parts []T, padding Padding, padded bool) (T, error) {
	if len(parts) == 0 || slices.Contains(parts, nil) {
		return nil, errors.New("cannot concatenate no parts, or a nil one")
	}
	var rows Rows
	names := parts[0].Names()
	for i, part := range parts {
		if theirs := part.Names(); !slices.Equal(theirs, names) {
			return nil, fmt.Errorf("part %d has the columns %q, but part 0 has %q", i, theirs, names)
		}
		rows.IDs = append(rows.IDs, part.Rows().IDs...)
		rows.Groups = append(rows.Groups, part.Rows().Groups...)
	}
	types := make(map[string]Type, len(names))
	each := make([]Type, len(parts))
	filled := max(slices.IndexFunc(parts, func(part T) bool { return part.Len() > 0 }), 0)
	for _, name := range names {
		for i, part := range parts {
			each[i] = part.typeOf(name)
		}
		// With no row to go by, a method cannot know the shape of its tensors.
		for i, part := range parts {
			if like := each[filled]; part.Len() == 0 && each[i].Kind == like.Kind && (like.Kind == Ragged || !padded) {
				each[i].Shape = like.Shape
			}
		}
		var err error
		if types[name], err = commonType(each, padded); err != nil {
			return nil, fmt.Errorf("column %q: %w", name, err)
		}
	}
	return parts[0].concat(parts, rows, types, padding)
}

// Gather undoes any route: it returns the rows of order, found in the parts by
// id. Of a row that several parts have, as after a broadcast, the first counts.
func Gather[T Table[T]](order Rows, parts ...T) (T, error) {
	all, err := Concat(parts...)
	if err != nil {
		return nil, err
	}
	return reorder(all, order)
}

func reorder[T Table[T]](table T, order Rows) (T, error) {
	ids := table.Rows().IDs
	if slices.Equal(ids, order.IDs) {
		return table, nil
	}
	index := make(map[RowID]int, len(ids))
	for at, id := range slices.Backward(ids) {
		index[id] = at
	}
	positions := make([]int, order.Len())
	for i, id := range order.IDs {
		at, found := index[id]
		if !found {
			return nil, fmt.Errorf("row %d (id %#x) is missing", i, uint64(id))
		}
		positions[i] = at
	}
	return table.Take(positions), nil
}
