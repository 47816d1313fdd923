package wire

import (
	"fmt"
	"slices"

	"github.com/callboard/callboard/batching"
)

// SpanFields is how many numbers of ViewColumn.Spans make one span.
const SpanFields = 4

// EncodeView returns a view and the frames that its spans index. It asks
// frameOf for each segment once.
func EncodeView(view *batching.View, frameOf func(batching.Segment) *Frame) (*View, []*Frame) {
	encoded := &View{RowIds: convert[uint64](view.Rows().IDs), GroupIds: convert[uint64](view.Rows().Groups)}
	var frames []*Frame
	index := make(map[batching.Segment]uint32)
	for _, name := range view.Names() {
		layout, _ := view.Layout(name)
		column := &ViewColumn{Name: name, Type: EncodeType(layout.Type)}
		for _, span := range view.Spans(name) {
			at, seen := index[span.Segment]
			if !seen {
				at = uint32(len(frames))
				index[span.Segment], frames = at, append(frames, frameOf(span.Segment))
			}
			// A column's spans all come from one method's output, so they share a stored name.
			column.StoredName = span.Column
			column.Spans = append(column.Spans, at, uint32(span.Start), uint32(span.Step), uint32(span.Count))
		}
		encoded.Columns = append(encoded.Columns, column)
	}
	return encoded, frames
}

// Rows returns the view's rows.
func (v *View) Rows() batching.Rows {
	return batching.Rows{IDs: convert[batching.RowID](v.GetRowIds()), Groups: convert[batching.GroupID](v.GetGroupIds())}
}

// Read builds the batch that the view stands for, out of its decoded frames. Scattered rows are gathered into what allocate returns.
func (v *View) Read(frames []*batching.Batch, allocate func(size int) []byte) (*batching.Batch, error) {
	if err := v.Check(len(frames)); err != nil {
		return nil, err
	}
	open := func(segment batching.Segment) (*batching.Batch, error) { return frames[segment.ID], nil }
	columns := make(map[string]batching.Column, len(v.GetColumns()))
	spans := make([]batching.Span, 0, 16) // so many stay on the stack
	for _, column := range v.GetColumns() {
		spans = slices.Grow(spans[:0], len(column.Spans)/SpanFields)
		for s := range slices.Chunk(column.Spans, SpanFields) {
			spans = append(spans, batching.Span{
				Segment: batching.Segment{ID: uint64(s[0])}, Column: column.StoredName,
				Start: int(s[1]), Step: int(s[2]), Count: int(s[3]),
			})
		}
		var err error
		if columns[column.Name], err = batching.ReadSpans(column.Type.Decode(), spans, open, allocate); err != nil {
			return nil, fmt.Errorf("column %q: %w", column.Name, err)
		}
	}
	return batching.NewWithRows(v.Rows(), columns)
}

// Check makes sure that each column's spans cover the view's rows, out of this many frames.
func (v *View) Check(frames int) error {
	for _, column := range v.GetColumns() {
		rows := 0
		for span := range slices.Chunk(column.Spans, SpanFields) {
			if len(span) != SpanFields || int(span[0]) >= frames {
				return fmt.Errorf("column %q has a span outside its %d frames", column.Name, frames)
			}
			rows += int(span[3])
		}
		if rows != len(v.RowIds) {
			return fmt.Errorf("column %q spans %d rows of %d", column.Name, rows, len(v.RowIds))
		}
	}
	return nil
}

// EncodeType returns a column type as a message.
func EncodeType(t batching.Type) *ColumnType {
	return &ColumnType{Kind: string(t.Kind), Dtype: string(t.DType), Shape: convert[int64](t.Shape)}
}

// Decode returns the column type.
func (t *ColumnType) Decode() batching.Type {
	return batching.Type{Kind: batching.Kind(t.GetKind()), DType: batching.DType(t.GetDtype()), Shape: Ints(t.GetShape())}
}

// Equal reports whether two types are the same.
func (t *ColumnType) Equal(other *ColumnType) bool {
	return t.GetKind() == other.GetKind() && t.GetDtype() == other.GetDtype() && slices.Equal(t.GetShape(), other.GetShape())
}

// EncodeSegment returns a segment's name as a message.
func EncodeSegment(s batching.Segment) *Segment {
	return &Segment{Node: s.Node, Id: s.ID, Generation: s.Generation}
}

// Decode returns the segment's name.
func (s *Segment) Decode() batching.Segment {
	return batching.Segment{Node: s.GetNode(), ID: s.GetId(), Generation: s.GetGeneration()}
}

type integer interface {
	~int | ~int32 | ~int64 | ~uint32 | ~uint64
}

// Ints returns a message's numbers as ints.
func Ints[From integer](values []From) []int { return convert[int](values) }

// Numbers returns ints as a message holds them.
func Numbers[To integer](values []int) []To { return convert[To](values) }

func convert[To, From integer](values []From) []To {
	if len(values) == 0 {
		return nil
	}
	converted := make([]To, len(values))
	for i, value := range values {
		converted[i] = To(value)
	}
	return converted
}
