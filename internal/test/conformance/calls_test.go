package conformance

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/callboard/callboard/actor/dispatch"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/cluster"
	"github.com/callboard/callboard/cluster/local"
	"github.com/callboard/callboard/internal/test/harness"
)

type columns = map[string]batching.Column

func start(t testing.TB, options local.Options) *local.Cluster {
	c := must(local.Start(patient(t), options))
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func (h host) spawn(t testing.TB, c *local.Cluster, name string, options cluster.SpawnOptions) *cluster.Group {
	return must(c.Spawn(patient(t), cluster.External{Actor: h.ref(name)}, options))
}

func (h host) subject(t testing.TB, options cluster.SpawnOptions) *cluster.Group {
	return h.spawn(t, start(t, local.Options{}), "Subject", options)
}

func callBatch(t testing.TB, g *cluster.Group, method string, input cluster.Input, options ...cluster.CallOption) *cluster.Future[*batching.Batch] {
	return cluster.CallBatch(patient(t), g, method, cluster.Request{Input: input}, dispatch.BatchCodec, options...)
}

func callValue[T any](t testing.TB, g *cluster.Group, method string, values ...any) (T, error) {
	return cluster.CallValue[T](patient(t), g, method, cluster.Request{Values: values}).Get(patient(t))
}

func callForEffect(t testing.TB, g *cluster.Group, method string, input cluster.Input) *cluster.Future[struct{}] {
	return cluster.CallValue[struct{}](patient(t), g, method, cluster.Request{Input: input})
}

func data(of columns) cluster.Input { return cluster.Data(must(batching.New(of))) }

func xs(values ...float32) cluster.Input { return data(columns{"x": batching.FromScalars(values)}) }

func read[T any](batch *batching.Batch, name string, as func(batching.Column) (T, error)) T {
	column, _ := batch.Column(name)
	return must(as(column))
}

func everyKind(rows int) *batching.Batch {
	var flags []bool
	var ids []uint64
	var tokens [][]int32
	var patches []batching.Tensor[float64]
	var text []string
	var raw [][]byte
	var chats []any
	for i := range rows {
		flags, ids = append(flags, i%3 == 0), append(ids, math.MaxUint64-uint64(i))
		tokens = append(tokens, slices.Repeat([]int32{int32(-i)}, i%4))
		patches = append(patches, batching.Tensor[float64]{Shape: []int{i % 3, 2}, Data: slices.Repeat([]float64{float64(i), 0.1}, i%3)})
		text, raw = append(text, strings.Repeat("é<\x00", i%3)), append(raw, bytes.Repeat([]byte{0xff, byte(i)}, i%2))
		chats = append(chats, []map[string]any{{"content": fmt.Sprint("ü", i), "n": nil}})
	}
	pixels := make([]batching.Float16, rows*6)
	for i := range pixels {
		pixels[i] = batching.Float16(i % 0x7000)
	}
	return must(batching.New(columns{
		"flag": batching.FromScalars(flags), "id": batching.FromScalars(ids), "tokens": batching.FromRagged(tokens),
		"image":   must(batching.FromTensor(batching.Tensor[batching.Float16]{Shape: []int{rows, 2, 3}, Data: pixels})),
		"patches": must(batching.FromTensors(patches)), "text": batching.FromStrings(text), "raw": batching.FromBytes(raw),
		"chat": must(batching.FromJSON(chats)),
	}))
}

// A frame's bytes show its types, row ids and values alike.
func TestEveryKindOfColumnSurvivesEveryRoute(t *testing.T) {
	onBothHosts(t, func(t *testing.T, h host) {
		c := start(t, local.Options{Workers: 2})
		two, three := h.spawn(t, c, "Subject", cluster.SpawnOptions{Replicas: 2}), h.spawn(t, c, "Subject", cluster.SpawnOptions{Replicas: 3})
		for _, rows := range []int{1, 7, 2000} {
			sent := everyKind(rows)
			strided := callBatch(t, two, "echo", cluster.Data(sent), cluster.WithRoute(batching.Route{Kind: batching.Stride}))
			got := must(callBatch(t, three, "echo", strided).Get(patient(t)))
			if !bytes.Equal(must(got.Frame()).AppendTo(nil), must(sent.Frame()).AppendTo(nil)) {
				t.Errorf("%d rows came back changed", rows)
				equal(t, "records", must(got.Records()), must(sent.Records()))
			}
		}
	})
}

func TestConfigArgsAndConversions(t *testing.T) {
	onBothHosts(t, func(t *testing.T, h host) {
		ctx, c := patient(t), start(t, local.Options{})
		g := must(c.Spawn(ctx, cluster.External{Actor: h.ref("Subject"), Config: map[string]any{"suffix": "!"}}, cluster.SpawnOptions{}))
		typed := func(in columns, args map[string]any) (*batching.Batch, error) {
			return cluster.CallBatch(ctx, g, "typed", cluster.Request{Input: data(in), Args: args}, dispatch.BatchCodec).Get(ctx)
		}
		in := columns{"text": batching.FromStrings([]string{"a", "b"}), "tokens": batching.FromRagged([][]int64{{1, 2}, {}})}
		out := must(typed(in, map[string]any{"scale": 2}))
		equal(t, "labels", read(out, "label", batching.AsStrings), []string{"a!", "b!"})
		equal(t, "totals", read(out, "total", batching.AsScalars[float64]), []float64{6, 0})

		in["bonus"] = batching.FromScalars([]batching.BFloat16{0x3f80, 0x4020})
		in["tokens"] = must(batching.FromTensor(batching.Tensor[uint8]{Shape: []int{2, 2}, Data: []uint8{1, 2, 3, 4}}))
		equal(t, "totals with the optional column", read(must(typed(in, map[string]any{"scale": 1})), "total", batching.AsScalars[float64]), []float64{4, 9.5})

		_, err := typed(in, map[string]any{"scael": 1})
		mentions(t, err, `unknown key "scael"; did you mean "scale"?`)
		in["tokens"] = batching.FromRagged([][]int64{{1 << 40}, {}})
		_, err = typed(in, nil)
		mentions(t, err, `column "tokens"`)
		_, err = c.Spawn(ctx, cluster.External{Actor: h.ref("Subject"), Config: map[string]any{"suffix": 1}}, cluster.SpawnOptions{})
		mentions(t, err, `suffix must be text, not 1; quote it: "1"`)
		_, err = c.Spawn(ctx, cluster.External{Actor: h.ref("Subjetc")}, cluster.SpawnOptions{})
		mentions(t, err, `did you mean "Subject"?`)
	})
}

func TestExpandedRowsDeriveFromTheirParents(t *testing.T) {
	onBothHosts(t, func(t *testing.T, h host) {
		in := data(columns{"text": batching.FromStrings([]string{"a b", "", "c"})})
		out := must(callBatch(t, h.subject(t, cluster.SpawnOptions{Replicas: 3}), "split", in).Get(patient(t)))
		equal(t, "words", read(out, "word", batching.AsStrings), []string{"a", "b", "c"})
		equal(t, "rows", out.Rows(), batching.NumberedRows(3).Expand([]int{0, 0, 2}))
	})
}

func TestPlainValuesAndContext(t *testing.T) {
	onBothHosts(t, func(t *testing.T, h host) {
		ctx, g := patient(t), h.subject(t, cluster.SpawnOptions{Replicas: 2, Ranks: 2, Collective: true})
		if got := must(callValue[[]byte](t, g, "repeat", []byte{0, 255}, 100_000)); !bytes.Equal(got, bytes.Repeat([]byte{0, 255}, 100_000)) {
			t.Errorf("repeat gave %d other bytes", len(got))
		}
		_, err := callValue[[]byte](t, g, "repeat", 1)
		mentions(t, err, "takes 2 arguments, and was given 1")
		where := must(cluster.CallValue[map[string]int](ctx, g, "where", cluster.Request{}, cluster.AtStep(4, 9)).Each(ctx))
		equal(t, "replica 1", where[1], map[string]int{"replica": 1, "replicas": 2, "ranks": 2, "rank": 2, "world": 4, "step": 4, "total_steps": 9, "has_port": 1})
	})
}

func TestMetricsMerge(t *testing.T) {
	onBothHosts(t, func(t *testing.T, h host) {
		got := map[string]float64{}
		for name, value := range must(callForEffect(t, h.subject(t, cluster.SpawnOptions{Replicas: 2}), "observe", xs(2, 6, 3)).Metrics(patient(t))) {
			got[strings.TrimPrefix(name, "subject/")] = value
		}
		equal(t, "metrics", got, map[string]float64{
			"mean": 49.0 / 11, "sum": 11, "min": 2, "max": 6, "last": 3, "std": math.Sqrt(26) / 3, "norm": 7,
			"spread/p50": 7, "spread/p90": 7, "spread/p99": 7, "infinite": math.Inf(1), "a_b_0": 1, "a_b_2": 1,
		})
	})
}

func TestRowStreamsIgnoreTheReplica(t *testing.T) {
	onBothHosts(t, func(t *testing.T, h host) {
		g := h.subject(t, cluster.SpawnOptions{Replicas: 2})
		draw := func(g *cluster.Group, step int) []float32 {
			return read(must(callBatch(t, g, "draw", xs(0, 0, 0, 0), cluster.AtStep(step, 2)).Get(patient(t))), "x", batching.AsScalars[float32])
		}
		first := draw(g, 1)
		equal(t, "one replica's draws", draw(g.Replica(1), 1), first)
		if all := slices.Concat(first, draw(g, 2)); len(slices.Compact(slices.Sorted(slices.Values(all)))) != 8 {
			t.Errorf("rows or steps share numbers: %v", all)
		}
	})
}

func TestCollectivesAndMiniBatches(t *testing.T) {
	var plans [][]string
	onBothHosts(t, func(t *testing.T, h host) {
		g := h.spawn(t, start(t, local.Options{Workers: 2}), "Subject", cluster.SpawnOptions{Replicas: 3, Collective: true, Seed: 5})
		const severalPieces = 600_000
		equal(t, "sums", must(callValue[[]float64](t, g, "reduce", severalPieces)), []float64{6, 6 * severalPieces})

		var plan []string
		for _, rows := range []int{2, 29} {
			lengths := make([]float32, rows)
			for i := range lengths {
				lengths[i] = float32(2 + i*i%37)
			}
			labels := batching.NumberedRows(rows)
			for i := range labels.Groups { // of 10, 9, 3, 3, 3 and 1 rows
				labels.Groups[i] = batching.GroupID(max(i/10, (i-13)/3))
			}
			input := cluster.Data(must(batching.NewWithRows(labels, columns{"x": batching.FromScalars(lengths)})))
			plan = append(plan, read(must(callBatch(t, g, "plan", input).Get(patient(t))), "place", batching.AsStrings)...)
		}
		equal(t, "places over two epochs", strings.Count(strings.Join(plan, ""), "\n"), 2*31)
		plans = append(plans, plan)
	})
	equal(t, "Python's mini-batches against Go's", plans[len(plans)-1], plans[0])
}

func TestAKeptInputStaysValidUntilItIsDropped(t *testing.T) {
	onBothHosts(t, func(t *testing.T, h host) {
		const rows = 1 << 16
		ctx, c := patient(t), start(t, local.Options{StoreSize: 4 << 20})
		g := h.spawn(t, c, "Subject", cluster.SpawnOptions{})
		filled := func(value float32) cluster.Input { return xs(slices.Repeat([]float32{value}, rows)...) }
		// The store holds only a few such batches, so it reuses any whose lease has ended, and fills up if none ends.
		for round := range 12 {
			kept := callForEffect(t, g, "keep", filled(float32(round+1)))
			must(kept.Get(ctx))
			kept.Release()
			for range 3 {
				other := callForEffect(t, g, "scribble", filled(-1))
				mentions(t, other.Wait(ctx), "inputs are read-only")
				other.Release()
			}
			equal(t, "the kept sum", must(callValue[float64](t, g, "drop")), float64((round+1)*(rows-1)))
		}
	})
}

func TestARowThatIsDroppedFailsADriversCall(t *testing.T) {
	onBothHosts(t, func(t *testing.T, h host) {
		_, err := callBatch(t, h.subject(t, cluster.SpawnOptions{}), "spell", data(columns{"text": batching.FromStrings([]string{"a", "abcd"})})).Get(patient(t))
		mentions(t, err, "abcd is too long")
	})
}

func TestFailures(t *testing.T) {
	onBothHosts(t, func(t *testing.T, h host) {
		g := h.subject(t, cluster.SpawnOptions{})
		_, err := callValue[struct{}](t, g, "fail", "error")
		if mentions(t, err, "asked to fail"); errors.Is(err, cluster.ErrActorDied) {
			t.Errorf("an error counts as a death: %v", err)
		}
		_, err = callValue[struct{}](t, g, "fail", "exit")
		if mentions(t, err, "exited with code 3", "last words"); !errors.Is(err, cluster.ErrActorDied) {
			t.Errorf("an exit does not count as a death: %v", err)
		}
	})
}

func TestARunningCallSeesItsCancellation(t *testing.T) {
	onBothHosts(t, func(t *testing.T, h host) {
		g, started := h.subject(t, cluster.SpawnOptions{}), filepath.Join(t.TempDir(), "started")
		call := cluster.CallValue[struct{}](patient(t), g, "linger", cluster.Request{Values: []any{started}})
		harness.Await(t, "the call to run", func() bool { _, err := os.Stat(started); return err == nil })
		call.Cancel()
		equal(t, "cancellations", must(callValue[int](t, g, "cancelled")), 1)
	})
}

func TestCallsOverlapUpToTheConcurrency(t *testing.T) {
	onBothHosts(t, func(t *testing.T, h host) {
		g := h.spawn(t, start(t, local.Options{}), "Pair", cluster.SpawnOptions{})
		sent := func(i int) []float32 { return slices.Repeat([]float32{float32(i)}, 1+100*i) }
		var calls []*cluster.Future[*batching.Batch]
		for i := range 40 {
			calls = append(calls, callBatch(t, g, "meet", xs(sent(i)...)))
		}
		for i, call := range calls {
			equal(t, "result", read(must(call.Get(patient(t))), "x", batching.AsScalars[float32]), sent(i))
		}
	})
}

func BenchmarkCall(b *testing.B) {
	for _, h := range hosts() {
		for _, inFlight := range []int{1, 1000} {
			b.Run(fmt.Sprintf("%s/in_flight=%d", h.name, inFlight), func(b *testing.B) {
				ctx, g := patient(b), h.subject(b, cluster.SpawnOptions{})
				calls := make([]*cluster.Future[int], inFlight)
				for i := 0; b.Loop(); i = (i + 1) % inFlight {
					if calls[i] != nil {
						must(calls[i].Get(ctx))
					}
					calls[i] = cluster.CallValue[int](ctx, g, "cancelled", cluster.Request{})
				}
			})
		}
	}
}
