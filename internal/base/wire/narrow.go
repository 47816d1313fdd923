package wire

import (
	"fmt"
	"slices"

	"github.com/callboard/callboard/batching"
)

// Selection is some rows and columns of a frame.
type Selection struct {
	Columns []string
	Rows    []uint32
}

// Of returns the selection from a batch, as a frame.
func (s Selection) Of(batch *batching.Batch) (batching.Frame, error) {
	batch, err := batch.Select(s.Columns...)
	if err != nil {
		return batching.Frame{}, err
	}
	if len(s.Rows) > 0 && int(slices.Max(s.Rows)) >= batch.Len() {
		return batching.Frame{}, fmt.Errorf("the frame has only %d rows", batch.Len())
	}
	return batch.Take(Ints(s.Rows)).Frame()
}

// Narrow returns what the view reads of each frame that has to be copied, and
// points its spans at those rows' places in the copies.
func (v *View) Narrow(copied func(frame int) bool) map[int]*Selection {
	selections := make(map[int]*Selection)
	for _, column := range v.GetColumns() {
		for span := range slices.Chunk(column.Spans, SpanFields) {
			frame := int(span[0])
			if !copied(frame) {
				continue
			}
			if selections[frame] == nil {
				selections[frame] = &Selection{}
			}
			selections[frame].add(column.StoredName, span)
		}
	}
	for _, selection := range selections {
		slices.Sort(selection.Columns)
		slices.Sort(selection.Rows)
		selection.Rows = slices.Compact(selection.Rows)
	}
	for _, column := range v.GetColumns() {
		spans := column.Spans
		column.Spans = nil
		for span := range slices.Chunk(spans, SpanFields) {
			selection := selections[int(span[0])]
			if selection == nil {
				column.Spans = append(column.Spans, span...)
				continue
			}
			for n := range span[3] {
				row, _ := slices.BinarySearch(selection.Rows, span[1]+n*span[2])
				column.addRow(span[0], uint32(row))
			}
		}
	}
	return selections
}

func (s *Selection) add(column string, span []uint32) {
	if !slices.Contains(s.Columns, column) {
		s.Columns = append(s.Columns, column)
	}
	for n := range span[3] {
		s.Rows = append(s.Rows, span[1]+n*span[2])
	}
}

// addRow adds a row of a frame, to the last span if it continues that.
func (c *ViewColumn) addRow(frame, row uint32) {
	const start, step, count = 1, 2, 3
	if n := len(c.Spans); n > 0 && c.Spans[n-SpanFields] == frame {
		last := c.Spans[n-SpanFields:]
		if last[count] == 1 && row >= last[start] {
			last[step] = row - last[start]
		}
		if row == last[start]+last[step]*last[count] {
			last[count]++
			return
		}
	}
	c.Spans = append(c.Spans, frame, row, 1, 1)
}
