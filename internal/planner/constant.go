package planner

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/callboard/callboard/batching"
)

// Constant returns a column of one row with a JSON number, boolean or string,
// in the given type as far as that is known. Among floats, null is [batching.None]. Its error follows the value's name.
func Constant(value json.RawMessage, typ batching.Type) (batching.Column, error) {
	var parsed any
	switch err := json.Unmarshal(value, &parsed); {
	case err != nil:
		return batching.Column{}, err
	case typ.Kind == batching.JSON:
		return batching.FromJSON([]json.RawMessage{value})
	case typ.Kind == batching.Ragged && typ.DType != "" && string(value) == "[]":
		return batching.NewColumn(typ, 1, nil, []int64{0, 0})
	case parsed == nil && typ.DType.IsFloat():
		parsed = batching.None()
	}
	wrong := fmt.Errorf("must suit the type %s, and %.40s does not", typ, value)
	var column batching.Column
	switch v := parsed.(type) {
	case string:
		if typ.Kind != "" && typ.Kind != batching.String {
			return column, wrong
		}
		return batching.FromStrings([]string{v}), nil
	case bool:
		column = batching.FromScalars([]bool{v})
	case float64:
		if typ.DType = cmp.Or(typ.DType, batching.F32); typ.DType.IsFloat() || v != math.Trunc(v) {
			column = batching.FromScalars([]float64{v})
		} else {
			column = batching.FromScalars([]int64{int64(v)})
		}
	default:
		return column, errors.New("must be one number, boolean or text; for other columns, choose the policy drop")
	}
	if typ.Kind != "" && typ.Kind != batching.Dense || slices.ContainsFunc(typ.Shape, func(dim int) bool { return dim != 1 }) {
		return column, wrong
	}
	column, err := column.Convert(cmp.Or(typ.DType, column.Type().DType))
	if err != nil {
		return column, wrong
	}
	return batching.NewColumn(batching.Type{Kind: batching.Dense, DType: column.Type().DType, Shape: typ.Shape}, 1, column.Data(), nil)
}
