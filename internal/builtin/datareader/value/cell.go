package value

import (
	"bytes"
	"strconv"
	"strings"
	"unicode/utf8"
)

// AppendCell appends a table's cell. With decimalComma, 1,5 counts as a number even where none is asked for.
func AppendCell(to []byte, text string, decimalComma bool) []byte {
	if decimalComma {
		return AppendText(append(to, commaCellMark), text)
	}
	return AppendText(append(to, cellMark), text)
}

// MayHaveDecimalComma reports whether v is a cell of a table in which 1,5 counts as a number.
func (v Value) MayHaveDecimalComma() bool { return len(v) > 0 && v[0] == commaCellMark }

var words = map[string]Value{
	"": Value("null"), "true": Value("true"), "false": Value("false"),
	"nan": Value(`"NaN"`), "inf": Value(`"+Inf"`), "+inf": Value(`"+Inf"`), "-inf": Value(`"-Inf"`), "infinity": Value(`"+Inf"`), "-infinity": Value(`"-Inf"`),
}

// Typed returns what a cell looks like: null if it is empty, a boolean, a number
// without leading zeros, a list or object, or else its text. It leaves other kinds alone.
func (v Value) Typed() Value {
	if v.Kind() != Cell {
		return v
	}
	text := strings.TrimSpace(v.Text())
	if len(text) <= len("-infinity") {
		if word := words[strings.ToLower(text)]; word != nil {
			return word
		}
	}
	if text[0] == '-' || '0' <= text[0] && text[0] <= '9' {
		if v[0] == commaCellMark {
			text = strings.Replace(text, ",", ".", 1)
		}
		if Valid([]byte(text)) {
			return Value(text)
		}
	}
	if nested := parseNested(text); nested != nil {
		return nested
	}
	return v[1:]
}

// Nested returns the list or object that v is, or that its text spells out, or else nil.
func (v Value) Nested() Value {
	switch v.Kind() {
	case List, Object:
		return v
	case Text, Cell:
		return parseNested(strings.TrimSpace(v.Text()))
	}
	return nil
}

func parseNested(text string) Value {
	if text == "" || text[0] != '[' && text[0] != '{' {
		return nil
	}
	v := Value(text)
	if !Valid(v) {
		if v = fromPython(text); !Valid(v) {
			return nil
		}
	}
	if v.Depth() > MaxDepth {
		return nil
	}
	return v
}

var pythonWords = strings.NewReplacer("True", "true", "False", "false", "None", "null", "nan", "NaN", "inf", "Infinity")

// fromPython rewrites a list or dict as Python prints it, which is what pandas puts in a cell.
func fromPython(text string) Value {
	var out []byte
	for {
		at := strings.IndexAny(text, `'"`)
		if at < 0 {
			return append(out, pythonWords.Replace(text)...)
		}
		out = append(out, pythonWords.Replace(text[:at])...)
		var content []byte
		quote := text[at]
		for text = text[at+1:]; text == "" || text[0] != quote; {
			r, _, rest, err := strconv.UnquoteChar(text, quote)
			if err != nil {
				return nil
			}
			content, text = utf8.AppendRune(content, r), rest
		}
		out, text = AppendText(out, string(content)), text[1:]
	}
}

// Numeral returns the number that text or a cell spells, for a stage that asks
// for one. It takes leading zeros, and in a cell a decimal comma.
func (v Value) Numeral() (numeral string, ok bool) {
	numeral = strings.TrimSpace(v.Text())
	if v.Kind() == Cell {
		numeral = strings.Replace(numeral, ",", ".", 1)
	}
	_, err := strconv.ParseFloat(numeral, 64)
	return numeral, err == nil && strings.Trim(numeral, "+-0123456789.eE") == "" && !strings.ContainsAny(numeral, "_xX")
}

// Mark is what parts the digits of a number in a cell.
type Mark int

// The marks.
const (
	NoMark Mark = iota
	Point
	Comma
	// UnclearComma may as well part thousands, as in 1,250.
	UnclearComma
)

// Mark returns the mark of a cell that has a [Value.Numeral].
func (v Value) Mark() Mark {
	if v.Kind() != Cell || !bytes.ContainsAny(v, ".,") {
		return NoMark
	}
	if _, ok := v.Numeral(); !ok {
		return NoMark
	}
	whole, fraction, comma := strings.Cut(strings.TrimLeft(strings.TrimSpace(v.Text()), "+-"), ",")
	switch {
	case !comma:
		return Point
	case len(fraction) == 3 && len(whole) > 0 && len(whole) <= 3 && whole[0] != '0':
		return UnclearComma
	}
	return Comma
}
