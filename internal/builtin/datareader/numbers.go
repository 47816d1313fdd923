package datareader

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/builtin/datareader/value"
)

// maxLeaves is how many numbers are gathered to be parsed together. Until then each takes several times its size.
const maxLeaves = 1 << 16

func isNumeric(typ batching.Type) bool {
	return typ.Kind == batching.Dense || typ.Kind == batching.Ragged
}

// listOf returns the list that a cell spells, and else v.
func listOf(v value.Value) value.Value {
	if nested := v.Nested(); nested.Kind() == value.List {
		return nested
	}
	return v
}

// shapeOf measures nested lists along their first items.
func shapeOf(v value.Value) (shape []int) {
	for v.Kind() == value.List {
		items := slices.Collect(v.Items())
		if shape = append(shape, len(items)); len(items) == 0 {
			break
		}
		v = items[0]
	}
	return shape
}

// flatten appends the leaves of nested lists, and reports whether they have this shape.
func flatten(leaves *[]value.Value, v value.Value, shape []int) bool {
	if len(shape) == 0 {
		*leaves = append(*leaves, v)
		return v[0] != '['
	}
	n := 0
	for item := range v.Items() {
		if n++; !flatten(leaves, item, shape[1:]) {
			return false
		}
	}
	return v[0] == '[' && n == shape[0]
}

func numberColumn(typ batching.Type, values []value.Value) (batching.Column, error) {
	leaves := make([]value.Value, 0, len(values))
	offsets := make([]int64, 1, len(values)+1)
	var data []byte
	for i, v := range values {
		shape, items := typ.Shape, 0
		if v = listOf(v); typ.Kind == batching.Ragged {
			for range v.Items() {
				items++
			}
			shape = append([]int{items}, shape...)
		}
		if !flatten(&leaves, v, shape) {
			return batching.Column{}, mismatch(v, typ, shapeFix(typ))
		}
		offsets = append(offsets, offsets[len(offsets)-1]+int64(items))
		if len(leaves) < maxLeaves && i+1 < len(values) {
			continue
		}
		elements, err := toElements(leaves, typ.DType)
		if err != nil {
			return batching.Column{}, blame(typ, values[:i+1], err)
		}
		data, leaves = append(data, elements.Data()...), leaves[:0]
	}
	return batching.NewColumn(typ, len(values), data, offsets)
}

// blame names the first of the values that cannot be read. One of them has given err.
func blame(typ batching.Type, values []value.Value, err error) error {
	for i := 1; i < len(values); i++ {
		if _, err := numberColumn(typ, values[i-1:i]); err != nil {
			return err
		}
	}
	return mismatch(listOf(values[len(values)-1]), typ, err.Error())
}

func shapeFix(typ batching.Type) string {
	switch {
	case typ.Kind == batching.Dense && len(typ.Shape) == 0:
		return "write a single number"
	case typ.Kind == batching.Dense:
		return fmt.Sprintf("write lists of the shape %v in every record", typ.Shape)
	case len(typ.Shape) == 0:
		return "write a list of numbers"
	}
	return fmt.Sprintf("write a list whose items have the shape %v", typ.Shape)
}

// toElements returns errors that word the fix.
func toElements(leaves []value.Value, dtype batching.DType) (batching.Column, error) {
	switch {
	case dtype == batching.Bool:
		return parseAll(leaves, dtype, parseBool)
	case dtype == batching.U64:
		return parseAll(leaves, dtype, func(text string) (uint64, error) { return parseWhole(text, strconv.ParseUint) })
	case dtype.IsFloat():
		return parseAll(leaves, dtype, func(text string) (float64, error) { return parseFloat(text, dtype) })
	}
	return parseAll(leaves, dtype, func(text string) (int64, error) { return parseWhole(text, strconv.ParseInt) })
}

func parseAll[T batching.Element](leaves []value.Value, dtype batching.DType, parse func(string) (T, error)) (batching.Column, error) {
	numbers := make([]T, len(leaves))
	for i, leaf := range leaves {
		text, ok := numeralOf(leaf)
		if !ok && dtype != batching.Bool {
			return batching.Column{}, errors.New("write numbers only, with no unit or thousands mark")
		}
		var err error
		if numbers[i], err = parse(text); err != nil {
			return batching.Column{}, err
		}
	}
	return batching.FromScalars(numbers).Convert(dtype)
}

func numeralOf(v value.Value) (text string, ok bool) {
	switch kind := v.Kind(); {
	case kind == value.Bool && v[0] == 't':
		return "1", true
	case kind == value.Bool:
		return "0", true
	case kind&(value.Number|value.NotFinite) != 0 || spellsNotFinite(v):
		return v.Text(), true
	case kind&(value.Text|value.Cell) != 0:
		if text, ok = v.Numeral(); !ok && kind == value.Cell {
			return numeralOf(v.Typed())
		}
	}
	return text, ok
}

func spellsNotFinite(v value.Value) bool {
	return string(v) == `"NaN"` || string(v) == `"+Inf"` || string(v) == `"-Inf"`
}

func parseBool(text string) (bool, error) {
	if text != "0" && text != "1" {
		return false, errors.New("write true or false, or 1 or 0")
	}
	return text == "1", nil
}

func parseFloat(text string, dtype batching.DType) (float64, error) {
	const f16Overflow = 65520
	number, err := strconv.ParseFloat(text, 8*max(dtype.Size(), 4))
	if err != nil || dtype == batching.F16 && math.Abs(number) >= f16Overflow && !math.IsInf(number, 0) {
		return 0, errors.New("make it smaller, or read it as a wider type")
	}
	return number, nil
}

// parseWhole also takes 3.0, which is how data frames write integers once a column has had a gap.
func parseWhole[T int64 | uint64](text string, parse func(string, int, int) (T, error)) (T, error) {
	number, err := parse(text, 10, 64)
	if err == nil {
		return number, nil
	}
	if float, err := strconv.ParseFloat(text, 64); err == nil && float == math.Trunc(float) && math.Abs(float) < 1<<53 {
		if number, err := parse(strconv.FormatInt(int64(float), 10), 10, 64); err == nil {
			return number, nil
		}
	}
	return 0, errors.New("write a whole number in that type's range")
}
