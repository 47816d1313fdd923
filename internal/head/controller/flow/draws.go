package flow

import (
	"fmt"
	"math/bits"
	"strings"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/seed"
	"github.com/callboard/callboard/internal/planner"
)

// draw is the prompts of one step.
type draw struct {
	records []int64
	groups  []batching.GroupID
	// cursor counts the prompts drawn by the whole run, these included.
	cursor int64
}

// drawPrompts returns up to count prompts that follow a cursor. They depend on nothing else, so any leader draws the same.
func drawPrompts(plan *planner.Plan, cursor, count int64) draw {
	data := plan.Data
	d := draw{cursor: cursor + count}
	if data.Limit > 0 {
		d.cursor = min(d.cursor, data.Limit)
	}
	d.records, d.groups = make([]int64, 0, max(d.cursor-cursor, 0)), make([]batching.GroupID, 0, max(d.cursor-cursor, 0))
	for at := cursor; at < d.cursor; at++ {
		epoch, record := at/data.Records, at%data.Records
		if data.Shuffle {
			record = shuffle(record, data.Records, seed.Mix(plan.Seed, seed.Text("shuffle"), uint64(epoch)))
		}
		d.records, d.groups = append(d.records, record), append(d.groups, seed.PromptGroup(epoch, record))
	}
	return d
}

// drawHeldOut returns the prompts of every evaluation. Their epoch is one that training never has.
func drawHeldOut(plan *planner.Plan) (d draw) {
	data := plan.Evaluation.Data
	for record := range data.PromptsPerStep {
		if data.Shuffle {
			record = shuffle(record, data.Records, seed.Mix(plan.Seed, seed.Text("held out")))
		}
		d.records, d.groups = append(d.records, record), append(d.groups, seed.PromptGroup(-1, record))
	}
	return d
}

// shuffle returns element i of a keyed permutation of n, in constant memory: a
// Feistel network over the next power of four, walked until it lands below n.
func shuffle(i, n int64, key uint64) int64 {
	const rounds = 6
	half := (bits.Len64(uint64(n-1)) + 1) / 2
	mask := uint64(1)<<half - 1
	for x := uint64(i); ; {
		left, right := x>>half, x&mask
		for round := range uint64(rounds) {
			left, right = right, left^seed.Mix(key, round, right)&mask
		}
		if x = left<<half | right; x < uint64(n) {
			return int64(x)
		}
	}
}

func describeRows(rows batching.Rows, samples int, recordOf func(batching.GroupID) int64) string {
	const maxNamed = 5
	groups := rows.ByGroup()
	var names []string
	for _, members := range groups[:min(len(groups), maxNamed)] {
		names = append(names, fmt.Sprint(recordOf(rows.Groups[members[0]])))
	}
	text := strings.Join(names, ", ")
	switch {
	case rows.Len() == 1:
		for sample := 0; sample < samples && samples > 1; sample++ {
			if seed.Sample(rows.Groups[0], sample) == rows.IDs[0] {
				return fmt.Sprintf("sample %d of data record %s", sample+1, text)
			}
		}
		return "a row from data record " + text
	case len(groups) == 1:
		return fmt.Sprintf("%d rows from data record %s", rows.Len(), text)
	case len(groups) > maxNamed:
		text += fmt.Sprintf(" and %d more", len(groups)-maxNamed)
	}
	return fmt.Sprintf("%d rows from data records %s", rows.Len(), text)
}
