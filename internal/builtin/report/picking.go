package report

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/seed"
	"github.com/callboard/callboard/internal/run/samples"
)

// These bound what is fetched to be saved, where groups are huge.
const (
	maxGroupRows = 256
	maxPicked    = 2048
)

// PickArgs are the args of pick.
type PickArgs struct {
	// Random is how many rows are picked by chance, each of another group.
	Random int
}

// Picks says which rows are saved.
type Picks struct {
	Picked []bool
	Pick   batching.Column
}

// pick is a row's value in that column.
type pick struct {
	samples.Note
	// Place is its group's among those that are saved. The last give way first if there is too much.
	Place int `json:"place"`
}

// Pick chooses a step's samples by their reward and length alone, so that only those few rows' texts are fetched.
//
//callboard:method scope=batch
func (*Report) Pick(_ context.Context, batch *batching.Batch, args PickArgs) (Picks, error) {
	rows := batch.Rows()
	// Chance goes by the group alone, so every evaluation keeps the same prompts.
	groups, chance := rows.ByGroup(), func(group []int) uint64 { return seed.Mix(seed.Text("sample"), uint64(rows.Groups[group[0]])) }
	slices.SortFunc(groups, func(a, b []int) int { return cmp.Compare(chance(a), chance(b)) })

	why, chosen := map[int][]string{}, []int{}
	choose := func(group, row int, reason string) {
		if why[row] = append(why[row], reason); !slices.Contains(chosen, group) {
			chosen = append(chosen, group)
		}
	}
	for _, wanted := range []struct {
		reason, column string
		sign           float64
	}{{samples.Highest, "reward", 1}, {samples.Lowest, "reward", -1}, {samples.Longest, "length", 1}} {
		if group, row, ok := greatest(batch, wanted.column, wanted.sign, groups); ok {
			choose(group, row, wanted.reason)
		}
	}
	for group := range min(args.Random, len(groups)) {
		choose(group, groups[group][0], samples.Random)
	}

	picked, picks, left := make([]bool, batch.Len()), make([]*pick, batch.Len()), maxPicked
	for place, group := range chosen {
		members := slices.Clone(groups[group])
		slices.SortStableFunc(members, func(a, b int) int { return len(why[b]) - len(why[a]) })
		kept := members[:min(len(members), maxGroupRows)]
		if left -= len(kept); left < 0 {
			break
		}
		for _, row := range kept {
			note := samples.Note{Group: fmt.Sprintf("%016x", uint64(rows.Groups[row])), Size: len(members), Why: why[row], OfRows: batch.Len(), OfGroups: len(groups)}
			picked[row], picks[row] = true, &pick{note, place}
		}
	}
	column, err := batching.FromJSON(picks)
	return Picks{picked, column}, err
}

// greatest finds the first row with the greatest multiple of a column's value. There is none if no row has a number there.
func greatest(batch *batching.Batch, name string, sign float64, groups [][]int) (group, row int, found bool) {
	column, ok := batch.Column(name)
	if !ok {
		return 0, 0, false
	}
	values, err := batching.AsScalars[float64](column)
	for i := 0; i < len(groups) && err == nil; i++ {
		for _, member := range groups[i] {
			if value := values[member]; !math.IsNaN(value) && (!found || sign*value > sign*values[row]) { // None is a NaN too
				group, row, found = i, member, true
			}
		}
	}
	return group, row, found
}
