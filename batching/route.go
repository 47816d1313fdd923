package batching

import (
	"fmt"
	"slices"
)

// RouteKind is a way of dealing rows out to parts.
type RouteKind string

// The routes.
const (
	// Split gives each part a contiguous range, with the remainder to the first parts.
	Split RouteKind = "split"
	// Stride gives part i of n the rows i, i+n, i+2n and so on.
	Stride RouteKind = "stride"
	// Balance evens out the parts' token counts.
	Balance RouteKind = "balance"
	// Broadcast gives every part all rows.
	Broadcast RouteKind = "broadcast"
)

// Route says how to deal rows out. The zero value splits by index.
type Route struct {
	Kind RouteKind `json:"kind,omitempty"`
	// WholeGroups deals out groups instead of single rows.
	WholeGroups bool `json:"whole_groups,omitempty"`
	// By names the columns whose lengths a balanced route counts, as for [Tokens].
	By []string `json:"by,omitempty"`
	// EqualCounts makes a balanced route give each part as many rows (or
	// groups) as any other, give or take one.
	EqualCounts bool `json:"equal_counts,omitempty"`
}

// Range is the positions from Start up to, but not including, End.
type Range struct{ Start, End int }

// SplitIndex cuts n positions into contiguous ranges, with the remainder to the first.
func SplitIndex(n, parts int) ([]Range, error) {
	if n < 0 || parts < 1 {
		return nil, fmt.Errorf("cannot split %d rows into %d parts", n, parts)
	}
	ranges := make([]Range, parts)
	start := 0
	for i := range ranges {
		end := start + n/parts
		if i < n%parts {
			end++
		}
		ranges[i], start = Range{start, end}, end
	}
	return ranges, nil
}

// Scatter deals the table's rows out to parts. Any number of rows works, so
// some parts may be empty. Within a part, rows keep their order.
func Scatter[T Table[T]](table T, route Route, parts int) ([]T, error) {
	assigned, err := Assign(table, route, parts)
	if err != nil {
		return nil, err
	}
	shards := make([]T, parts)
	for i, rows := range assigned {
		shards[i] = table.Take(rows)
	}
	return shards, nil
}

// Assign returns the positions of the rows that [Scatter] gives to each part.
func Assign[T Table[T]](table T, route Route, parts int) ([][]int, error) {
	// What is dealt out is rows, or else groups.
	var groups [][]int
	units := table.Len()
	if route.WholeGroups {
		groups = table.Rows().ByGroup()
		units = len(groups)
	}
	ranges, err := SplitIndex(units, parts)
	if err != nil {
		return nil, err
	}
	dealt := make([][]int, parts)
	switch route.Kind {
	case Split, "":
		for i, r := range ranges {
			dealt[i] = strided(r.End, r.Start, 1)
		}
	case Stride:
		for i := range dealt {
			dealt[i] = strided(units, i, parts)
		}
	case Broadcast:
		for i := range dealt {
			dealt[i] = strided(units, 0, 1)
		}
	case Balance:
		weights, err := Tokens(table, route.By)
		if err != nil {
			return nil, err
		}
		if route.WholeGroups {
			weights = sumsOver(groups, weights)
		}
		dealt = balance(weights, parts, route.EqualCounts)
	default:
		return nil, fmt.Errorf("unknown route %q; choose split, stride, balance or broadcast", route.Kind)
	}
	for i, share := range dealt {
		if route.WholeGroups {
			dealt[i] = make([]int, 0, len(share))
			for _, group := range share {
				dealt[i] = append(dealt[i], groups[group]...)
			}
		}
		slices.Sort(dealt[i])
	}
	return dealt, nil
}

func sumsOver(groups [][]int, tokens []int) []int {
	sums := make([]int, len(groups))
	for i, group := range groups {
		for _, row := range group {
			sums[i] += tokens[row]
		}
	}
	return sums
}

// Tokens returns each row's total length in the named columns. By default it counts
// the ragged columns of integers, or else all ragged ones, or else the strings, or else 1.
func Tokens[T Table[T]](table T, by []string) ([]int, error) {
	for _, counts := range []func(Type) bool{
		func(t Type) bool { return t.Kind == Ragged && t.DType.isInteger() },
		func(t Type) bool { return t.Kind == Ragged },
		func(t Type) bool { return t.Kind == String || t.Kind == JSON },
	} {
		if len(by) == 0 {
			by = slices.DeleteFunc(table.Names(), func(name string) bool { return !counts(table.typeOf(name)) })
		}
	}
	if len(by) == 0 {
		return slices.Repeat([]int{1}, table.Len()), nil
	}
	tokens := make([]int, table.Len())
	for _, name := range by {
		layout, ok := table.Layout(name)
		if !ok {
			return nil, missingColumn(name, table.Names())
		}
		if layout.Type.Kind == Dense {
			return nil, fmt.Errorf("cannot balance by %q, whose rows (%s) are all one size; name a ragged column", name, layout.Type)
		}
		for row, length := range layout.Lengths {
			tokens[row] += length
		}
	}
	return tokens, nil
}
