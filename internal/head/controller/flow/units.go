package flow

import (
	"sort"

	"github.com/callboard/callboard/actor/spec"
)

// units are rows, in the sets that a method's scope keeps together.
type units struct {
	positions []int
	// bounds has one entry more than there are units, which count from its first. It is nil if each row is a unit.
	bounds []int
}

func (st *Stage) units(positions []int) units {
	switch {
	case len(positions) > 0 && st.Method.Scope == spec.BatchScope:
		return units{positions, []int{0, len(positions)}}
	case !st.Route.WholeGroups:
		return units{positions: positions}
	}
	grouped := units{make([]int, 0, len(positions)), []int{0}}
	for _, members := range st.set.Take(positions).ByGroup() {
		for _, at := range members {
			grouped.positions = append(grouped.positions, positions[at])
		}
		grouped.bounds = append(grouped.bounds, len(grouped.positions))
	}
	return grouped
}

func (u units) count() int {
	if u.bounds == nil {
		return len(u.positions)
	}
	return len(u.bounds) - 1
}

// rows returns how many the first n units have.
func (u units) rows(n int) int {
	if u.bounds == nil {
		return n
	}
	return u.bounds[n] - u.bounds[0]
}

// within returns how many of the first units fit in so many rows.
func (u units) within(rows int) int {
	return sort.Search(u.count(), func(i int) bool { return u.rows(i+1) > rows })
}

func (u units) at(i int) []int { return u.positions[u.rows(i):u.rows(i+1):u.rows(i+1)] }

// split returns the first n units, and the others.
func (u units) split(n int) (first, rest units) {
	rows := u.rows(n)
	first.positions, rest.positions = u.positions[:rows:rows], u.positions[rows:]
	if u.bounds != nil {
		first.bounds, rest.bounds = u.bounds[:n+1], u.bounds[n:]
	}
	return first, rest
}
