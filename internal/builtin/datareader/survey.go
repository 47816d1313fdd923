package datareader

import (
	"cmp"
	"errors"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/builtin/datareader/formats"
	"github.com/callboard/callboard/internal/builtin/datareader/value"
)

// survey checks records against the wanted columns, and infers the types that those leave open.
type survey struct {
	mapping mapping
	// asked is what the stages declare, and wanted what that comes to in this data.
	asked  []spec.Column
	wanted map[string]*wantedColumn
	order  []string
	// passedOver are the preferred columns that the first record lacks.
	passedOver []string
	allColumns bool
	keys       map[string]*keyStats
	records    int64
	// sources has digests of the values in the column source, until there are too many.
	source  string
	sources map[uint32]bool
	// first is kept for suggestions.
	first formats.Record
}

type wantedColumn struct {
	spec.Column
	// These are the first records with and without the key.
	presentAt, absentAt formats.Place
	// holds is what any stage says that its values must be.
	holds []string
	// These say what its cells have been, where it holds messages.
	hasCellMessages, hasCellText bool
	// marks are those of the numbers that its answers end in.
	marks decimalMarks
}

func newSurvey(wanted []spec.Column, allColumns bool, m mapping) *survey {
	return &survey{mapping: m, asked: wanted, wanted: map[string]*wantedColumn{}, keys: map[string]*keyStats{}, allColumns: allColumns, sources: map[uint32]bool{}}
}

// settleWanted lets the first record decide which of two columns a stage reads.
func (s *survey) settleWanted(first row) {
	for _, column := range s.asked {
		if preferred := column.Prefers; first[preferred] != nil && preferred != "" {
			column.Name = preferred
		} else if preferred != "" {
			s.passedOver = append(s.passedOver, preferred)
		}
		earlier := s.wanted[column.Name]
		if earlier == nil {
			s.wanted[column.Name], s.order = &wantedColumn{Column: column, holds: []string{column.Holds}}, append(s.order, column.Name)
			continue
		}
		if !slices.Contains(earlier.holds, column.Holds) {
			earlier.holds = append(earlier.holds, column.Holds)
		}
		optional := earlier.Optional && column.Optional
		if earlier.Kind == "" {
			earlier.Column = column
		}
		earlier.Optional = optional
	}
}

func (s *survey) delivers(name string) bool {
	return s.allColumns || s.wanted[name] != nil || name == s.source && name != ""
}

// add checks a record, whose columns are given too.
func (s *survey) add(record formats.Record, columns row) error {
	at := record.Place
	if s.records++; s.records == 1 {
		s.first = formats.Record{Object: slices.Clone(record.Object), Place: at}
		s.settleWanted(columns)
		if err := s.checkLayout(columns); err != nil {
			return err
		}
	}
	for _, name := range s.passedOver {
		if columns[name] != nil {
			return s.missing(name, s.first.Place, at)
		}
	}
	for key, v := range columns {
		if s.keys[key] == nil {
			if len(s.keys) == formats.MaxColumns {
				return at.Errorf("the data passes the limit of %d different keys; nest those that vary under one", formats.MaxColumns)
			}
			if _, err := batching.New(map[string]batching.Column{key: batching.FromStrings(nil)}); err != nil && s.allColumns {
				return at.Errorf("%v; rename the key", err)
			}
			s.keys[key] = new(keyStats)
		}
		s.keys[key].add(at, v)
	}
	if v := columns[s.source]; v != nil && s.source != "" && len(s.sources) <= maxSources {
		s.sources[crc32.ChecksumIEEE(v)] = true
	}
	for _, name := range s.order {
		if err := s.check(s.wanted[name], at, columns[name]); err != nil {
			return err
		}
		if err := s.settleAnswer(s.wanted[name], at, columns); err != nil {
			return err
		}
		if err := s.checkHolds(s.wanted[name], at, columns); err != nil {
			return err
		}
	}
	return nil
}

func (s *survey) check(w *wantedColumn, at formats.Place, v value.Value) error {
	if v == nil {
		w.absentAt = cmp.Or(w.absentAt, at)
	} else {
		w.presentAt = cmp.Or(w.presentAt, at)
	}
	nullable := w.Optional && (w.Kind == "" || w.Kind == batching.JSON)
	if w.absentAt.File != "" && w.presentAt.File != "" && !nullable {
		return s.missing(w.Name, w.absentAt, w.presentAt)
	}
	if v == nil || w.Kind == "" || w.Kind == batching.JSON {
		return nil
	}
	var err error
	if typ := w.Type; !isNumeric(typ) {
		_, err = toText(v, typ)
	} else {
		w.adoptShape(v)
		typ.Shape, typ.DType = w.Shape, cmp.Or(typ.DType, batching.F64)
		_, err = numberColumn(typ, []value.Value{v})
	}
	path := s.mapping.pathOf(w.Name)
	if nested, ok := errors.AsType[*partError](err); ok && nested.part != "" {
		return at.Errorf("%q %v, or read a part of it with %s", path, err, s.mapping.advise(map[string]string{w.Name: path + "." + nested.part}))
	} else if err != nil {
		return at.Errorf("%q %v", path, err)
	}
	return nil
}

func (s *survey) missing(name string, absentAt, presentAt formats.Place) error {
	return absentAt.Errorf("%q is missing, though %s has it; add it, or remove the record", s.mapping.pathOf(name), presentAt)
}

// adoptShape fixes an open shape by the first value that shows one.
func (w *wantedColumn) adoptShape(v value.Value) {
	if !w.AnyShape {
		return
	}
	switch shape := shapeOf(listOf(v)); {
	case w.Kind == batching.Dense:
		w.Shape, w.AnyShape = shape, false
	case len(shape) > 0 && shape[0] > 0:
		w.Shape, w.AnyShape = shape[1:], false
	}
}

func (s *survey) endFile() (first error) {
	for _, name := range slices.Sorted(maps.Keys(s.keys)) {
		stats, w, path := s.keys[name], s.wanted[name], s.mapping.pathOf(name)
		err := stats.marks.endFile(path)
		stats.unclear = stats.unclear || err != nil
		if w != nil && isNumeric(w.Type) {
			first = cmp.Or(first, err)
		} else if w != nil {
			first = cmp.Or(first, w.marks.endFile(path))
		}
	}
	return first
}

// column is a key with the type in which it is delivered.
type column struct {
	spec.Column
	// settle, if set, decides what a value is where no stage has said so.
	settle func(value.Value) value.Value
}

func (s *survey) columns() []column {
	columns := make([]column, 0, len(s.keys))
	for _, name := range slices.Sorted(maps.Keys(s.keys)) {
		stats := s.keys[name]
		c := column{spec.Column{Name: name, Type: stats.infer(s.records)}, value.Value.Typed}
		switch w := s.wanted[name]; {
		case w != nil && w.Kind == batching.JSON:
			if c.Type = w.Type; stats.isText() {
				c.settle = cellAsText
			}
		case w != nil && w.Kind != "":
			inferred := cmp.Or(c.DType, batching.F64)
			if c.Type, c.settle = w.Type, nil; isNumeric(c.Type) {
				c.DType = cmp.Or(c.DType, inferred)
			}
		case w != nil && w.takesNumbersAsText() && stats.values&^(value.Text|value.Number|value.Null|value.NotFinite) == 0:
			if c.Type, c.settle = (batching.Type{Kind: batching.JSON}), asText; stats.values&(value.Null|value.NotFinite) == 0 && stats.records == s.records {
				c.Kind = batching.String
			}
		case stats.isText():
			c.settle = asText
		}
		columns = append(columns, c)
	}
	return columns
}
