package datareader

import (
	"cmp"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/builtin/datareader/formats"
	"github.com/callboard/callboard/internal/builtin/datareader/value"
)

// keyStats is what a key's values have been.
type keyStats struct {
	records int64
	// values has the kinds of all but cells, cells what those look like, and items the kinds inside lists.
	values, cells, items value.Kind
	// spelled says that "NaN", "+Inf" or "-Inf" was there, which suits both text and numbers.
	spelled bool
	marks   decimalMarks
	// unclear says that some file's marks left its numbers in doubt.
	unclear bool
}

func (k *keyStats) add(at formats.Place, v value.Value) {
	k.records++
	kinds := &k.values
	if v.Kind() == value.Cell {
		k.marks.add(at, v.Mark())
		v, kinds = v.Typed(), &k.cells
	}
	if spellsNotFinite(v) {
		k.spelled = true
		return
	}
	*kinds |= v.Kind()
	for item := range v.Items() {
		if k.items&^(value.Number|value.NotFinite|value.Bool) != 0 {
			return
		}
		k.items |= item.Kind()
	}
}

const unclearComma = "the comma in %q could mark decimals or thousands; write numbers such as 1.25 or 1250"

// decimalMarks has the first place of each decimal mark in the current file.
type decimalMarks [value.UnclearComma + 1]formats.Place

func (m *decimalMarks) add(at formats.Place, mark value.Mark) { m[mark] = cmp.Or(m[mark], at) }

// endFile returns an error if the file's cells cannot be read as numbers without a guess.
func (m *decimalMarks) endFile(name string) (err error) {
	point, comma, unclear := m[value.Point], m[value.Comma], m[value.UnclearComma]
	switch {
	case unclear.Line > 0 && comma.Line == 0:
		err = unclear.Errorf(unclearComma, name)
	case comma.Line > 0 && point.Line > 0:
		err = point.Errorf("%q has a point here, but a decimal comma on line %d; use one decimal mark, and none for thousands", name, comma.Line)
	}
	clear(m[:])
	return err
}

// dtypeOf returns the element type that holds all these kinds exactly, if there is one.
func dtypeOf(kinds value.Kind) batching.DType {
	switch {
	case kinds == 0:
		return ""
	case kinds == value.Bool:
		return batching.Bool
	case kinds&^(value.SmallInteger|value.BigInteger) == 0:
		return batching.I64
	case kinds&^(value.SmallInteger|value.Fraction|value.NotFinite) == 0:
		return batching.F64
	}
	return ""
}

// isText reports whether the key holds text, though some of it is written as numbers or looks like other things.
func (k *keyStats) isText() bool {
	if k.values&^(value.Text|value.Number|value.Null|value.NotFinite) != 0 {
		return false
	}
	switch kinds := (k.values | k.cells) &^ value.Null; {
	case kinds&value.Text != 0 || k.unclear:
		return true
	case kinds == 0:
		return k.spelled || k.cells != 0
	case k.cells == 0:
		return false
	case kinds&^(value.List|value.Object) == 0 || kinds == value.Bool:
		return k.spelled
	default:
		return dtypeOf(kinds) == ""
	}
}

func (k *keyStats) infer(records int64) batching.Type {
	kinds := k.values | k.cells
	if k.spelled {
		kinds |= value.NotFinite
	}
	switch {
	case k.records < records:
	case k.isText() && k.values&(value.Null|value.NotFinite) == 0:
		return batching.Type{Kind: batching.String}
	case k.isText():
	case kinds == value.Bytes:
		return batching.Type{Kind: batching.Bytes}
	case dtypeOf(kinds) != "":
		return batching.Type{Kind: batching.Dense, DType: dtypeOf(kinds)}
	case kinds == value.List && dtypeOf(k.items) != "":
		return batching.Type{Kind: batching.Ragged, DType: dtypeOf(k.items)}
	}
	return batching.Type{Kind: batching.JSON}
}

// asText turns a value of a key that holds text into text or null.
func asText(v value.Value) value.Value {
	switch {
	case string(v) == "NaN": // how pandas marks a gap
		return value.Value("null")
	case v.Kind()&(value.Cell|value.Number|value.NotFinite) != 0:
		return value.AppendText(nil, v.Text())
	}
	return v
}

// cellAsText leaves what JSON has typed as it is.
func cellAsText(v value.Value) value.Value {
	if v.Kind() == value.Cell {
		return asText(v)
	}
	return v
}
