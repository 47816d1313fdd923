// Package value holds what a data file's records are made of, whatever its format.
package value

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"iter"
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

// AppendText appends UTF-8 text as a value.
func AppendText[T string | []byte](to []byte, text T) []byte {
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

// Members yields an object's keys and values in order, and nothing for other kinds.
func (v Value) Members() iter.Seq2[string, Value] {
	return func(yield func(string, Value) bool) {
		if len(v) == 0 || v[0] != '{' {
			return
		}
		for key, rest := next(v[1:]); key != nil; key, rest = next(rest) {
			var member Value
			if member, rest = next(rest); !yield(key.Text(), member) {
				return
			}
		}
	}
}

// Member returns an object's value for a key.
func (v Value) Member(key string) Value {
	for name, member := range v.Members() {
		if name == key {
			return member
		}
	}
	return nil
}

// Items yields a list's items, and nothing for other kinds.
func (v Value) Items() iter.Seq[Value] {
	return func(yield func(Value) bool) {
		if len(v) == 0 || v[0] != '[' {
			return
		}
		for item, rest := next(v[1:]); item != nil && yield(item); {
			item, rest = next(rest)
		}
	}
}

var between = [256]bool{' ': true, '\t': true, '\r': true, '\n': true, ',': true, ':': true}

// next cuts the next value from the inside of a list or object. At their end it gives nil.
func next(text []byte) (v Value, rest []byte) {
	for between[text[0]] {
		text = text[1:]
	}
	for i, depth := 0, 0; ; i++ {
		switch c := text[i]; {
		case c == '"':
			if i = closingQuote(text, i); depth == 0 {
				return text[:i+1], text[i+1:]
			}
		case c == '[' || c == '{':
			depth++
		case c == ']' || c == '}':
			if i == 0 {
				return nil, nil
			}
			if depth--; depth <= 0 {
				return text[:i+1+depth], text[i+1+depth:]
			}
		case depth == 0 && between[c]:
			return text[:i], text[i:]
		}
	}
}

// closingQuote returns where the string that opens at this place ends, or the end of the text.
func closingQuote(text []byte, open int) int {
	for at := open; ; {
		ahead := bytes.IndexByte(text[at+1:], '"')
		if ahead < 0 {
			return len(text) - 1
		}
		at += 1 + ahead
		slashes := 0
		for text[at-1-slashes] == '\\' {
			slashes++
		}
		if slashes%2 == 0 {
			return at
		}
	}
}

var notFinite = [][2]string{{"NaN", `"NaN"`}, {"Infinity", `"+Inf"`}, {"-Infinity", `"-Inf"`}}

// JSON returns v as saved rows have it: bytes in base64, and numbers that are not finite as strings.
func (v Value) JSON() json.RawMessage {
	var out []byte
	done := 0
	for i := 0; i < len(v); i++ {
		switch v[i] {
		case '"':
			i = closingQuote(v, i)
		case bytesMark, cellMark, commaCellMark:
			out, done = append(out, v[done:i]...), i+1
		case 'N', 'I', '-':
			for _, word := range notFinite {
				rest, found := bytes.CutPrefix(v[i:], []byte(word[0]))
				if found && !bytes.HasPrefix(bytes.TrimSpace(rest), []byte(":")) {
					out, done = append(append(out, v[done:i]...), word[1]...), i+len(word[0])
					i = done - 1
					break
				}
			}
		}
	}
	if done == 0 {
		return json.RawMessage(v)
	}
	return append(out, v[done:]...)
}

// Valid reports whether text is JSON, with NaN and Infinity allowed.
func Valid(text []byte) bool {
	return json.Valid(text) || !bytes.ContainsAny(text, "\x01\x02\x03") && json.Valid(Value(text).JSON())
}

func depthOf(v Value) (deepest int) {
	for i, depth := 0, 0; i < len(v); i++ {
		switch v[i] {
		case '"':
			i = closingQuote(v, i)
		case '[', '{':
			depth++
			deepest = max(deepest, depth)
		case ']', '}':
			depth--
		}
	}
	return deepest
}
