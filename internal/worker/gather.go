package worker

import (
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/worker/store"
)

// maxGatheredRows bounds the frame that gatherSmall makes, since a view can repeat a row.
const maxGatheredRows = 256

// gatherSmall puts one frame of the call's own rows in place of several small ones, and reports whether it has.
// Those would be copied to the actor whole, and opening them would take a quarter of a Python actor's time for a small call.
func gatherSmall(invocation *wire.Invocation, inputs []*store.Object) bool {
	view := invocation.Input
	if rows := len(view.GetRowIds()); len(inputs) < 2 || rows == 0 || rows > maxGatheredRows {
		return false
	}
	frames := make([]*batching.Batch, len(inputs))
	for i, input := range inputs {
		if input == nil || len(input.Bytes()) > wire.MaxInline {
			return false
		}
		var err error
		if frames[i], err = input.Batch(); err != nil {
			return false // the actor reports this, and what else may be wrong
		}
	}
	batch, err := view.Read(frames, nil)
	if err != nil {
		return false
	}
	frame, err := batch.Frame()
	if err != nil {
		return false
	}
	invocation.Frames = []*wire.Frame{{Inline: frame.AppendTo(nil), Size: uint64(frame.Size())}}
	for _, column := range view.Columns {
		column.StoredName, column.Spans = column.Name, []uint32{0, 0, 1, uint32(batch.Len())}
	}
	return true
}
