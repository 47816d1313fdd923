package batching_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/seed"
)

type columns = map[string]batching.Column

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func errOf[T any](_ T, err error) error { return err }

type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

var byContent = cmp.Options{
	cmpopts.EquateEmpty(),
	cmp.Transformer("batch", func(b *batching.Batch) []any {
		all := columns{}
		for _, name := range b.Names() {
			all[name] = columnOf(b, name)
		}
		return []any{b.Rows(), all}
	}),
	cmp.Transformer("column", func(c batching.Column) []any { return []any{c.Type(), c.Len(), c.Lengths(), string(c.Data())} }),
}

func equal[T any](t tester, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, byContent); diff != "" {
		t.Fatalf("-want +got:\n%s", diff)
	}
}

// refused takes errors under the text that each must contain.
func refused(t *testing.T, errs map[string]error) {
	t.Helper()
	for want, err := range errs {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func columnOf(b *batching.Batch, name string) batching.Column {
	column, _ := b.Column(name)
	return column
}

func single(column batching.Column) *batching.Batch { return must(batching.New(columns{"x": column})) }

func tensor[T batching.Element](shape []int, data ...T) batching.Column {
	return must(batching.FromTensor(batching.Tensor[T]{Shape: shape, Data: data}))
}

func encode(b *batching.Batch) []byte { return must(b.Frame()).AppendTo(nil) }

// sample has a column of every kind, and elements of every width.
func sample() *batching.Batch {
	group := seed.PromptGroup(0, 1)
	return must(batching.NewWithRows(batching.Rows{IDs: []batching.RowID{1 << 63, 7}, Groups: []batching.GroupID{group, group}}, columns{
		"done":    batching.FromScalars([]bool{true, false}),
		"half":    must(batching.FromScalars([]float32{0.5, -2}).Convert(batching.F16)),
		"hidden":  tensor([]int{2, 1, 2}, 1.5, 2, 3, 4),
		"tokens":  batching.FromRagged([][]int32{{}, {1, 2, 3}}),
		"patches": must(batching.FromTensors([]batching.Tensor[uint8]{{Shape: []int{1, 3}, Data: []uint8{1, 2, 3}}, {Shape: []int{0, 3}}})),
		"text":    batching.FromStrings([]string{"é<", ""}),
		"blob":    batching.FromBytes([][]byte{nil, {0xff}}),
		"chat":    must(batching.FromJSON([]any{[]string{"<hi>"}, nil})),
	}))
}

var anyDType = rapid.SampledFrom([]batching.DType{
	batching.U8, batching.I8, batching.I16, batching.I32, batching.I64, batching.U64,
	batching.F16, batching.BF16, batching.F32, batching.F64, batching.F8E4M3,
})

func drawColumn(t *rapid.T, rows int) batching.Column {
	typ := batching.Type{Kind: rapid.SampledFrom([]batching.Kind{batching.Dense, batching.Ragged, batching.String, batching.Bytes}).Draw(t, "kind")}
	size := 1
	if typ.Kind == batching.Dense || typ.Kind == batching.Ragged {
		typ.DType, typ.Shape = anyDType.Draw(t, "dtype"), rapid.SliceOfN(rapid.IntRange(0, 2), 0, 2).Draw(t, "shape")
		size = typ.DType.Size()
		for _, dim := range typ.Shape {
			size *= dim
		}
	}
	offsets := make([]int64, rows+1)
	for row := range rows {
		if offsets[row+1] = offsets[row] + 1; typ.Kind != batching.Dense {
			offsets[row+1] = offsets[row] + rapid.Int64Range(0, 4).Draw(t, "length")
		}
	}
	data := make([]byte, size*int(offsets[rows]))
	for i := range data {
		data[i] = byte(i*7 + i>>8 + 1)
	}
	return must(batching.NewColumn(typ, rows, data, offsets))
}

func drawBatch(t *rapid.T) *batching.Batch {
	var rows batching.Rows
	for i, record := range rapid.SliceOfN(rapid.Int64Range(0, 5), 0, 24).Draw(t, "records") {
		group := seed.PromptGroup(0, record)
		rows.IDs, rows.Groups = append(rows.IDs, seed.Sample(group, i)), append(rows.Groups, group)
	}
	all := columns{}
	for i := range rapid.IntRange(0, 4).Draw(t, "columns") {
		all[fmt.Sprint("c", i)] = drawColumn(t, rows.Len())
	}
	return must(batching.NewWithRows(rows, all))
}

// store stands in for the workers' stores.
type store []*batching.Batch

func (s *store) put(b *batching.Batch) *batching.View {
	*s = append(*s, must(batching.Decode(encode(b))))
	layouts := make(map[string]batching.Layout)
	for _, name := range b.Names() {
		layouts[name], _ = b.Layout(name)
	}
	return must(batching.NewView(batching.Segment{ID: uint64(len(*s) - 1)}, b.Rows(), layouts))
}

func (s *store) read(v *batching.View) *batching.Batch {
	return must(v.Materialize(func(segment batching.Segment) (*batching.Batch, error) { return (*s)[segment.ID], nil }))
}
