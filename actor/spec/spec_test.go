package spec_test

import (
	"testing"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
)

func reads[T any](as func(batching.Column) (T, error)) func(batching.Column) bool {
	return func(c batching.Column) bool {
		_, err := as(c)
		return err == nil
	}
}

// What "head check" passes must be readable at run time, and the other way round.
func TestAcceptsAgreesWithTheReaders(t *testing.T) {
	column := func(kind batching.Kind, dtype batching.DType, anyShape bool) spec.Column {
		return spec.Column{Type: batching.Type{Kind: kind, DType: dtype}, AnyShape: anyShape}
	}
	given := []batching.Type{{Kind: batching.String}, {Kind: batching.Bytes}, {Kind: batching.JSON}}
	for _, kind := range []batching.Kind{batching.Dense, batching.Ragged} {
		for _, dtype := range []batching.DType{batching.Bool, batching.I64, batching.F16} {
			for _, shape := range [][]int{nil, {1}, {3}, {2, 3}} {
				given = append(given, batching.Type{Kind: kind, DType: dtype, Shape: shape})
			}
		}
	}
	for _, c := range []struct {
		declared spec.Column
		reads    func(batching.Column) bool
	}{
		{column(batching.Dense, batching.F32, false), reads(batching.AsScalars[float32])},
		{column(batching.Dense, batching.Bool, false), reads(batching.AsScalars[bool])},
		{column(batching.Dense, batching.I32, true), reads(batching.AsTensor[int32])},
		{column(batching.Ragged, batching.I32, false), reads(batching.AsRagged[int32])},
		{column(batching.Ragged, batching.F32, true), reads(batching.AsTensors[float32])},
		{column(batching.String, "", false), reads(batching.AsStrings)},
		{column(batching.Bytes, "", false), reads(batching.AsBytes)},
		{column(batching.JSON, "", false), reads(batching.AsJSON[any])},
	} {
		for _, typ := range given {
			empty, err := batching.NewColumn(typ, 0, nil, []int64{0})
			if accepts := c.declared.Accepts(spec.Column{Type: typ}); err != nil || accepts != c.reads(empty) {
				t.Errorf("%s (any shape: %v) accepts %s: %v, but its reader disagrees (%v)", c.declared.Type, c.declared.AnyShape, typ, accepts, err)
			}
		}
		if !c.declared.Accepts(spec.Column{}) || !(spec.Column{}).Accepts(c.declared) {
			t.Errorf("%s does not go with a column of unknown type", c.declared.Type)
		}
	}
}
