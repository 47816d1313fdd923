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
		key, first, records, turn := seed.Mix(plan.Seed, seed.Text("shuffle")), int64(0), data.Records, at
		if data.Weighted() {
			var part int
			part, first, turn = interleave(data.Parts, at)
			key, records = seed.Mix(key, seed.Text("part"), uint64(part)), data.Parts[part].Records
		}
		pass, record := turn/records, turn%records
		if data.Shuffle {
			record = shuffle(record, records, seed.Mix(key, uint64(pass)))
		}
		d.records, d.groups = append(d.records, first+record), append(d.groups, seed.PromptGroup(pass, first+record))
	}
	return d
}

// interleave returns the part that a run's prompt comes from, its first record, and how many prompts it has given
// before. Each part takes its share of the places that those before it leave, evenly spread, so every step has about the same mix.
func interleave(parts []planner.Part, at int64) (part int, first, turn int64) {
	var rest uint64
	for _, p := range parts {
		rest += p.Share
	}
	for ; part < len(parts)-1; part++ {
		share := parts[part].Share
		taken := func(places int64) int64 {
			high, low := bits.Mul64(uint64(places), share)
			low, carry := bits.Add64(low, rest/2, 0)
			rounded, _ := bits.Div64(high+carry, low, rest)
			return int64(rounded)
		}
		before := taken(at)
		if taken(at+1) > before {
			return part, first, before
		}
		at, first, rest = at-before, first+parts[part].Records, rest-share
	}
	return part, first, at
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
