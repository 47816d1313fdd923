package controller

import (
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/wire"
	"github.com/callboard/callboard/pipeline"
)

// The weight version is one number for all of a stage's rows, and the controller
// is who knows it. So it is in no store: its segment has no node, and its id is the number.

// stampVersion adds the version of the weights that a stage used to its output.
func (c *Controller) stampVersion(st *stage) error {
	rows := st.input.Rows()
	if st.Method.Expands {
		rows = st.born
	}
	if !st.Versioned || rows.Len() == 0 {
		return nil
	}
	const name = pipeline.WeightVersionColumn
	version := c.weightsFor(c.plan.Model(st.Model), st.step.number).Step
	stamp, err := batching.NewView(batching.Segment{ID: uint64(version)}, batching.NumberedRows(1), map[string]batching.Layout{
		name: {Type: batching.Type{Kind: batching.Dense, DType: batching.I64}},
	})
	if err == nil {
		stamp, err = stamp.Inherit(make([]int, rows.Len()), rows)
	}
	if err == nil && st.output != nil {
		stamp, err = st.output.Join(stamp, map[string]string{name: name})
	}
	st.output = stamp
	return err
}

// frameOf returns how a call names a segment.
func frameOf(segment batching.Segment) *wire.Frame {
	if segment.Node != "" {
		return &wire.Frame{Segment: wire.EncodeSegment(segment)}
	}
	// Neither can fail for one number.
	batch, _ := batching.New(map[string]batching.Column{pipeline.WeightVersionColumn: batching.FromScalars([]int64{int64(segment.ID)})})
	frame, _ := batch.Frame()
	return &wire.Frame{Inline: frame.AppendTo(nil), Size: uint64(frame.Size())}
}
