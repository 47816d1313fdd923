package batching_test

import (
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/seed"
	"github.com/callboard/callboard/internal/base/wire"
)

func drawRoute(t *rapid.T) (route batching.Route, parts int) {
	return batching.Route{
		Kind:        rapid.SampledFrom([]batching.RouteKind{"", batching.Split, batching.Stride, batching.Balance, batching.Broadcast}).Draw(t, "route"),
		WholeGroups: rapid.Bool().Draw(t, "whole groups"),
		EqualCounts: rapid.Bool().Draw(t, "equal counts"),
	}, rapid.IntRange(1, 5).Draw(t, "parts")
}

// overTheWire reads a view as an actor does.
func (s *store) overTheWire(v *batching.View) *batching.Batch {
	var frames []*batching.Batch
	encoded, _ := wire.EncodeView(v, func(segment batching.Segment) *wire.Frame {
		frames = append(frames, (*s)[segment.ID])
		return new(wire.Frame)
	})
	var received wire.View
	if err := proto.Unmarshal(must(proto.Marshal(encoded)), &received); err != nil {
		panic(err)
	}
	return must(received.Read(frames, func(size int) []byte { return slices.Repeat([]byte{0xff}, size) }))
}

func (s *store) agrees(t *rapid.T, view *batching.View, batch *batching.Batch) {
	t.Helper()
	equal(t, s.read(view), batch)
	equal(t, s.overTheWire(view), batch)
	for _, name := range batch.Names() {
		got, _ := view.Layout(name)
		want, _ := batch.Layout(name)
		equal(t, got, want)
	}
}

func TestAnyChainOfRoutesGathersBackAndViewsAgree(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var stored store
		whole := drawBatch(t)
		batches, views := []*batching.Batch{whole}, []*batching.View{stored.put(whole)}
		for range rapid.IntRange(1, 4).Draw(t, "routes") {
			at := rapid.IntRange(0, len(batches)-1).Draw(t, "part to route")
			route, parts := drawRoute(t)
			shards, viewShards := must(batching.Scatter(batches[at], route, parts)), must(batching.Scatter(views[at], route, parts))
			for i := range shards {
				stored.agrees(t, viewShards[i], shards[i])
				if rapid.Bool().Draw(t, "a stage stores it anew") {
					viewShards[i] = stored.put(shards[i])
				}
			}
			batches, views = append(slices.Delete(batches, at, at+1), shards...), append(slices.Delete(views, at, at+1), viewShards...)
		}
		equal(t, must(batching.Gather(whole.Rows(), batches...)), whole)
		gathered := must(batching.Gather(whole.Rows(), views...))
		stored.agrees(t, gathered, whole)
		stored.agrees(t, must(batching.Concat(views...)), must(batching.Concat(batches...)))
		if whole.Len() > 0 {
			rows := rapid.SliceOf(rapid.IntRange(0, whole.Len()-1)).Draw(t, "rows, with repeats")
			stored.agrees(t, gathered.Take(rows), whole.Take(rows))
		}
	})
}

func TestRoutesDealEachRowOnceAndFairly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		batch := drawBatch(t)
		route, n := drawRoute(t)
		parts := must(batching.Assign(batch, route, n))
		equal(t, len(parts), n)
		if route.Kind == batching.Broadcast {
			equal(t, parts, slices.Repeat([][]int{positions(0, batch.Len())}, n))
			return
		}
		equal(t, slices.Sorted(slices.Values(slices.Concat(parts...))), positions(0, batch.Len()))
		units, total := make([]int, n), 0
		for i, part := range parts {
			equal(t, slices.IsSorted(part), true)
			if units[i] = len(part); route.WholeGroups {
				units[i] = len(batch.Take(part).Rows().ByGroup())
			}
			total += units[i]
		}
		if route.WholeGroups {
			equal(t, total, len(batch.Rows().ByGroup()))
		}
		fewest, most := slices.Min(units), slices.Max(units)
		if most-fewest > 1 && (fewest == 0 || route.Kind != batching.Balance || route.EqualCounts) {
			t.Fatalf("the parts have %v", units)
		}
	})
}

func TestManyPartsAreBalancedToo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		lengths, parts := rapid.SliceOfN(rapid.IntRange(0, 90), 1, 600).Draw(t, "lengths"), rapid.IntRange(65, 200).Draw(t, "parts")
		rows, total := make([][]int32, len(lengths)), 0
		for row, length := range lengths {
			rows[row], total = make([]int32, length), total+length
		}
		dealt := must(batching.Assign(must(batching.New(map[string]batching.Column{"tokens": batching.FromRagged(rows)})), batching.Route{Kind: batching.Balance}, parts))
		for _, part := range dealt {
			weight := 0
			for _, row := range part {
				weight += lengths[row]
			}
			if weight > total/parts+slices.Max(lengths) {
				t.Fatalf("a part has %d of %d tokens", weight, total)
			}
		}
		if all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(dealt...)))); len(all) != len(rows) || len(slices.Concat(dealt...)) != len(rows) {
			t.Fatalf("the parts are %v", dealt)
		}
	})
}

