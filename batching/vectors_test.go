package batching_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/test/vectors"
)

type vectorBatch = map[string]vectors.Value

func fromVector(t vectors.Tensor) (batching.Column, error) {
	typ := batching.Type{Kind: batching.Dense, DType: batching.DType(strings.ToUpper(t.DType)), Shape: t.Shape[1:]}
	return batching.NewColumn(typ, t.Shape[0], t.Data, nil)
}

func toBatch(values vectorBatch) (*batching.Batch, error) {
	if values == nil {
		return nil, nil
	}
	all := columns{}
	for name, value := range values {
		var err error
		switch v := value.V.(type) {
		case vectors.Tensor:
			all[name], err = fromVector(v)
		case []any:
			all[name], err = batching.FromJSON(v)
		default:
			all[name] = batching.Column{} // all that Go's types allow for a value without rows
		}
		if err != nil {
			return nil, err
		}
	}
	return batching.New(all)
}

func sameColumns(t *testing.T, got *batching.Batch, want vectorBatch) {
	t.Helper()
	expected := must(toBatch(want))
	equal(t, got.Names(), expected.Names())
	for _, name := range got.Names() {
		equal(t, columnOf(got, name), columnOf(expected, name))
	}
}

func TestSplitIndexVectors(t *testing.T) {
	type in struct{ Length, Splits int }
	type want struct{ Ranges [][2]int }
	vectors.Run(t, "split_index", func(t *testing.T, c vectors.Case[in, want]) {
		c.Fails = c.Fails || c.Input.Length < 0 || c.Input.Splits < 1
		ranges, err := batching.SplitIndex(c.Input.Length, c.Input.Splits)
		if c.Failed(t, err) {
			return
		}
		var got [][2]int
		for _, r := range ranges {
			got = append(got, [2]int{r.Start, r.End})
		}
		equal(t, got, c.Expected.Ranges)
	})
}

func TestConcatVectors(t *testing.T) {
	type in struct{ Parts []vectorBatch }
	type want struct{ Batch vectorBatch }
	vectors.Run(t, "concat", func(t *testing.T, c vectors.Case[in, want]) {
		parts := make([]*batching.Batch, len(c.Input.Parts))
		var unfit error
		for i, part := range c.Input.Parts {
			var err error
			parts[i], err = toBatch(part)
			unfit = errors.Join(unfit, err)
		}
		got, err := batching.ConcatPadded(batching.Padding{}, parts...)
		// The quirks go the other way: any rank is joined, and nothing is dropped or cast in silence.
		if c.Quirk != "" {
			c.Fails = !c.Fails
		}
		if c.Failed(t, errors.Join(unfit, err)) {
			return
		}
		start := 0
		for _, part := range parts {
			if c.Quirk != "" {
				equal(t, got.Take(positions(start, start+part.Len())), part)
			}
			start += part.Len()
		}
		if c.Quirk == "" {
			sameColumns(t, got, c.Expected.Batch)
		}
	})
}

func positions(start, end int) []int {
	var all []int
	for i := start; i < end; i++ {
		all = append(all, i)
	}
	return all
}

func TestStrideVectors(t *testing.T) {
	type in struct {
		Batch       vectorBatch
		Start, Step int
	}
	type want struct{ Batch vectorBatch }
	vectors.Run(t, "stride", func(t *testing.T, c vectors.Case[in, want]) {
		c.Fails = c.Fails || c.Quirk != "" // a negative start, or a value that is no column
		got, err := toBatch(c.Input.Batch)
		if err == nil {
			got, err = batching.SliceStride(got, c.Input.Start, c.Input.Step)
		}
		if c.Failed(t, err) {
			return
		}
		sameColumns(t, got, c.Expected.Batch)
		var stored store
		equal(t, stored.read(must(batching.SliceStride(stored.put(must(toBatch(c.Input.Batch))), c.Input.Start, c.Input.Step))), got)
	})
}

func TestRowsToColumnsVectors(t *testing.T) {
	type in struct {
		Rows       []vectors.Value
		ListExtend bool `json:"list_extend"`
	}
	type want struct{ Columns map[string]vectors.Value }
	vectors.Run(t, "rows_to_columns", func(t *testing.T, c vectors.Case[in, want]) {
		c.Fails = c.Fails || c.Quirk != "" // a missing key would shift its column
		var records []map[string]any
		for _, row := range c.Input.Rows {
			records = append(records, row.V.(map[string]any))
		}
		got, err := batching.ToColumns(records, batching.RecordOptions{Flatten: c.Input.ListExtend})
		if c.Failed(t, err) {
			return
		}
		expected := make(map[string][]any)
		for name, value := range c.Expected.Columns {
			expected[name] = value.V.([]any)
		}
		equal(t, got, expected)
	})
}

func TestCastVectors(t *testing.T) {
	type in struct {
		To     string
		Tensor vectors.Tensor
	}
	type want struct{ Tensor vectors.Tensor }
	vectors.Run(t, "cast", func(t *testing.T, c vectors.Case[in, want]) {
		row := c.Input.Tensor
		row.Shape = append([]int{1}, row.Shape...)
		cast, err := single(must(fromVector(row))).Cast(batching.DType(strings.ToUpper(c.Input.To)))
		if c.Failed(t, err) {
			return
		}
		got := columnOf(cast, "x")
		equal(t, vectors.Tensor{DType: strings.ToLower(string(got.Type().DType)), Shape: got.Type().Shape, Data: got.Data()}, c.Expected.Tensor)
	})
}

func TestBalanceVectors(t *testing.T) {
	type in struct{ Lengths []int }
	type want struct {
		Results []struct {
			K         int
			EqualSize bool `json:"equal_size"`
			MaxSum    int  `json:"max_sum"`
		}
	}
	vectors.Run(t, "balance", func(t *testing.T, c vectors.Case[in, want]) {
		n := len(c.Input.Lengths)
		view := must(batching.NewView(batching.Segment{}, batching.NumberedRows(n), map[string]batching.Layout{
			"tokens": {Type: batching.Type{Kind: batching.Ragged, DType: batching.I32}, Lengths: c.Input.Lengths},
		}))
		for _, result := range c.Expected.Results {
			t.Run(fmt.Sprint(result), func(t *testing.T) {
				parts := must(batching.Assign(view, batching.Route{Kind: batching.Balance, EqualCounts: result.EqualSize}, result.K))
				equal(t, slices.Sorted(slices.Values(slices.Concat(parts...))), positions(0, n))
				for _, part := range parts {
					sum := 0
					for _, row := range part {
						sum += c.Input.Lengths[row]
					}
					if sum > result.MaxSum || len(part) == 0 || result.EqualSize && len(part) != n/result.K {
						t.Errorf("a part has %d rows and %d tokens", len(part), sum)
					}
				}
			})
		}
	})
}
