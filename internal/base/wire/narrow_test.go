package wire_test

import (
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/wire"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestANarrowedViewReadsTheSameFromLess(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var stored []*batching.Batch
		var parts []*batching.View
		var all []string
		for id := range rapid.IntRange(1, 4).Draw(t, "frames") {
			var texts []string
			for range rapid.IntRange(1, 9).Draw(t, "rows") {
				texts = append(texts, strconv.Itoa(len(all)+len(texts)))
			}
			batch := must(batching.New(map[string]batching.Column{"text": batching.FromStrings(texts), "unread": batching.FromStrings(texts)}))
			layout, _ := batch.Layout("text")
			parts = append(parts, must(batching.NewView(batching.Segment{ID: uint64(id)}, batch.Rows(), map[string]batching.Layout{"text": layout})))
			stored, all = append(stored, batch), append(all, texts...)
		}
		rows := rapid.SliceOf(rapid.IntRange(0, len(all)-1)).Draw(t, "taken")
		view, frames := wire.EncodeView(must(batching.Concat(parts...)).Take(rows), func(s batching.Segment) *wire.Frame { return &wire.Frame{Segment: wire.EncodeSegment(s)} })
		remote := rapid.SliceOfN(rapid.Bool(), len(frames), len(frames)).Draw(t, "remote")

		selections := view.Narrow(func(frame int) bool { return remote[frame] })
		batches := make([]*batching.Batch, len(frames))
		for i, frame := range frames {
			if batches[i] = stored[frame.Segment.Id]; !remote[i] {
				continue
			}
			batches[i] = must(batching.Decode(must(selections[i].Of(batches[i])).AppendTo(nil)))
			column, _ := batches[i].Column("text")
			for _, text := range must(batching.AsStrings(column)) {
				if !slices.Contains(rows, must(strconv.Atoi(text))) || len(batches[i].Names()) != 1 {
					t.Fatalf("row %s or one of the columns %v was copied for nothing", text, batches[i].Names())
				}
			}
		}
		column, _ := must(view.Read(batches, func(size int) []byte { return make([]byte, size) })).Column("text")
		if got := must(batching.AsStrings(column)); !slices.EqualFunc(got, rows, func(text string, row int) bool { return text == all[row] }) {
			t.Fatalf("rows %v were read as %v", rows, got)
		}
	})
}