func TestBalanceCountsTheNamedColumns(t *testing.T) {
	batch := must(batching.New(columns{
		"text":   batching.FromStrings([]string{"a", "a", "aa"}),
		"tokens": batching.FromRagged([][]int{{1, 2}, {1}, {1}}),
	}))
	alone := func(b *batching.Batch, by ...string) []int {
		parts := must(batching.Assign(b, batching.Route{Kind: batching.Balance, By: by}, 2))
		return slices.MinFunc(parts, func(a, b []int) int { return len(a) - len(b) })
	}
	equal(t, alone(batch), []int{0})
	equal(t, alone(batch, "text"), []int{2})
	equal(t, alone(must(batch.Select("text"))), []int{2})
}

func TestJoinMatchesRowsByID(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var stored store
		batch := drawBatch(t)
		extra := must(batching.NewWithRows(batch.Rows(), columns{"x": drawColumn(t, batch.Len())}))
		shuffled := extra.Take(rapid.Permutation(positions(0, batch.Len())).Draw(t, "order"))
		joined := must(stored.put(batch).Join(stored.put(shuffled), map[string]string{"renamed": "x"}))
		stored.agrees(t, must(joined.Select(batch.Names()...)), batch)
		equal(t, columnOf(stored.overTheWire(joined), "renamed"), columnOf(extra, "x"))
	})
}

func TestChildrenInheritAndKeepTheirIDsUnderAnySplit(t *testing.T) {
	var stored store
	batch, parents := sample(), []int{1, 0, 1}
	children := batch.Rows().Expand(parents)
	equal(t, children.IDs, []batching.RowID{batching.RowID(7).Child(0), batching.RowID(1 << 63).Child(0), batching.RowID(7).Child(1)})
	equal(t, children.Groups, batch.Take(parents).Rows().Groups)
	equal(t, batch.Take([]int{1}).Rows().Expand([]int{0, 0}).IDs, []batching.RowID{children.IDs[0], children.IDs[2]})
	inherited := stored.read(must(stored.put(batch).Inherit(parents, children)))
	equal(t, inherited.Rows(), children)
	equal(t, columnOf(inherited, "tokens"), columnOf(batch.Take(parents), "tokens"))
}

// Stored runs replay only while these hold. The first is SplitMix64's first output for seed 0.
func TestRowIDsNeverChange(t *testing.T) {
	equal(t, seed.Sample(batching.GroupID(0), 0), 0xe220a8397b1dcdaf)
	equal(t, seed.PromptGroup(0, 3), batching.GroupID(seed.Sample(batching.GroupID(0xe220a8397b1dcdaf), 3)))
	equal(t, (^batching.RowID(0)).Child(0), 0xe220a8397b1dcdaf)
}

func TestAPartWithoutRowsNeedsNoShape(t *testing.T) {
	var stored store
	full := must(sample().Select("patches", "hidden"))
	empty := must(batching.New(columns{"patches": must(batching.FromTensors[uint8](nil)), "hidden": tensor[float64](nil)}))
	equal(t, must(batching.Gather(full.Rows(), empty, full, empty)), full)
	equal(t, stored.read(must(batching.Gather(full.Rows(), stored.put(empty), stored.put(full)))), full)
}

func TestAdjacentRowsAreNotCopied(t *testing.T) {
	var stored store
	view := stored.put(single(batching.FromScalars([]uint8{1, 2, 3, 4})))
	frame := columnOf(stored[0], "x").Data()
	for _, part := range []*batching.Batch{stored[0].Take([]int{2, 3}), stored.read(view.Take([]int{2, 3}))} {
		if &columnOf(part, "x").Data()[0] != &frame[2] {
			t.Error("the rows were copied")
		}
	}
	equal(t, len(must(batching.SliceStride(view, 0, 2)).Spans("x")), 1)
	equal(t, len(view.Take([]int{1, 1, 1}).Spans("x")), 1)
}

func TestRouteMistakes(t *testing.T) {
	var stored store
	batch := sample()
	view := stored.put(batch)
	span := func(s batching.Span, dtype batching.DType) error {
		return errOf(batching.ReadSpans(batching.Type{Kind: batching.Dense, DType: dtype}, []batching.Span{s}, func(batching.Segment) (*batching.Batch, error) { return batch, nil }, nil))
	}
	refused(t, map[string]error{
		"into 0 parts":                 errOf(batching.Scatter(batch, batching.Route{}, 0)),
		`unknown route "zigzag"`:       errOf(batching.Scatter(batch, batching.Route{Kind: "zigzag"}, 2)),
		`cannot balance by "done"`:     errOf(batching.Scatter(batch, batching.Route{Kind: batching.Balance, By: []string{"done"}}, 2)),
		`no column "absent"`:           errOf(batching.Scatter(view, batching.Route{Kind: batching.Balance, By: []string{"absent"}}, 2)),
		"row 1 (id 0x7) is missing":    errOf(batching.Gather(batch.Rows(), batch.Take([]int{0}))),
		"is missing":                   errOf(view.Join(view.Take([]int{0}), map[string]string{"new": "text"})),
		"both sides":                   errOf(view.Join(view, map[string]string{"text": "text"})),
		"make the column ragged":       errOf(batching.Concat(single(tensor([]int{1, 1}, 1)), single(tensor([]int{1, 2}, 1, 2)))),
		"part 1 is f64, but part 0 is": errOf(batching.Concat(single(tensor([]int{1}, 1)), single(tensor[float64]([]int{0})))),
		"outside the 2 stored":         span(batching.Span{Column: "done", Start: 1, Step: 1, Count: 2}, batching.Bool),
		"is bool, not f32":             span(batching.Span{Column: "done", Count: 1}, batching.F32),
	})
}
