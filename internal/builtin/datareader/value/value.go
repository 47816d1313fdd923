// Package value holds what a data file's records are made of, whatever its format.
package value

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"strconv"
)

// Value is sound JSON with three additions: NaN and Infinity as Python writes
// them, bytes, and a table's cells. The last two are strings after a mark that
// JSON does not allow. It has no space around it, and nil means absent.
type Value []byte

const (
	bytesMark = 1 + iota
	cellMark
	commaCellMark
)

// MaxDepth is how deeply lists and objects may nest.
const MaxDepth = 100

// Kind is a kind of value. Kinds combine into sets.
type Kind uint16

// The kinds.
const (
	Text Kind = 1 << iota
	Bytes
	// Cell is text that may stand for any other kind; see [Value.Typed].
	Cell
	Null
	Bool
	// SmallInteger is exact as a float64 too, BigInteger only as an int64, and HugeNumber as neither.
	SmallInteger
	BigInteger
	HugeNumber
	Fraction
	NotFinite
	List
	Object

	Number = SmallInteger | BigInteger | HugeNumber | Fraction
)

// Kind returns v's kind, and none if it is absent.
func (v Value) Kind() Kind {
	if len(v) == 0 {
		return 0
	}
	switch v[0] {
	case '"':
		return Text
	case bytesMark:
		return Bytes
	case cellMark, commaCellMark:
		return Cell
	case 'n':
		return Null
	case 't', 'f':
		return Bool
	case '[':
		return List
	case '{':
		return Object
	}
	if last := v[len(v)-1]; last == 'N' || last == 'y' {
		return NotFinite
	}
	if bytes.ContainsAny(v, ".eE") {
		if _, err := strconv.ParseFloat(string(v), 64); err != nil {
			return HugeNumber
		}
		return Fraction
	}
	switch n, err := strconv.ParseInt(string(v), 10, 64); {
	case err != nil:
		return HugeNumber
	case n > 1<<53 || n < -1<<53:
		return BigInteger
	}
	return SmallInteger
}

// Text returns the content of text, a cell or bytes, and anything else as it is written.
func (v Value) Text() string {
	switch v[0] {
	case bytesMark:
		decoded, _ := base64.StdEncoding.AppendDecode(nil, v[2:len(v)-1]) // AppendBytes wrote it
		return string(decoded)
	case cellMark, commaCellMark:
		return v[1:].Text()
	case '"':
		if bytes.IndexByte(v, '\\') < 0 {
			return string(v[1 : len(v)-1])
		}
		var text string
		_ = json.Unmarshal(v, &text) // it is sound
		return text
	}
	return string(v)
}

// AppendText appends UTF-8 text as a value. The digests that runs store of Parquet files depend on these very escapes.
func AppendText(to []byte, text string) []byte {
	const hex = "0123456789abcdef"
	to = append(to, '"')
	done := 0
	for i := range len(text) {
		c := text[i]
		if c >= ' ' && c != '"' && c != '\\' {
			continue
		}
		to, done = append(to, text[done:i]...), i+1
		switch c {
		case '"', '\\':
			to = append(to, '\\', c)
		case '\n':
			to = append(to, `\n`...)
		case '\t':
			to = append(to, `\t`...)
		default:
			to = append(to, '\\', 'u', '0', '0', hex[c>>4], hex[c&15])
		}
	}
	return append(append(to, text[done:]...), '"')
}

// AppendBytes appends bytes as a value.
func AppendBytes(to, content []byte) []byte {
	return append(base64.StdEncoding.AppendEncode(append(to, bytesMark, '"'), content), '"')
}

// AppendKey starts the next member of the object that to ends in.
func AppendKey(to []byte, key string) []byte {
	if to[len(to)-1] != '{' {
		to = append(to, ',')
	}
	return append(AppendText(to, key), ':')
}
