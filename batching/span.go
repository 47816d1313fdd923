package batching

import "fmt"

// Span is Count rows of a stored column, from row Start, Step apart. A step of
// 0 repeats a row.
type Span struct {
	Segment            Segment
	Column             string
	Start, Step, Count int
}

// Spans returns where a column's rows are stored, in the view's order.
func (v *View) Spans(name string) []Span {
	var spans []Span
	var last *source
	for _, c := range v.columns[name].cells {
		if c.source == last {
			span := &spans[len(spans)-1]
			if span.Count == 1 && c.row >= span.Start {
				span.Step = c.row - span.Start
			}
			if c.row == span.Start+span.Step*span.Count {
				span.Count++
				continue
			}
		}
		last = c.source
		spans = append(spans, Span{Segment: last.segment, Column: last.column, Start: c.row, Step: 1, Count: 1})
	}
	return spans
}

// Materialize reads the view's rows from the frames that open returns.
func (v *View) Materialize(open func(Segment) (*Batch, error)) (*Batch, error) {
	out := &Batch{rows: v.rows, names: v.Names()}
	for _, name := range out.names {
		column, err := ReadSpans(v.columns[name].Type, v.Spans(name), open, nil)
		if err != nil {
			return nil, fmt.Errorf("column %q: %w", name, err)
		}
		out.columns = append(out.columns, column)
	}
	return out, nil
}

// ReadSpans builds a column of the given type from the frames that open
// returns. A single span of adjacent rows is read in place.
// Others are gathered into memory from allocate, which need not be zeroed, or with nil from the heap.
func ReadSpans(typ Type, spans []Span, open func(Segment) (*Batch, error), allocate func(size int) []byte) (Column, error) {
	if allocate == nil {
		allocate = alloc
	}
	if err := typ.validate(); err != nil {
		return Column{}, err
	}
	runs := make([]run, 0, 16) // so many stay on the stack
	for _, span := range spans {
		frame, err := open(span.Segment)
		if err != nil {
			return Column{}, err
		}
		located, err := span.locate(frame)
		if err != nil {
			return Column{}, err
		}
		if stored := located.column.typ; !stored.Equal(typ) {
			return Column{}, fmt.Errorf("the stored column %q is %s, not %s", span.Column, stored, typ)
		}
		runs = append(runs, located)
	}
	return assemble(allocate, typ, runs), nil
}

func (s Span) locate(frame *Batch) (run, error) {
	column := frame.find(s.Column)
	if column == nil {
		return run{}, missingColumn(s.Column, frame.Names())
	}
	if s.Start < 0 || s.Step < 0 || s.Count < 1 || s.Start+s.Step*(s.Count-1) >= column.rows {
		return run{}, fmt.Errorf("%d rows from row %d, %d apart, are outside the %d stored", s.Count, s.Start, s.Step, column.rows)
	}
	return run{column: column, start: s.Start, step: s.Step, count: s.Count}, nil
}
