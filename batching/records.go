package batching

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
)

// RecordOptions adjusts [ToColumns].
type RecordOptions struct {
	// Keys names the columns to make. A record that lacks one gets the zero value
	// there. Without Keys, all records must have the keys of the first.
	Keys []string
	// Flatten splices a value that is a []V into its column, one level deep.
	Flatten bool
}

// ToColumns turns records into a list of values for each key. A missing key never shifts a column.
func ToColumns[V any](records []map[string]V, options RecordOptions) (map[string][]V, error) {
	keys := options.Keys
	if keys == nil {
		if len(records) == 0 {
			return nil, errors.New("there are no records to take the keys from")
		}
		keys = sortedNames(records[0])
	}
	columns := make(map[string][]V, len(keys))
	for _, key := range keys {
		columns[key] = make([]V, 0, len(records))
	}
	for i, record := range records {
		found := 0
		for key, column := range columns {
			value, ok := record[key]
			if ok {
				found++
			}
			if list, isList := any(value).([]V); isList && options.Flatten {
				columns[key] = append(column, list...)
			} else {
				columns[key] = append(column, value)
			}
		}
		if options.Keys == nil && (found != len(keys) || found != len(record)) {
			return nil, fmt.Errorf("record %d has the keys %q, but record 0 has %q", i, sortedNames(record), keys)
		}
	}
	return columns, nil
}

// Records returns each row's values as JSON. Tensors become nested lists, and
// bytes base64. Numbers are as short as they can be and still read back exactly;
// those that are not finite become the strings "NaN", "+Inf" and "-Inf".
func (b *Batch) Records() ([]map[string]json.RawMessage, error) {
	records := make([]map[string]json.RawMessage, b.Len())
	for row := range records {
		records[row] = make(map[string]json.RawMessage, len(b.columns))
	}
	for i, name := range b.names {
		for row, record := range records {
			var err error
			if record[name], err = b.columns[i].rowJSON(row); err != nil {
				return nil, fmt.Errorf("column %q, row %d: %w", name, row, err)
			}
		}
	}
	return records, nil
}

func (c Column) rowJSON(row int) ([]byte, error) {
	data := c.rowBytes(row, row+1)
	switch c.typ.Kind {
	case String:
		return marshalUnescaped(string(data))
	case Bytes:
		return marshalUnescaped(append([]byte{}, data...))
	case JSON:
		var compact bytes.Buffer
		err := json.Compact(&compact, data)
		return compact.Bytes(), err
	}
	if !c.typ.DType.ConvertsTo(F64) {
		return nil, fmt.Errorf("%s cannot be written as numbers", c.typ)
	}
	return appendNested(nil, c.rowShape(row), 0, Column{typ: c.typ, data: data}.elementAppender()), nil
}

// appendNested appends the tensor whose elements start at first.
func appendNested(dst []byte, shape []int, first int, appendElement func([]byte, int) []byte) []byte {
	if len(shape) == 0 {
		return appendElement(dst, first)
	}
	dst = append(dst, '[')
	stride := product(shape[1:])
	for i := range shape[0] {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = appendNested(dst, shape[1:], first+i*stride, appendElement)
	}
	return append(dst, ']')
}

func (c Column) elementAppender() func(dst []byte, i int) []byte {
	if dtype := c.typ.DType; dtype.IsFloat() {
		at := c.floatReader()
		return func(dst []byte, i int) []byte { return appendFloat(dst, at(i), 8*max(dtype.Size(), 4)) }
	}
	at := c.integerReader()
	switch c.typ.DType {
	case Bool:
		return func(dst []byte, i int) []byte { return strconv.AppendBool(dst, at(i) != 0) }
	case U64:
		return func(dst []byte, i int) []byte { return strconv.AppendUint(dst, uint64(at(i)), 10) }
	}
	return func(dst []byte, i int) []byte { return strconv.AppendInt(dst, at(i), 10) }
}

// appendFloat keeps a point in whole numbers, so that readers take the column for floats.
func appendFloat(dst []byte, value float64, bits int) []byte {
	switch size := math.Abs(value); {
	case math.IsNaN(value) || math.IsInf(value, 0):
		return strconv.AppendQuote(dst, fmt.Sprint(value))
	case size != 0 && (size < 1e-6 || size >= 1e16):
		return strconv.AppendFloat(dst, value, 'e', -1, bits)
	case value == math.Trunc(value):
		return append(strconv.AppendFloat(dst, value, 'f', -1, bits), ".0"...)
	}
	return strconv.AppendFloat(dst, value, 'f', -1, bits)
}

// marshalUnescaped is json.Marshal, but leaves <, > and & as they are.
func marshalUnescaped(value any) ([]byte, error) {
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(buffer.Bytes(), []byte("\n")), err
}
