package datareader

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/callboard/callboard/batching"
)

func isNumeric(typ batching.Type) bool {
	return typ.Kind == batching.Dense || typ.Kind == batching.Ragged
}

// toColumn gives JSON values a type. An error's text follows the column's name.
func toColumn(typ batching.Type, values []json.RawMessage) (batching.Column, error) {
	switch {
	case typ.Kind == batching.JSON:
		return batching.FromJSON(values) // an absent value becomes null
	case slices.ContainsFunc(values, func(v json.RawMessage) bool { return v == nil }):
		return batching.Column{}, errors.New("is missing")
	case isNumeric(typ):
		return numberColumn(typ, values)
	}
	texts := make([]string, len(values))
	for i, value := range values {
		switch first := value[0]; {
		case first == '"':
			if err := json.Unmarshal(value, &texts[i]); err != nil {
				return batching.Column{}, err
			}
		case first == '-' || '0' <= first && first <= '9':
			texts[i] = string(value)
		default:
			return batching.Column{}, mismatch(value, typ, "write it as text in quotes")
		}
	}
	if typ.Kind == batching.String {
		return batching.FromStrings(texts), nil
	}
	rows, err := batching.AsBytes(batching.FromStrings(texts))
	return batching.FromBytes(rows), err
}

func mismatch(value json.RawMessage, typ batching.Type, fix string) error {
	const most = 40
	shown := []rune(string(value[:min(len(value), 4*most+1)]))
	if len(shown) > most {
		shown = append(shown[:most], '…')
	}
	if string(value) == "null" {
		fix = "give it a value, or remove the line"
	}
	return fmt.Errorf("is %s, but a stage reads it as %s; %s", string(shown), typ, fix)
}

// decodeExact decodes sound JSON, and keeps its numbers as they were written.
func decodeExact(value json.RawMessage) (decoded any) {
	decoder := json.NewDecoder(bytes.NewReader(value))
	decoder.UseNumber()
	_ = decoder.Decode(&decoded)
	return decoded
}

// shapeOf measures nested lists along their first items.
func shapeOf(value any) (shape []int) {
	for {
		items, ok := value.([]any)
		if !ok {
			return shape
		}
		if shape = append(shape, len(items)); len(items) == 0 {
			return shape
		}
		value = items[0]
	}
}

// flatten appends the leaves of nested lists, and reports whether they have this shape.
func flatten(leaves *[]any, value any, shape []int) bool {
	items, isList := value.([]any)
	if len(shape) == 0 {
		*leaves = append(*leaves, value)
		return !isList
	}
	return isList && len(items) == shape[0] && !slices.ContainsFunc(items, func(item any) bool { return !flatten(leaves, item, shape[1:]) })
}

func numberColumn(typ batching.Type, values []json.RawMessage) (batching.Column, error) {
	var data []byte
	offsets := make([]int64, 1, len(values)+1)
	for _, value := range values {
		decoded, shape := decodeExact(value), typ.Shape
		items, _ := decoded.([]any)
		if typ.Kind == batching.Ragged {
			shape = append([]int{len(items)}, shape...)
		}
		var leaves []any
		if !flatten(&leaves, decoded, shape) {
			return batching.Column{}, mismatch(value, typ, shapeFix(typ))
		}
		elements, err := toElements(leaves, typ.DType)
		if err != nil {
			return batching.Column{}, mismatch(value, typ, err.Error())
		}
		data, offsets = append(data, elements.Data()...), append(offsets, offsets[len(offsets)-1]+int64(len(items)))
	}
	return batching.NewColumn(typ, len(values), data, offsets)
}

func shapeFix(typ batching.Type) string {
	switch {
	case typ.Kind == batching.Dense && len(typ.Shape) == 0:
		return "write a single number"
	case typ.Kind == batching.Dense:
		return fmt.Sprintf("write lists of the shape %v on every line", typ.Shape)
	case len(typ.Shape) == 0:
		return "write a list of numbers"
	}
	return fmt.Sprintf("write a list whose items have the shape %v", typ.Shape)
}

// toElements returns errors that word the fix.
func toElements(leaves []any, dtype batching.DType) (batching.Column, error) {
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

func parseAll[T batching.Element](leaves []any, dtype batching.DType, parse func(string) (T, error)) (batching.Column, error) {
	numbers := make([]T, len(leaves))
	for i, leaf := range leaves {
		var text string
		switch leaf {
		case false:
			text = "0"
		case true:
			text = "1"
		case "NaN", "+Inf", "-Inf":
			text = leaf.(string)
		default:
			number, ok := leaf.(json.Number)
			if !ok && dtype != batching.Bool {
				return batching.Column{}, errors.New("write numbers only, without quotes")
			}
			text = string(number)
		}
		var err error
		if numbers[i], err = parse(text); err != nil {
			return batching.Column{}, err
		}
	}
	return batching.FromScalars(numbers).Convert(dtype)
}

func parseBool(text string) (bool, error) {
	if text != "0" && text != "1" {
		return false, errors.New("write true or false, without quotes")
	}
	return text == "1", nil
}

func parseFloat(text string, dtype batching.DType) (float64, error) {
	const f16Overflow = 65520
	value, err := strconv.ParseFloat(text, 8*max(dtype.Size(), 4))
	if err != nil || dtype == batching.F16 && math.Abs(value) >= f16Overflow && !math.IsInf(value, 0) {
		return 0, errors.New("make it smaller, or read it as a wider type")
	}
	return value, nil
}

// parseWhole also takes 3.0, which is how data frames write integers once a column has had a gap.
func parseWhole[T int64 | uint64](text string, parse func(string, int, int) (T, error)) (T, error) {
	value, err := parse(text, 10, 64)
	if err == nil {
		return value, nil
	}
	if float, err := strconv.ParseFloat(text, 64); err == nil && float == math.Trunc(float) && math.Abs(float) < 1<<53 {
		if value, err := parse(strconv.FormatInt(int64(float), 10), 10, 64); err == nil {
			return value, nil
		}
	}
	return 0, errors.New("write a whole number in that type's range")
}
