package batching_test

import (
	"testing"

	"github.com/callboard/callboard/batching"
)

func TestAnOriginStaysWithRowsThatAgreeOnIt(t *testing.T) {
	from := func(origin string) *batching.Batch {
		return must(batching.New(map[string]batching.Column{"x": batching.FromRagged([][]float32{{1}, {2, 3}, {}}).WithOrigin(origin)}))
	}
	const origin = `{"a":"é"}`
	for want, batches := range map[string][]*batching.Batch{
		origin: {
			must(batching.Decode(must(from(origin).Frame()).AppendTo(nil))), must(from(origin).Cast(batching.BF16)),
			from(origin).Take([]int{1}), from(origin).Take([]int{2, 0}), must(batching.Concat(from(""), from(origin), from(origin))),
		},
		"": {must(batching.Concat(from(origin), from("another"), from(origin)))},
	} {
		for i, batch := range batches {
			if column, _ := batch.Column("x"); column.Origin() != want {
				t.Errorf("batch %d has the origin %q, want %q", i, column.Origin(), want)
			}
		}
	}
}
