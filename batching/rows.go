package batching

// RowID names a row for the whole of a run. Columns are joined by it, and
// random streams derive from it.
type RowID uint64

// GroupID names the rows that share a prompt.
type GroupID uint64

// Rows says which rows a batch or a view has. Its slices are equally long.
type Rows struct {
	IDs    []RowID
	Groups []GroupID
}

// NumberedRows returns n rows with the ids 0 to n-1, each in a group of its own.
func NumberedRows(n int) Rows {
	rows := Rows{IDs: make([]RowID, n), Groups: make([]GroupID, n)}
	for i := range n {
		rows.IDs[i], rows.Groups[i] = RowID(i), GroupID(i)
	}
	return rows
}

// Child returns the id of the n-th row that a method made from this one.
func (id RowID) Child(n int) RowID { return RowID(mix(^uint64(id), uint64(n))) }

// mix is the SplitMix64 finalizer. For a fixed seed it is one to one, so
// siblings never collide. Stored runs depend on its exact values.
func mix(seed, n uint64) uint64 {
	z := seed + (n+1)*0x9e3779b97f4a7c15
	z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
	z = (z ^ z>>27) * 0x94d049bb133111eb
	return z ^ z>>31
}

// Len returns the number of rows.
func (r Rows) Len() int { return len(r.IDs) }

// Expand returns the rows that a method made from r, where parents[i] is the
// position in r of the i-th new row's parent. Each inherits its parent's group.
func (r Rows) Expand(parents []int) Rows {
	children := r.Take(parents)
	born := make([]int, r.Len())
	for i, parent := range parents {
		children.IDs[i] = r.IDs[parent].Child(born[parent])
		born[parent]++
	}
	return children
}

// ByGroup returns the positions of each group's rows, in order of first appearance.
func (r Rows) ByGroup() [][]int {
	var members [][]int
	index := make(map[GroupID]int)
	for row, group := range r.Groups {
		at, seen := index[group]
		if !seen {
			at, index[group] = len(members), len(members)
			members = append(members, nil)
		}
		members[at] = append(members[at], row)
	}
	return members
}

// Take returns the rows at these positions.
func (r Rows) Take(rows []int) Rows {
	return Rows{IDs: pick(r.IDs, rows), Groups: pick(r.Groups, rows)}
}

func pick[T any](values []T, rows []int) []T {
	picked := make([]T, len(rows))
	for i, row := range rows {
		picked[i] = values[row]
	}
	return picked
}
