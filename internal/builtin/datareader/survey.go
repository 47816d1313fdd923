package datareader

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strconv"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
)

const maxKeys = 10_000

// survey checks records against the wanted columns, and infers the types that those leave open.
type survey struct {
	wanted     map[string]*wantedColumn
	order      []string
	allColumns bool
	keys       map[string]*keyStats
	records    int64
}

type wantedColumn struct {
	spec.Column
	// These are the first lines with and without the key, or 0.
	presentAt, absentAt int
}

func newSurvey(wanted []spec.Column, allColumns bool) *survey {
	s := &survey{wanted: map[string]*wantedColumn{}, keys: map[string]*keyStats{}, allColumns: allColumns}
	for _, column := range wanted {
		earlier := s.wanted[column.Name]
		if earlier == nil {
			s.wanted[column.Name], s.order = &wantedColumn{Column: column}, append(s.order, column.Name)
			continue
		}
		optional := earlier.Optional && column.Optional
		if earlier.Kind == "" {
			earlier.Column = column
		}
		earlier.Optional = optional
	}
	return s
}

func (s *survey) add(line int, r record) error {
	s.records++
	for key, value := range r {
		if s.keys[key] == nil {
			if len(s.keys) == maxKeys {
				return lineErrorf(line, "the file passes the limit of %d different keys; nest those that vary under one", maxKeys)
			}
			if _, err := batching.New(map[string]batching.Column{key: batching.FromStrings(nil)}); err != nil && s.allColumns {
				return lineErrorf(line, "%v; rename the key", err)
			}
			s.keys[key] = new(keyStats)
		}
		s.keys[key].add(value)
	}
	for _, name := range s.order {
		if err := s.wanted[name].check(line, r[name]); err != nil {
			return err
		}
	}
	return nil
}

func (w *wantedColumn) check(line int, value json.RawMessage) error {
	if value == nil {
		w.absentAt = cmp.Or(w.absentAt, line)
	} else {
		w.presentAt = cmp.Or(w.presentAt, line)
	}
	nullable := w.Optional && (w.Kind == "" || w.Kind == batching.JSON)
	if w.absentAt > 0 && w.presentAt > 0 && !nullable {
		return lineErrorf(w.absentAt, "the key %q is missing, though line %d has it; add it, or remove the line", w.Name, w.presentAt)
	}
	if value == nil || w.Kind == "" {
		return nil
	}
	if w.AnyShape {
		w.adoptShape(value)
	}
	typ := w.Type
	if isNumeric(typ) {
		typ.DType = cmp.Or(typ.DType, batching.F64)
	}
	if _, err := toColumn(typ, []json.RawMessage{value}); err != nil {
		return lineErrorf(line, "%q %v", w.Name, err)
	}
	return nil
}

// adoptShape fixes an open shape by the first value that shows one.
func (w *wantedColumn) adoptShape(value json.RawMessage) {
	shape := shapeOf(decodeExact(value))
	switch {
	case w.Kind == batching.Dense:
		w.Shape, w.AnyShape = shape, false
	case len(shape) > 0 && shape[0] > 0:
		w.Shape, w.AnyShape = shape[1:], false
	}
}

// columns returns every key with the type in which it is delivered.
func (s *survey) columns() []spec.Column {
	columns := make([]spec.Column, 0, len(s.keys))
	for _, name := range slices.Sorted(maps.Keys(s.keys)) {
		typ := s.keys[name].infer(s.records)
		if w := s.wanted[name]; w != nil && w.Kind != "" {
			inferred := cmp.Or(typ.DType, batching.F64)
			if typ = w.Type; isNumeric(typ) {
				typ.DType = cmp.Or(typ.DType, inferred)
			}
		}
		columns = append(columns, spec.Column{Name: name, Type: typ})
	}
	return columns
}

// valueKinds is a set of the kinds of JSON value.
type valueKinds uint8

const (
	text valueKinds = 1 << iota
	boolean
	// smallInteger is exact as a float64 too, and bigInteger only as an int64.
	smallInteger
	bigInteger
	fractional
	list
	other
)

// keyStats is what a key's values have been.
type keyStats struct {
	records       int64
	values, items valueKinds
}

func (k *keyStats) add(value json.RawMessage) {
	k.records++
	kind := kindOf(value)
	k.values |= kind
	if kind != list {
		return
	}
	// A comma splits only a flat list rightly, but any other shows itself in its first odd item.
	for item := range bytes.SplitSeq(value[1:len(value)-1], []byte(",")) {
		if k.items&(text|list|other) != 0 {
			return
		}
		if item = bytes.TrimSpace(item); len(item) > 0 {
			k.items |= kindOf(item)
		}
	}
}

func kindOf(value []byte) valueKinds {
	switch value[0] {
	case '"':
		return text
	case 't', 'f':
		return boolean
	case '[':
		return list
	case '{', 'n':
		return other
	}
	if bytes.ContainsAny(value, ".eE") {
		if _, err := strconv.ParseFloat(string(value), 64); err != nil {
			return other
		}
		return fractional
	}
	switch n, err := strconv.ParseInt(string(value), 10, 64); {
	case err != nil:
		return other
	case n > 1<<53 || n < -1<<53:
		return bigInteger
	}
	return smallInteger
}

// dtype returns the element type that holds all these kinds exactly, if there is one.
func (k valueKinds) dtype() batching.DType {
	switch {
	case k == 0:
		return ""
	case k == boolean:
		return batching.Bool
	case k&^(smallInteger|bigInteger) == 0:
		return batching.I64
	case k&^(smallInteger|fractional) == 0:
		return batching.F64
	}
	return ""
}

func (k *keyStats) infer(records int64) batching.Type {
	switch {
	case k.records < records:
	case k.values == text:
		return batching.Type{Kind: batching.String}
	case k.values.dtype() != "":
		return batching.Type{Kind: batching.Dense, DType: k.values.dtype()}
	case k.values == list && k.items.dtype() != "":
		return batching.Type{Kind: batching.Ragged, DType: k.items.dtype()}
	}
	return batching.Type{Kind: batching.JSON}
}
